"""Choose the commits that `bench --history` replays, from the latest backwards."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import NamedTuple

from branchwise.config import files
from branchwise.engine.errors import InputError
from branchwise.engine.run import Run
from branchwise.engine.tasks import together
from branchwise.engine.text import one_line, plural
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.jobs.bench.past_fix import Unfit
from branchwise.repo import git, runners
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.repo.git.repository import Repository
from branchwise.report.progress import say

# Commits in a row on which the check cannot run, after which no older one is tried. The first
# number holds while it has run on none, since the check itself is then likely to be at fault.
_MAX_BROKEN_AT_FIRST, _MAX_BROKEN = 3, 20


class Commit(NamedTuple):
    id: str
    parent: str
    message: str

    @property
    def name(self) -> str:
        return f"{self.id[:7]} {one_line(self.message.partition(chr(10))[0], 60)}"


async def candidates(repository: Repository, head: str, every: int) -> AsyncIterator[Commit]:
    """Yield every Nth of the commits that changed both code and tests. A merge is none."""
    asked = ("rev-list", "--parents", "--min-parents=1", "--max-parents=1", head, "--")
    count, folder = 0, repository.folder
    for commit, parent in map(str.split, (await git.git(repository.top, *asked)).splitlines()):
        changed = await repository.paths_changed(parent, commit)
        paths = [path.removeprefix(folder) for path in changed if path.startswith(folder)]
        has_code = any(runners.is_code(path) and not runners.is_test(path) for path in paths)
        if has_code and any(map(runners.is_test, paths)):
            if count % every == 0:
                yield Commit(commit, parent, await _message(repository, commit))
            count += 1


async def _message(repository: Repository, commit: str) -> str:
    asked = ("rev-list", "-1", "--encoding=UTF-8", "--format=%B", commit, "--")
    printed = (await git.raw(repository.top, *asked)).decode(errors="replace")
    return printed.partition("\n")[2].strip()


async def chosen(
    run: Run,
    commits: AsyncIterator[Commit],
    wanted: int,
    examine: Callable[[Commit], Awaitable[None]],
) -> tuple[list[Commit], list[str]]:
    """Return the first commits that pass `examine`, and why each of the others was passed over."""
    kept, passed_over, broken = list[Commit](), list[str](), list[str]()
    patience = _MAX_BROKEN_AT_FIRST
    while len(kept) < wanted and len(broken) < patience:
        size = min(run.plan.workers, wanted - len(kept))
        if not (batch := [c for _ in range(size) if (c := await anext(commits, None))]):
            break
        faults = await together(
            run.state.learn_once(f"fault of {commit.id}", partial(_fault, commit, examine))
            for commit in batch
        )
        for commit, (reason, error) in zip(batch, faults, strict=True):
            if error:
                broken.append(f"Before {commit.name}: {error}")
            else:
                broken, patience = [], _MAX_BROKEN
            if reason:
                passed_over.append(f"{commit.name}: {reason}.")
                say(f"Passed over {passed_over[-1]}")
            else:
                kept.append(commit)
                say(f"Task {len(kept)} of {wanted}: {commit.name}")
    if len(kept) < wanted:
        raise BrokenBaseline(_too_few(len(kept), wanted, len(passed_over), broken))
    return kept, passed_over


async def _fault(commit: Commit, examine: Callable[[Commit], Awaitable[None]]) -> tuple[str, str]:
    """Say why a commit makes no task, if so, and give the error of a check that cannot run."""
    try:
        files.checked(commit.message, "its message", MAX_TASK)
    except InputError:
        return "its message is empty, too long or not text", ""
    try:
        await examine(commit)
    except Unfit as reason:
        return str(reason), ""
    except InputError as error:
        cause = one_line(str(error).partition("\n")[0], 200).rstrip(".")
        return f"no search can start from its parent. {cause}", str(error)
    return "", ""


def _too_few(found: int, wanted: int, passed_over: int, broken: list[str]) -> str:
    count = f"only {plural(found, 'commit')}" if found else "no commit"
    lines = [
        f"--history {wanted} found {count} that changed both code and tests,"
        f" and whose tests fail without the code. It passed over {passed_over:,}.",
        *broken[:1],
    ]
    if found:
        lines.append(f"Give --history {found}. A shallow clone needs: git fetch --unshallow")
    return "\n".join(lines)
