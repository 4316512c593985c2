"""Open the project of `solve --check`, which starts from the user's files as they are now."""

import logging
import os
import posixpath
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.text import one_line, some
from branchwise.env.project import Project, Start, stored_base
from branchwise.repo import runners
from branchwise.repo.git import index, snapshot
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import within

log = logging.getLogger("branchwise")
_MAX_LISTED = 100  # files


class Base(NamedTuple):
    """The commit that a search starts from."""

    commit: str
    is_private: bool = False  # It holds the user's uncommitted work.


async def base_of(repository: Repository, stored: History, ref: str | None) -> Base | None:
    """Return the commit that a stored run started from, or else the one that a task names."""
    if commit := await stored_base(repository, stored):
        return Base(commit, stored.header["identity"]["private"])
    if ref and (commit := await repository.commit_of(ref)) is None:
        raise InputError(f"{repository.top} lacks the commit {one_line(ref)}. Fetch it.")
    return Base(commit) if commit else None


async def take_checkout(repository: Repository, spec: RunSpec[PatchTask]) -> Base:
    """Commit the user's files as they are now, apart from those that the settings name."""
    task, folder = spec.task, repository.top / repository.folder
    leaving = [Path(os.path.abspath(folder / os.path.expanduser(name))) for name in spec.env.links]
    leaving += filter(None, [spec.search.run_dir, task.out, task.tasks])
    commit = await _snapshot(repository, leaving)
    return Base(commit, commit != await repository.commit_of("HEAD"))


async def open_project(start: Start, spec: RunSpec[PatchTask]) -> Project:
    task, env, repository = spec.task, spec.env, start.repository
    files = await repository.files(start.base)
    if not any(path.startswith(repository.folder) for path in files):
        folder = repository.top / repository.folder
        raise InputError(f"{folder} has no file but ignored ones. Go to your project.")
    if task.out and not start.stored.header:
        _check_out(task.out, repository, files)
    if runners.compiles(env.setup or ""):
        log.warning("--setup sees only the starting files. Make --check build the code too.")
    given = {"check": task.check, "setup": env.setup, "holdout": task.holdout}
    commands = {name: line for name, line in given.items() if line}
    return await Project.open(start, commands, task, env, spec.model)


async def check_unseen(project: Project, path: str) -> None:
    """Refuse a project whose workspaces would hold the file with the tasks' answers."""
    is_shared = any(within(path, share.path) for share in project.shell.shares)
    if is_shared or path in await project.repository.files(project.base):
        raise InputError(
            f"{path} holds true fixes or hidden tests, and agents would find it among the"
            " project's files. Move it out of the repository."
        )


async def _snapshot(repository: Repository, leaving: Collection[Path]) -> str:
    """Take the user's files as they are, and say which uncommitted ones a model may now see."""
    taken = await snapshot.take(repository, leaving)
    if taken.changed:
        log.info("Taken with your uncommitted changes: %s", some(taken.changed))
    if taken.new:
        log.info("Taken, though untracked or never committed: %s", some(taken.new, _MAX_LISTED))
    if taken.withheld:
        log.warning(
            "Left out, since it holds credentials: your uncommitted work in %s. If the check needs"
            " such a file, share it with --link, or commit it.", some(taken.withheld, _MAX_LISTED),
        )  # fmt: skip
    for path, _ in await repository.submodules(taken.commit):
        if any(await index.uncommitted(await Repository.find(repository.top / path))):
            log.warning("Left out: your uncommitted work in the submodule %s.", path)
    return taken.commit


def _check_out(out: Path, repository: Repository, files: Collection[str]) -> None:
    """Refuse an --out that names code, as it may without --check: a patch would replace it."""
    real = Path(os.path.realpath(out))
    is_projects = os.path.relpath(real, repository.top) in files or runners.is_code(real.name)
    if is_projects and real.is_file() and real.read_bytes()[:10] not in (b"", b"diff --git"):
        raise InputError(
            f"With --check, --out gets a patch, which would replace {out}. Name another file, such"
            " as fix.patch."
        )


def report_path(task: PatchTask, project: Project) -> str | None:
    """Return the report that --junit names, from the repository's top."""
    repository, links = project.repository, project.policy.links
    if (given := task.junit) is None:
        return None
    if posixpath.normpath(given.strip()) == ".":
        raise InputError("--junit takes the report that the check writes, such as report.xml.")
    path = posixpath.normpath(posixpath.join(repository.folder, given))
    if path.startswith(("/", "~")) or any(within(path, place) for place in ("..", ".git", *links)):
        raise InputError(
            f"The report {given} lies outside the worktree that each attempt gets. Let the check"
            " write it to a relative path, such as report.xml."
        )
    return path
