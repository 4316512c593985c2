"""Read the user's index through a copy, and stage a change in it."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.trees import index_info

SKIPPED, ASSUMED = "skip-worktree", "assume-unchanged"


@contextlib.asynccontextmanager
async def copy(repository: Repository) -> AsyncIterator[Path]:
    """Copy the index. In the copy, no mark hides a change to a file that is in the checkout."""
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index, top = Path(folder, "index"), repository.top
        if repository.index.exists():
            shutil.copy2(repository.index, index)  # with its time, which git compares files with
        for mark, paths in (await _marked(repository)).items():
            # A sparse checkout marks the files that it lacks, and those are not deleted.
            if shown := [path for path in paths if mark == ASSUMED or os.path.lexists(top / path)]:
                asked = ("update-index", f"--no-{mark}", "-z", "--stdin")
                await git.git(top, *asked, stdin=git.listed(shown), index=index)
        yield index


async def _marked(repository: Repository) -> dict[str, list[str]]:
    entries = await git.entries(repository.top, "ls-files", "-vz")
    return {
        SKIPPED: [entry[2:] for entry in entries if entry[0] in "Ss"],
        ASSUMED: [entry[2:] for entry in entries if entry[0].islower()],
    }


async def uncommitted(repository: Repository) -> tuple[list[str], list[str]]:
    """List the changed files, and the untracked ones that are not ignored."""
    async with copy(repository) as index:
        options = ("--porcelain", "-z", "--no-renames", "-unormal")
        status = await git.entries(repository.top, "status", *options, index=index)
    return [s[3:] for s in status if s[:2] != "??"], [s[3:] for s in status if s[:2] == "??"]


async def staged_tree(repository: Repository) -> str:
    async with copy(repository) as index:
        if await git.git(repository.top, "ls-files", "--unmerged", index=index):
            raise InputError("Your index holds a conflict. Resolve it, or leave --commit out.")
        return await git.git(repository.top, "write-tree", index=index)


async def stage(repository: Repository, old_tree: str, new_tree: str) -> None:
    """Stage the difference with one command, so that it is all or nothing. Marks stay."""
    files = {path: new for path, (_, new) in (await repository.changes(old_tree, new_tree)).items()}
    marked = {m: [p for p in ps if files.get(p)] for m, ps in (await _marked(repository)).items()}
    # A new entry has no mark. `--index-info` must come last, so marked files are arguments.
    arguments = []
    for path in {*marked[SKIPPED], *marked[ASSUMED]}:
        arguments += ["--cacheinfo", ",".join([*(files.pop(path) or ()), path])]
    for mark, paths in marked.items():
        arguments += [f"--{mark}", *(f"./{path}" for path in paths)]
    asked = ("update-index", *arguments, "-z", "--index-info")
    await git.git(repository.top, *asked, stdin=index_info(files, new_tree))
