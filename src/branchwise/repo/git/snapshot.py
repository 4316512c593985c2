"""Record the user's uncommitted work in git, without changing their index or their branch."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from branchwise.repo import credentials, git
from branchwise.repo.git import index, trees
from branchwise.repo.git.repository import SUBMODULE, File, Repository
from branchwise.repo.paths import within

_MESSAGE = "Uncommitted work\n"


class Snapshot(NamedTuple):
    commit: str
    new: list[str]  # the files in it that the last commit lacks
    changed: list[str]  # the other files in which it differs from the last commit
    withheld: list[str]  # the files whose changes are left out because they hold credentials


async def take(repository: Repository, leaving: Collection[Path]) -> Snapshot:
    """Commit the checkout as it is, on no branch.

    New files are included, unless they are ignored, dot files, or in a folder of `leaving`.
    """
    top, head = repository.top, await repository.commit_of("HEAD")
    untracked = await _untracked(repository, leaving)
    withheld = {path for path in untracked if credentials.are_in(top, path, None)}
    async with index.copy(repository) as copy:
        # These are never hashed, since commands can read every object of the repository.
        edited = await git.entries(top, "ls-files", "-z", "--modified", index=copy)
        committed = await repository.files(head) if head else {}
        withheld |= {p for p in edited if await _gains_credentials(repository, p, committed.get(p))}
        held = git.listed(withheld - untracked)
        await git.git(
            top, "update-index", "--skip-worktree", "-z", "--stdin", stdin=held, index=copy
        )
        await git.git(top, "add", "--update", index=copy)
        listed = git.listed(path for path in untracked if path not in withheld)
        await git.git(top, "update-index", "--add", "-z", "--stdin", stdin=listed, index=copy)
        tree = await git.git(top, "write-tree", index=copy)
    last = head or await repository.empty_tree()
    before = {path: old for path, (old, _) in (await repository.changes(last, tree)).items()}
    reverted = {
        path: before[path]
        for path in before.keys() - untracked
        if await _gains_credentials(repository, path, before[path])
    }
    taken = [path for path in before if path not in reverted]
    commit = head
    if taken or commit is None:
        tree = await trees.with_files(repository, tree, reverted)
        commit = await repository.commit(tree, [head] if head else [], _MESSAGE)
    new, changed = [p for p in taken if not before[p]], [p for p in taken if before[p]]
    return Snapshot(commit, new, changed, sorted(withheld.union(reverted)))


async def is_one(repository: Repository, commit: str) -> bool:
    """Say whether `take` has made this commit."""
    return await repository.message(commit) == _MESSAGE and await repository.is_ours(commit)


async def beneath(repository: Repository, commit: str, fork: str) -> str | None:
    """Find a snapshot among the commits that lead from `fork` to `commit`."""
    ours = ("rev-list", f"--committer={git.ADDRESS}", f"--grep=^{_MESSAGE.strip()}$")
    for found in (await git.git(repository.top, *ours, commit, f"^{fork}", "--")).split():
        if await is_one(repository, found):
            return found
    return None


async def _untracked(repository: Repository, leaving: Collection[Path]) -> set[str]:
    top = repository.top
    excluded = [str(place.relative_to(top)) for place in leaving if place.is_relative_to(top)]
    untracked = await git.entries(top, "ls-files", "-z", "--others", "--exclude-standard")
    excluded += [path.rpartition("/")[0] for path in untracked if path.endswith("/pyvenv.cfg")]
    return {path for path in untracked if _is_included(path, excluded)}


def _is_included(path: str, excluded: Collection[str]) -> bool:
    is_repository, is_dotted = path.endswith("/"), "/." in f"/{path}"
    return not (is_repository or is_dotted or any(within(path, place) for place in excluded))


async def _gains_credentials(repository: Repository, path: str, old: File | None) -> bool:
    if old is None:
        return credentials.are_in(repository.top, path, None)
    if old.mode == SUBMODULE or not credentials.are_in(repository.top, path, b""):
        return False
    return credentials.are_in(repository.top, path, await repository.content(old))


async def of_paths(repository: Repository, base: str, paths: Collection[str]) -> str:
    """Return the tree of `base`, but with these paths as they are in the user's checkout."""
    top = repository.top
    files = [path for path in paths if (top / path).is_symlink() or not (top / path).is_dir()]
    # git refuses to look beyond a link.
    files = [path for path in files if (top / path).parent.resolve() == (top / path).parent]
    async with trees.index_of(repository, base) as scratch:
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        await git.git(top, "update-index", *options, stdin=git.listed(files), index=scratch)
        return await git.git(top, "write-tree", index=scratch)
