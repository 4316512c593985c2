"""Open the user's project for a run: check its commands, and work out what may change.

`solve --check` and `improve` both start here, before anything is spent.
"""

import asyncio
import logging
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from secrets import token_hex

from branchwise.config.spec import EnvConfig, ModelConfig, RepositoryTask
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.masking import is_distinctive, secrets
from branchwise.engine.tasks import Place, here
from branchwise.engine.text import some
from branchwise.env import isolation, shares, sharing, toolchains
from branchwise.env.base import Environment, require
from branchwise.env.cluster import Requirement
from branchwise.env.dask import DaskEnvironment
from branchwise.env.discovery import Discovery
from branchwise.env.links import shared
from branchwise.env.permissions import Permissions
from branchwise.env.sandbox import choice
from branchwise.env.shell import Shell
from branchwise.env.worker_pool import WorkerPool
from branchwise.models.endpoint import PROVIDERS
from branchwise.models.prompts import Prompts
from branchwise.repo import runners
from branchwise.repo.check_files import CheckFiles
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Worktrees, home_of
from branchwise.repo.policy import EditPolicy
from branchwise.repo.shell_words import words

log = logging.getLogger("branchwise")
_CHECKS, _METRICS = ("check", "final-check"), ("metric", "same")
_VISIBLE = ("metric", "check", "build", "same")  # to models
_AGENT_KEYS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY")


@dataclass(frozen=True)
class Start:
    """What a run starts from."""

    repository: Repository
    base: str  # the starting commit
    stored: History = field(default_factory=History)  # the run that is being resumed, if any
    is_the_users: bool = True  # False if a model wrote some of the starting commit
    is_opened_directly: bool = False  # A strategy in Python gets the worktrees' paths.
    is_sealed: bool = False  # No command may see a commit that is later than `base`.
    is_from_issue: bool = False  # A stranger may have written the task.


@dataclass(frozen=True)
class Project:
    repository: Repository
    base: str  # the starting commit
    submodules: list[tuple[str, str]]
    policy: EditPolicy
    shell: Shell
    prompts: Prompts

    @classmethod
    async def open(
        cls,
        start: Start,
        commands: Mapping[str, str],
        task: RepositoryTask,
        env: EnvConfig,
        model: ModelConfig,
    ) -> "Project":
        """Check the user's input, and say what is protected. `commands` are keyed by flag."""
        repository, base = start.repository, start.base
        files, permissions = await repository.files(base), Permissions.of(env)
        links = shares.named(repository, files, env.links, [*permissions.read, *permissions.write])
        checks, metrics, visible = (
            [commands[name] for name in names if name in commands]
            for names in (_CHECKS, _METRICS, _VISIBLE)
        )
        if holdout := commands.get("holdout", ""):  # a second metric, or else a second check
            # What the check runs is no secret, and it would fail if that were hidden.
            used = () if metrics else (await CheckFiles.find(repository, base, checks)).files
            visible += [shlex.quote(os.path.relpath(p, repository.folder or ".")) for p in used]
            (metrics or checks).append(holdout)
        policy = EditPolicy(
            files, repository.folder, task.edit, task.protect, links, checks, metrics,
            await CheckFiles.find(repository, base, checks, metrics),
            holdout, visible,
        )  # fmt: skip
        log.info("Protected: %s", some(policy.protected()) or "nothing", extra={"topic": "files"})
        sandbox, confine = await _confinement(env, start.stored)
        keys = [model.api_key_env, *(each.variable for each in PROVIDERS.values()), *_AGENT_KEYS]
        shell = Shell(
            base=base,
            checkout=str(repository.top),
            folder=repository.folder,
            commands=commands,
            timeout=env.timeout or 600,
            memory=env.memory,
            sandbox=sandbox,
            confine=confine,
            permissions=permissions,
            trusts_base=start.is_the_users,
            is_sealed=start.is_sealed,
            is_from_issue=start.is_from_issue,
            is_opened_directly=start.is_opened_directly,
            keys=list(filter(None, keys)),
            scripts=policy.scripts(list(commands.values())),
            needed=policy.needed_by_tests(),
            committed_secrets=frozenset(policy.hidden & files.keys()),
            runs_pytest=bool(runners.settings_files(policy.check_files.words, ["pytest.ini"])),
            code=await _code_with_secrets(repository, base),
        )
        shell = await _with_environment(shell, start, policy)
        prompts = Prompts(["branchwise.code", "branchwise.agents"], model.prompts)
        return cls(repository, base, await repository.submodules(base), policy, shell, prompts)

    @property
    def require(self) -> Requirement:
        """The check that every machine which evaluates must pass."""
        return partial(require, self.shell)

    @property
    def origin(self) -> Facts:
        """What a run stores so that its resume has the same files."""
        return {"shared": [share.path for share in self.shell.shares if not share.is_named]}

    @property
    def commands(self) -> dict[str, str]:
        """The commands that models may see. The holdout is never among them."""
        return {name: line for name, line in self.shell.commands.items() if name in _VISIBLE}

    def environment(self, branches: Branches | None = None, place: Place = here) -> Environment:
        """Choose where commands run. Without `branches`, the workspaces belong to no stored run."""
        if branches:
            worktrees = branches.worktrees(self.submodules)
        else:
            tag, home = f"bw-{token_hex(4)}", home_of(self.repository)
            worktrees = Worktrees(self.repository, tag, home / tag, self.submodules)
        if isinstance(place, WorkerPool):
            return DaskEnvironment(worktrees, self.shell, place)
        return Environment(worktrees, self.shell)


