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
    """Copy the index, and clear the flags that would hide a change to a file in the checkout."""
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index, top = Path(folder, "index"), repository.top
        if repository.index.exists():
            shutil.copy2(repository.index, index)  # git compares files with the index's mtime
        for flag, paths in (await _flagged(repository)).items():
            # A sparse checkout flags the files that it lacks, and those are not deleted.
            if cleared := [
                path for path in paths if flag == ASSUMED or os.path.lexists(top / path)
            ]:
                arguments = ("update-index", f"--no-{flag}", "-z", "--stdin")
                await git.git(top, *arguments, stdin=git.listed(cleared), index=index)
        yield index


async def _flagged(repository: Repository) -> dict[str, list[str]]:
    """List the paths that are flagged skip-worktree, and those flagged assume-unchanged."""
    entries = await git.entries(repository.top, "ls-files", "-vz")
    return {
        SKIPPED: [entry[2:] for entry in entries if entry[0] in "Ss"],
        ASSUMED: [entry[2:] for entry in entries if entry[0].islower()],
    }


async def overlooked(repository: Repository) -> set[str]:
    """List the files whose changes the user has told git to overlook, such as local settings."""
    return {path for paths in (await _flagged(repository)).values() for path in paths}


async def uncommitted(repository: Repository) -> tuple[list[str], list[str]]:
    """List the changed files, and the untracked ones that are not ignored."""
    async with copy(repository) as index:
        options = ("--porcelain", "-z", "--no-renames", "-unormal")
        status = await git.entries(repository.top, "status", *options, index=index)
    return [s[3:] for s in status if s[:2] != "??"], [s[3:] for s in status if s[:2] == "??"]


async def staged_tree(repository: Repository) -> str:
    """Write what the user has staged as a tree, and return its id."""
    async with copy(repository) as index:
        if await git.git(repository.top, "ls-files", "--unmerged", index=index):
            raise InputError("Your index holds a conflict. Resolve it, or leave --commit out.")
        return await git.git(repository.top, "write-tree", index=index)


async def stage(repository: Repository, old_tree: str, new_tree: str) -> None:
    """Stage the difference with one command, so that it is all or nothing. Flags are kept."""
    files = {path: new for path, (_, new) in (await repository.changes(old_tree, new_tree)).items()}
    flagged = {
        flag: [path for path in paths if files.get(path)]
        for flag, paths in (await _flagged(repository)).items()
    }
    # A new entry has no flag. `--index-info` must come last, so flagged files are arguments.
    arguments = []
    for path in {*flagged[SKIPPED], *flagged[ASSUMED]}:
        arguments += ["--cacheinfo", ",".join([*(files.pop(path) or ()), path])]
    for flag, paths in flagged.items():
        arguments += [f"--{flag}", *(f"./{path}" for path in paths)]
    arguments += ["-z", "--index-info"]
    await git.git(repository.top, "update-index", *arguments, stdin=index_info(files, new_tree))
