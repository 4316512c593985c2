"""Open the user's project for a run: check its commands, and work out what may change.

`solve --check` and `improve` both start here, before anything is spent.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from secrets import token_hex

from branchwise.config.spec import EnvConfig, ModelConfig, RepositoryTask
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.masking import is_distinctive, secrets
from branchwise.engine.tasks import Place, here
from branchwise.engine.text import some
from branchwise.env import isolation, landlock
from branchwise.env.base import Environment
from branchwise.env.cluster import Requirement
from branchwise.env.dask import DaskEnvironment
from branchwise.env.links import shared
from branchwise.env.shell import Shell
from branchwise.models.endpoint import PROVIDERS
from branchwise.models.prompts import Prompts
from branchwise.repo import runners
from branchwise.repo.check_files import CheckFiles
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Worktrees, home_of
from branchwise.repo.policy import EditPolicy

log = logging.getLogger("branchwise")
_CHECKS, _METRICS = ("check", "final-check"), ("metric", "holdout")
_VISIBLE = ("metric", "check", "build")  # to models
_AGENT_KEYS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY")


@dataclass(frozen=True)
class Project:
    repository: Repository
    base: str  # the starting commit
    submodules: list[tuple[str, str]]
    policy: EditPolicy
    shell: Shell
    prompts: Prompts
    require: Requirement  # which every machine that evaluates must meet

    @classmethod
    async def open(
        cls,
        repository: Repository,
        base: str,
        commands: Mapping[str, str],
        task: RepositoryTask,
        env: EnvConfig,
        model: ModelConfig,
    ) -> "Project":
        """Check the user's input, and say what is protected. `commands` are keyed by flag."""
        files = await repository.files(base)
        isolation.check_commands(repository, files, commands)
        links = isolation.links(repository, files, env.links)
        isolation.check_links(commands, links)
        checks, metrics, visible = (
            [commands[name] for name in names if name in commands]
            for names in (_CHECKS, _METRICS, _VISIBLE)
        )
        policy = EditPolicy(
            files, repository.folder, task.edit, task.protect, list(links), checks, metrics,
            await CheckFiles.find(repository, base, checks, metrics),
            commands.get("holdout", ""), visible,
        )  # fmt: skip
        log.info("Protected: %s", some(policy.protected()) or "nothing")
        pythons = isolation.pythons(repository, commands, links) if commands else []
        redirects = await isolation.redirects(repository, files, commands, pythons)
        if roots := ", ".join(redirects.get("PYTHONPATH", ())):
            log.info(
                "Python imports from your checkout (%s); each worktree's copy goes first.", roots
            )
        keys = [model.api_key_env, *(each.variable for each in PROVIDERS.values()), *_AGENT_KEYS]
        shell = Shell(
            base=base,
            commands=commands,
            timeout=env.timeout or 600,
            confine=env.confines_commands,
            folder=repository.folder,
            links=links,
            redirects=redirects,
            keys=list(filter(None, keys)),
            pythons=pythons,
            scripts=policy.scripts(list(commands.values())),
            needed=policy.needed_by_tests(),
            runs_pytest=bool(runners.settings_files(policy.check_files.words, ["pytest.ini"])),
            code=await _code_with_secrets(repository, base),
            shared=shared(repository, files, links),
        )
        prompts = Prompts(["branchwise.code", "branchwise.agents"], model.prompts)
        require = partial(landlock.require, shell, is_opt_in=not env.confined_by_default)
        submodules = await repository.submodules(base)
        return cls(repository, base, submodules, policy, shell, prompts, require)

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
        local = landlock.LandlockEnvironment(worktrees, self.shell)
        return local if place is here else DaskEnvironment(local, place)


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
    words = [secret for secret in secrets() if not is_distinctive(secret)]
    keys = [secret for secret in secrets() if is_distinctive(secret)]
    lines = {line.strip() for line in await repository.lines_with(words, base)} - {*words}
    return sorted(line for line in lines if not any(key in line for key in keys))
