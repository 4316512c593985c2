"""Takes the snapshot, and checks the user's input, before anything is spent."""

import logging
import os
import posixpath
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.agents.base import Project
from branchwise.code.project import shell_for, stored_base, vetted_links
from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.text import some
from branchwise.evaluators.tests.check import OWN_REPORT, Check
from branchwise.models.prompts import Prompts
from branchwise.repo import git, runners
from branchwise.repo.check_files import CheckRules, Definition, is_named_like_a_judge
from branchwise.repo.git import index, snapshot
from branchwise.repo.git.repository import Repository, submodules
from branchwise.repo.holdout import within
from branchwise.repo.shell_words import parts, words

log = logging.getLogger("branchwise")
_MOST_NEW = 100  # files that are listed by name


@dataclass(frozen=True)
class Preflight:
    project: Project
    policy: CheckRules
    check: Check
    base: str
    is_committed: bool  # the base is the user's last commit, and so holds no uncommitted work
    submodules: list[tuple[str, str]]
    left_out: list[str]  # the user's files and folders that no worktree has


async def inspect(place: Path, spec: RunSpec[PatchTask], stored: History) -> Preflight:
    task, env = spec.task, spec.env
    repository, command = await Repository.find(place), task.check or ""
    commands = {"check": command} | ({"setup": env.setup} if env.setup else {})
    leaving = [Path(os.path.abspath(place / os.path.expanduser(name))) for name in env.links]
    leaving += filter(None, [spec.search.run_dir, task.out])
    base = await stored_base(repository, stored) or await _snapshot(repository, leaving)
    files = await repository.files(base)
    if not any(path.startswith(repository.folder) for path in files):
        raise InputError(f"{place.absolute()} has no file but ignored ones. Go to your project.")
    if task.out and not stored.header:
        _spare_the_code(task.out, repository, files)
    if runners.compiles(commands.get("setup", "")):
        log.warning("--setup sees only the starting files. Make --check build the code too.")
    links = vetted_links(repository, files, commands, env)
    policy = CheckRules(
        files, repository.folder, task.edit, task.protect, list(links), [command],
        definition=await Definition.of(command, repository, files, base),
    )  # fmt: skip
    _mention_scripts(policy)
    shell = await shell_for(
        repository, base, files, commands, links, policy, env, spec.model.api_key_env
    )
    check = Check(replace(shell, set_up_at=base), _report(task, repository, links), list(files))
    prompts = Prompts(["branchwise.code", "branchwise.agents"], spec.model.prompts)
    project = Project(repository, policy, {"check": command}, prompts)
    inner, left_out = await submodules(repository.top, base), await _left_out(repository, files)
    left_out = [path for path in left_out if not any(within(path, link) for link in links)]
    is_committed = base == await repository.commit_of("HEAD")
    return Preflight(project, policy, check, base, is_committed, inner, left_out)


async def _snapshot(repository: Repository, leaving: Collection[Path]) -> str:
    """Take the user's files as they are, and say which uncommitted ones a model may now see."""
    taken = await snapshot.take(repository, leaving)
    if taken.changed:
        log.info("Taken with your uncommitted changes: %s", some(taken.changed))
    if taken.new:
        log.info("Taken, though untracked or never committed: %s", some(taken.new, _MOST_NEW))
    if taken.withheld:
        log.warning(
            "Left out, since it holds credentials: your uncommitted work in %s. If the check needs"
            " such a file, share it with --link, or commit it.", some(taken.withheld, _MOST_NEW),
        )  # fmt: skip
    for path, _ in await submodules(repository.top, taken.commit):
        if any(await index.uncommitted(await Repository.find(repository.top / path))):
            log.warning("Left out: your uncommitted work in the submodule %s.", path)
    return taken.commit


def _spare_the_code(out: Path, repository: Repository, files: Collection[str]) -> None:
    """Without --check, --out often names the code to be mended. Here a patch would replace it."""
    real = Path(os.path.realpath(out))
    is_projects = os.path.relpath(real, repository.top) in files or runners.is_code(real.name)
    if is_projects and real.is_file() and real.read_bytes()[:10] not in (b"", b"diff --git"):
        raise InputError(
            f"With --check, --out gets a patch, which would replace {out}. Name another file, such"
            " as fix.patch."
        )


def _mention_scripts(policy: CheckRules) -> None:
    """A script that the check runs is protected, though it may be all the code that there is."""
    code = [path for path in policy.existing if runners.is_code(path)]
    if not all(map(policy.objection, code)):
        return
    for path in sorted(policy.definition.files.intersection(code)):
        if policy.is_protected(path) and not (runners.is_test(path) or is_named_like_a_judge(path)):
            shown = shlex.quote(os.path.relpath(path, policy.folder or "."))
            log.warning(
                "The check runs %s, so it is protected. To change it: --edit %s", shown, shown
            )
            return


def runs_pytest(command: str) -> bool:
    """Once, since a second run would write over the report of the first."""
    runs = [part for part in parts(command) if any(map(_is_pytest, part[:8]))]
    return len(runs) == 1 and runs[0][0] not in ("do", "xargs") and "no:junitxml" not in command


def _is_pytest(word: str) -> bool:
    return posixpath.basename(word) in ("pytest", "py.test", "-mpytest")


def _report(task: PatchTask, repository: Repository, links: Collection[str]) -> str | None:
    given, command = task.junit, task.check or ""
    if given is None and runs_pytest(command):
        own = re.search(r"\0--junit-?xml[=\0]([^\0]+)", "\0".join(words(command)))
        if own is None:
            return OWN_REPORT
        given = own[1]
    if given is None:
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


async def _left_out(repository: Repository, files: Collection[str]) -> list[str]:
    untracked = await git.entries(repository.top, "ls-files", "-z", "--others", "--directory")
    paths = (path.rstrip("/") for path in untracked)
    return [path for path in paths if not any(within(file, path) for file in files)]
