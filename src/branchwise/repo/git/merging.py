"""Merge git trees three ways, without a worktree and without touching the user's files."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.errors import Outage
from branchwise.repo import git
from branchwise.repo.git import trees
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import folders_of


class Merged(NamedTuple):
    tree: str  # in which each file that conflicts is as `ours` has it
    conflicts: list[str]


class Aligned(NamedTuple):
    """Hold the three trees of a merge, in all of which a renamed file has its new name."""

    base: str
    ours: str
    theirs: str
    conflicts: list[str]  # the paths of renames that cannot be followed


async def merge(repository: Repository, base: str, ours: str, theirs: str) -> Merged:
    """Merge two trees. An edit follows a file that the other side has renamed."""
    base, ours, theirs, disputed = await aligned(repository, base, ours, theirs)
    tree, conflicts = await _merge_by_path(repository, base, ours, theirs)
    if disputed:
        files = await repository.files(ours)
        tree = await trees.with_files(repository, tree, {p: files.get(p) for p in disputed})
    return Merged(tree, sorted({*conflicts, *disputed}))


async def with_work(repository: Repository, tree: str, old: str, new: str) -> str:
    """Add what changed from `old` to `new` to a tree. A file that conflicts stays as it is."""
    return tree if old == new else (await merge(repository, old, tree, new)).tree


async def lacking_since(repository: Repository, fork: str, tree: str, base: str) -> str:
    """Return `base` if the tree has all that changed between `fork` and it, and else `fork`."""
    if fork == base or await merge(repository, fork, tree, base) == (tree, []):
        return base
    return fork


async def renames(repository: Repository, old: str, new: str | None = None) -> dict[str, str]:
    """Map each path that git sees as renamed to its new one. Without `new`, use the index."""
    asked = ("diff-tree", "-r", old, new) if new else ("diff-index", "--cached", old)
    options = ("-M", "--no-rename-empty", "--diff-filter=R", "-z", "--")
    found = await git.entries(repository.top, *asked, *options)
    return dict(zip(found[1::3], found[2::3], strict=True))


async def aligned(repository: Repository, base: str, ours: str, theirs: str) -> Aligned:
    """Make each side's renames on the other side and on the base too."""
    one, other = [await repository.changes(base, side) for side in (ours, theirs)]
    if all(one[path][1] and other[path][1] for path in one.keys() & other.keys()):
        return Aligned(base, ours, theirs, [])  # Neither has deleted what the other has changed.
    by_us, by_them = [await renames(repository, base, side) for side in (ours, theirs)]
    theirs_moved, disputed = await _follow(repository, base, ours, by_us, theirs, by_them)
    ours_moved, more = await _follow(repository, base, theirs, by_them, ours, by_us)
    return Aligned(
        await _moved(repository, base, theirs_moved | ours_moved),
        await _moved(repository, ours, ours_moved),
        await _moved(repository, theirs, theirs_moved),
        sorted({*disputed, *more}),
    )


async def _follow(
    repository: Repository,
    base: str,
    side: str,
    moves: dict[str, str],
    other: str,
    its_moves: dict[str, str],
) -> tuple[dict[str, str], list[str]]:
    """Return the renames of `side` that `other` can follow, and the paths that conflict.

    As in git, a rename conflicts with a deletion or another rename of its file, and with a new file
    in a folder that has been moved away.
    """
    files, followed, conflicts = await repository.files(other), {}, []
    taken = files.keys() | {folder.rstrip("/") for folder in folders_of(files)}
    for old, new in moves.items():
        is_free = new not in taken and not any(f[:-1] in files for f in folders_of([new]))
        if its_moves.get(old) == new or (old in files and is_free):
            followed[old] = new
        elif old not in files and new not in files:
            conflicts.append(new)
    emptied = folders_of(moves) - folders_of(await repository.files(side))
    added = files.keys() - await repository.files(base) - {*moves.values()}
    return followed, conflicts + [path for path in added if emptied & folders_of([path])]


async def _moved(repository: Repository, tree: str, moves: dict[str, str]) -> str:
    files = await repository.files(tree)
    moved = {new: files[old] for old, new in moves.items() if old in files}
    return await trees.with_files(repository, tree, dict.fromkeys(moves) | moved)


async def _merge_by_path(repository: Repository, base: str, ours: str, theirs: str) -> Merged:
    """Merge in a scratch index, since `git merge-tree --write-tree` needs git 2.38."""
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index, scratch = Path(folder, "index"), Path(folder, "files")
        scratch.mkdir()
        location = (f"--git-dir={repository.common}", f"--work-tree={scratch}")

        async def run(*arguments: str, stdin: bytes = b"") -> str:
            return await git.git(scratch, *location, *arguments, stdin=stdin, index=index)

        await run("read-tree", "-i", "-m", "--aggressive", base, ours, theirs)
        merge_files = ("merge-index", "-o", "-q", "git-merge-one-file", "-a")
        outcome = await git.attempt(scratch, *location, *merge_files, index=index)
        if "No space left on device" in outcome.output:  # which would look like a conflict
            raise Outage("The disk is full, so git cannot merge. Free some space, then try again.")
        unmerged = [e.partition("\t") for e in (await run("ls-files", "-uz")).split("\0")[:-1]]
        conflicts = list(dict.fromkeys(path for _, _, path in unmerged))
        if conflicts:
            # An entry is "mode blob stage". Ours is stage 2, and stage 0 resolves the conflict.
            kept = (f"{entry[:-1]}0\t{path}" for entry, _, path in unmerged if entry[-1] == "2")
            await run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=git.listed(conflicts)
            )
            await run("update-index", "-z", "--index-info", stdin=git.listed(kept))
        return Merged(await run("write-tree"), conflicts)
