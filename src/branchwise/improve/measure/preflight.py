"""Checks a repository and its commands, and puts an `improve` run together."""

import functools
import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.engine.text import plural
from branchwise.improve.measure import hazards
from branchwise.improve.measure.evaluators import Judge, Quiet
from branchwise.improve.measure.scores import Reader
from branchwise.improve.problem import Improve
from branchwise.models.client import Client
from branchwise.models.endpoint import PROVIDERS
from branchwise.models.prompts import Prompts
from branchwise.repo import git
from branchwise.repo.agents import external as outside
from branchwise.repo.agents.builtin import Agent, Builtin, Project
from branchwise.repo.git.repository import SUBMODULE, Repository, submodules
from branchwise.repo.git.worktrees import Workspace
from branchwise.repo.protection import Rules
from branchwise.repo.shell import Site
from branchwise.settings.schema import ImproveSettings

log = logging.getLogger("branchwise")
_COMMANDS = ("metric", "check", "holdout", "setup")


def stored_identity(folder: Path | None) -> dict[str, Any]:
    if folder is None or not (folder / FILE_NAME).is_file():
        return {}
    return dict(History.read(folder).header.get("identity", {}))


def _some(paths: list[str]) -> str:
    more = f" and {plural(len(paths) - 12, 'more file')}" if len(paths) > 12 else ""
    return ", ".join(paths[:12]) + more


@dataclass
class Assembly:
    settings: ImproveSettings
    project: Project
    site: Site
    base: str
    submodules: list[tuple[str, str]]
    client: Callable[[str], Client]
    clients: list[Client]  # all that have been made
    hint: str  # for a broken baseline

    @classmethod
    async def inspect(
        cls,
        place: Path,
        settings: ImproveSettings,
        stored: dict[str, Any],
        make: Callable[[str], Client],
    ) -> "Assembly":
        repository = await Repository.find(place)
        base = stored.get("base") or await repository.head()
        if await repository.commit_of(base) is None:
            raise InputError(
                f"The run started from the commit {base}, which {repository.top} lacks. Use a new"
                " run folder."
            )
        files = await repository.files(base)
        if repository.folder and not any(path.startswith(repository.folder) for path in files):
            raise InputError(f"Nothing in {place.absolute()} is committed. Commit it first.")
        commands: dict[str, str] = {
            name: command for name in _COMMANDS if (command := getattr(settings, name))
        }
        hazards.check_commands(repository, files, commands)
        links = hazards.links(repository, files, settings.link)
        hazards.check_links(commands, links)
        rules = Rules(files, repository.folder, settings.edit, settings.protect, list(links))
        rules.settle([command for name, command in commands.items() if name != "setup"])
        pythons = hazards.pythons(repository, commands, links) if commands else []
        keys = [settings.api_key_env, *(variable for _, variable, _ in PROVIDERS.values())]
        site = Site(
            commands,
            Reader(settings.metric_name, settings.metric_regex),
            settings.timeout or 600,
            settings.confine,
            repository.folder,
            links,
            await hazards.redirects(repository, files, commands, pythons),
            list(filter(None, keys)),
            pythons,
            rules.scripts(list(commands.values())),
        )
        inner = await submodules(repository.top, base)
        changed, untracked = await repository.uncommitted()
        untracked = [
            path
            for path in untracked
            if path.rstrip("/") not in links
            and not (settings.run_dir and settings.run_dir.is_relative_to(repository.top / path))
        ]
        if (changed or untracked) and not stored:
            log.warning(
                "Uncommitted work is left out of the experiments: %s", _some(changed + untracked)
            )
        log.info("Protected: %s", _some(rules.protected()) or "nothing")
        if roots := site.redirects.get("PYTHONPATH"):
            log.info(
                "Python imports from your checkout (%s); each worktree's copy goes first.",
                ", ".join(roots),
            )
        hint = (
            "It ran in a fresh worktree of the last commit. --link shares an untracked file or"
            " folder with it, and --setup builds one."
        )
        if any(file.mode == SUBMODULE and path not in dict(inner) for path, file in files.items()):
            hint += " A submodule is not checked out: git submodule update --init --recursive."
        visible = {name: text for name, text in commands.items() if name in ("metric", "check")}
        project = Project(
            repository,
            rules,
            visible,
            Prompts(["branchwise.improve", "branchwise.repo"], settings.prompts),
        )
        made: list[Client] = []

        @functools.cache
        def client(name: str) -> Client:
            made.append(make(name))
            return made[-1]

        return cls(settings, project, site, base, inner, client, made, hint)

    def agent(self, models: list[str], debug_model: str | None = None) -> Agent:
        settings, project = self.settings, self.project
        name, model = settings.agent or "builtin", settings.agent_model
        if settings.agent_command:
            if settings.agent:
                raise InputError("Give --agent or --agent-command, not both.")
            return outside.Outside(
                project, "command", settings.agent_timeout, settings.agent_command
            )
        if name == "builtin":
            if not (names := [model] if model else models):
                raise InputError(
                    "The built-in agent needs a model. Give --model, or another --agent."
                )
            return Builtin(
                project,
                list(map(self.client, names)),
                self.client(debug_model) if debug_model else None,
            )
        outside.require(name)
        agent = outside.Outside(project, name, settings.agent_timeout, model=model)
        if name == "aider" and (model := model or next(iter(models), None)):
            ours = (
                settings.base_url
                or model.partition("/")[0] in ("local", "ollama", "lmstudio")
                or model.endswith(".gguf")
            )
            return replace(agent, model=model, served=self.client(model) if ours else None)
        return agent

    def quiet(self) -> Quiet:
        return Quiet(list({client.server for client in self.clients if client.server}))

    async def problem(
        self, judge: Judge, agent: Agent, folder: Path, stored: dict[str, Any], maximize: bool
    ) -> tuple[Improve, dict[str, Any]]:
        """The problem, and the part of the run's identity that says where its things are."""
        repository, tag = self.project.repository, stored.get("tag") or f"bw-{secrets.token_hex(4)}"
        prefix = stored.get("prefix") or f"branchwise/{git.ref_part(folder.name)}"
        if not stored and "branchwise" in await repository.branches("branchwise"):
            raise InputError(
                "A branch named `branchwise` is in the way of ours. Rename it with git branch -m."
            )
        if not stored and await repository.branches(prefix):
            prefix += f"-{tag[-4:]}"
        workspace = Workspace(repository, tag, self.submodules)
        problem = Improve(
            self.project,
            workspace,
            self.site,
            judge,
            agent,
            self.base,
            prefix,
            1.0 if maximize else -1.0,
        )
        identity = {
            "repository": str(repository.top),
            "folder": repository.folder,
            "base": self.base,
        }
        return problem, identity | {"prefix": prefix, "tag": tag}
