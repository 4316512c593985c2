"""Merge git trees three ways, without a worktree and without touching the user's files."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.errors import Outage
from branchwise.repo import git
from branchwise.repo.git.repository import Repository


class Merged(NamedTuple):
    tree: str  # in which each file that conflicts is as `ours` has it
    conflicts: list[str]


async def merge(repository: Repository, base: str, ours: str, theirs: str) -> Merged:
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
