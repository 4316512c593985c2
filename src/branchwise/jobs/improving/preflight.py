"""Checks a repository and its commands, before anything is spent on them."""

import logging
from dataclasses import dataclass
from pathlib import Path

from branchwise.agents.base import Project
from branchwise.code.project import shell_for, vetted_links
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.text import some
from branchwise.evaluators.metric.commands import Commands
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.scores import Reader
from branchwise.jobs.improving.start import starting_point
from branchwise.models.prompts import Prompts
from branchwise.repo import runners
from branchwise.repo.git import index
from branchwise.repo.git.repository import SUBMODULE, Repository, submodules
from branchwise.repo.policy import EditPolicy, matcher

log = logging.getLogger("branchwise")
_COMMANDS = ("metric", "check", "holdout", "final-check", "setup", "build", "profile")
_JUDGING = ("metric", "check", "holdout", "final-check")
_VISIBLE = ("metric", "check", "build")  # to models
BUILD_IN_SETUP = (
    "--setup runs before the edit, so with a build in it, each experiment scores as its parent."
    " Give that command as --build."
)


@dataclass(frozen=True)
class Preflight:
    project: Project
    commands: Commands
    constraints: Constraints
    base: str
    submodules: list[tuple[str, str]]
    hint: str  # for a broken baseline
    learnt: str  # by the run that this one goes on from

    def origin(self) -> dict[str, object]:
        """What a run keeps of how it began."""
        return {
            "learnt": self.learnt,
            "all_layouts": self.project.policy.all_layouts,
            "reviews": True,
        }


async def inspect(place: Path, spec: RunSpec[ImproveTask], stored: History) -> Preflight:
    task, env = spec.task, spec.env
    constraints, repository = Constraints.of(task), await Repository.find(place)
    base, learnt = await starting_point(repository, task.from_, stored)
    files = await repository.files(base)
    if repository.folder and not any(path.startswith(repository.folder) for path in files):
        raise InputError(f"Nothing in {place.absolute()} is committed. Commit it first.")
    fields = vars(task) | {"setup": env.setup}
    given = {name: fields[name.replace("-", "_")] for name in _COMMANDS}
    commands: dict[str, str] = {name: command for name, command in given.items() if command}
    if "build" not in commands and runners.compiles(commands.get("setup", "")):
        log.warning(BUILD_IN_SETUP)
    links = vetted_links(repository, files, commands, env)
    judging = [command for name, command in commands.items() if name in _JUDGING]
    all_layouts = stored.header["identity"].get("all_layouts", False) if stored.header else True
    visible = {name: text for name, text in commands.items() if name in _VISIBLE}
    policy = EditPolicy(
        files, repository.folder, task.edit, task.protect, list(links), judging,
        all_layouts, commands.get("holdout", ""), list(visible.values()),
    )  # fmt: skip
    matcher(task.keep, repository.folder, ())  # a broken glob is refused now
    reader = Reader(task.metric_name, task.metric_regex)
    plain = await shell_for(
        repository, base, files, commands, links, policy, env, spec.model.api_key_env
    )
    shell = Commands(**vars(plain), reader=reader)
    inner = await submodules(repository.top, base)
    changed, untracked = await index.uncommitted(repository)
    untracked = [path for path in untracked if path.rstrip("/") not in links]
    if folder := spec.search.run_dir:
        untracked = [path for path in untracked if not folder.is_relative_to(repository.top / path)]
    if (changed or untracked) and not stored.header:
        left_out = some(changed + untracked)
        log.warning("Uncommitted work is left out of the experiments: %s", left_out)
    hint = (
        "It ran in a fresh worktree of its commit. --link shares an untracked file or"
        " folder with it, and --setup makes one. --build compiles the code after each edit."
    )
    if any(file.mode == SUBMODULE and path not in dict(inner) for path, file in files.items()):
        hint += " A submodule is not checked out: git submodule update --init --recursive."
    prompts = Prompts(["branchwise.code", "branchwise.agents"], spec.model.prompts)
    project = Project(repository, policy, visible, prompts)
    return Preflight(project, shell, constraints, base, inner, hint, learnt)