async def _with_environment(shell: Shell, start: Start, policy: EditPolicy) -> Shell:
    """Find what the commands need of the user's files, and refuse what cannot be kept apart."""
    repository, commands = start.repository, shell.commands
    files, sandbox = await repository.files(start.base), await shell.chosen_sandbox()
    if start.stored.header:
        found = start.stored.header["identity"]["shared"]
    else:
        discovery = Discovery(commands, policy.check_files.words, start.is_sealed)
        found = await discovery.shared(repository, start.base)
    described = await asyncio.to_thread(
        shares.described, repository.top, files, policy.links, found
    )
    paths = [share.path for share in described]
    used = {
        *policy.check_files.words,
        *(word for line in commands.values() for word in words(line)),
    }
    pythons = isolation.pythons(repository, files, used, paths)
    isolation.check_builds(repository, commands, paths)
    if not sandbox.can_mount:
        isolation.check_paths(repository, files, commands)
        await isolation.check_editable(repository, files, commands, paths, pythons)
    direct = [share.path for share in described if shell.writes_through(share)]
    can_write = not shell.confine or shell.permissions.write
    log.info("Sandbox: %s", sandbox.name if shell.confine else "none")
    return replace(
        shell,
        shares=described,
        toolchains=toolchains.used_by(files),
        pythons=pythons,
        redirects=await isolation.redirects(repository, files, paths, pythons),
        git_settings=await sharing.git_settings(repository.top),
        watched=shared(repository, files, direct) if can_write else shell.watched,
    )


async def _confinement(env: EnvConfig, stored: History) -> tuple[str, bool]:
    """Return the sandbox to ask for, and whether the user's commands run in it."""
    identity = stored.header["identity"] if stored.header else {}
    if not identity.get("unconfined_commands") or env.confine or env.unconfined:
        return env.wanted_sandbox, env.wanted_sandbox != "none"
    # The run was stored when `improve` confined only the built-in agent, and always by Landlock.
    try:
        return (await choice.working("landlock")).name, False
    except InputError:
        return "none", False


async def stored_base(repository: Repository, stored: History) -> str | None:
    """Return the commit that a stored run started from, or None for a new run."""
    base: str | None = stored.header["identity"]["base"] if stored.header else None
    if base and await repository.commit_of(base) is None:
        raise InputError(
            f"The run started from the commit {base}, which {repository.top} lacks. Use a new"
            " run folder."
        )
    return base


async def _code_with_secrets(repository: Repository, base: str) -> list[str]:
    """Find the lines of code that hold a secret such as "postgres", which is also a plain word."""
    plain = [secret for secret in secrets() if not is_distinctive(secret)]
    keys = [secret for secret in secrets() if is_distinctive(secret)]
    lines = {line.strip() for line in await repository.lines_with(plain, base)} - {*plain}
    return sorted(line for line in lines if not any(key in line for key in keys))
