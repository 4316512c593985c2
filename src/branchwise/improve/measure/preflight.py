"""Checks a repository and its commands, before anything is spent on them."""

import logging
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.text import plural
from branchwise.improve.measure import hazards
from branchwise.improve.measure.commands import Commands
from branchwise.improve.measure.demands import Demands
from branchwise.improve.measure.scores import Reader
from branchwise.models.endpoint import PROVIDERS
from branchwise.models.prompts import Prompts
from branchwise.repo import runners
from branchwise.repo.agents import external
from branchwise.repo.agents.base import Project
from branchwise.repo.git.repository import SUBMODULE, Repository, submodules
from branchwise.repo.protection import Rules, matcher
from branchwise.settings.schema import ImproveSettings

log = logging.getLogger("branchwise")
_COMMANDS = ("metric", "check", "holdout", "final-check", "setup", "build")
_VISIBLE = ("metric", "check", "build")  # to models
BUILD_IN_SETUP = (
    "--setup runs before the edit, so with a build in it, each experiment scores as its parent."
    " Give that command as --build."
)


def _some(paths: list[str]) -> str:
    more = f" and {plural(len(paths) - 12, 'more file')}" if len(paths) > 12 else ""
    return ", ".join(paths[:12]) + more


@dataclass(frozen=True)
class Preflight:
    project: Project
    commands: Commands
    demands: Demands
    base: str
    submodules: list[tuple[str, str]]
    hint: str  # for a broken baseline

    def origin(self, repository: Path) -> dict[str, object]:
        """What a run keeps of how it began."""
        return {"repository": str(repository), "all_layouts": self.project.rules.all_layouts}


async def inspect(place: Path, settings: ImproveSettings, stored: History) -> Preflight:
    demands, repository = Demands.of(settings), await Repository.find(place)
    base = stored.header["identity"]["base"] if stored.header else await repository.head()
    if await repository.commit_of(base) is None:
        raise InputError(
            f"The run started from the commit {base}, which {repository.top} lacks. Use a new"
            " run folder."
        )
    files = await repository.files(base)
    if repository.folder and not any(path.startswith(repository.folder) for path in files):
        raise InputError(f"Nothing in {place.absolute()} is committed. Commit it first.")
    given = {name: getattr(settings, name.replace("-", "_")) for name in _COMMANDS}
    commands: dict[str, str] = {name: command for name, command in given.items() if command}
    if "build" not in commands and runners.compiles(commands.get("setup", "")):
        log.warning(BUILD_IN_SETUP)
    hazards.check_commands(repository, files, commands)
    links = hazards.links(repository, files, settings.link)
    hazards.check_links(commands, links)
    judging = [command for name, command in commands.items() if name not in ("setup", "build")]
    all_layouts = stored.header["identity"].get("all_layouts", False) if stored.header else True
    globs = settings.edit, settings.protect
    rules = Rules(files, repository.folder, *globs, list(links), judging, all_layouts)
    matcher(settings.keep, repository.folder, ())  # a broken glob is refused now
    pythons = hazards.pythons(repository, commands, links) if commands else []
    keys = [settings.api_key_env, *(each.variable for each in PROVIDERS.values()), *external.KEYS]
    shell = Commands(
        commands,
        settings.timeout or 600,
        settings.confine,
        repository.folder,
        links,
        await hazards.redirects(repository, files, commands, pythons),
        list(filter(None, keys)),
        pythons,
        rules.scripts(list(commands.values())),
        Reader(settings.metric_name, settings.metric_regex),
    )
    inner = await submodules(repository.top, base)
    changed, untracked = await repository.uncommitted()
    untracked = [path for path in untracked if path.rstrip("/") not in links]
    if folder := settings.run_dir:
        untracked = [path for path in untracked if not folder.is_relative_to(repository.top / path)]
    if (changed or untracked) and not stored.header:
        left_out = _some(changed + untracked)
        log.warning("Uncommitted work is left out of the experiments: %s", left_out)
    log.info("Protected: %s", _some(rules.protected()) or "nothing")
    if roots := ", ".join(shell.redirects.get("PYTHONPATH", ())):
        log.info("Python imports from your checkout (%s); each worktree's copy goes first.", roots)
    hint = (
        "It ran in a fresh worktree of the last commit. --link shares an untracked file or"
        " folder with it, and --setup makes one. --build compiles the code after each edit."
    )
    if any(file.mode == SUBMODULE and path not in dict(inner) for path, file in files.items()):
        hint += " A submodule is not checked out: git submodule update --init --recursive."
    visible = {name: text for name, text in commands.items() if name in _VISIBLE}
    prompts = Prompts(["branchwise.improve", "branchwise.repo"], settings.prompts)
    project = Project(repository, rules, visible, prompts)
    return Preflight(project, shell, demands, base, inner, hint)
