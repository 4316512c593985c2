"""Three-way merges of trees, which need no worktree and touch no file of the user's."""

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
    """`git merge-tree --write-tree` would do this, but needs git 2.38."""
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index, scratch = Path(folder, "index"), Path(folder, "files")
        scratch.mkdir()
        there = (f"--git-dir={repository.common}", f"--work-tree={scratch}")

        async def run(*arguments: str, stdin: bytes = b"") -> str:
            return await git.git(scratch, *there, *arguments, stdin=stdin, index=index)

        await run("read-tree", "-i", "-m", "--aggressive", base, ours, theirs)
        one_by_one = ("merge-index", "-o", "-q", "git-merge-one-file", "-a")
        merging = await git.attempt(scratch, *there, *one_by_one, index=index)
        if "No space left on device" in merging.output:  # which would pass for a conflict
            raise Outage("The disk is full, so git cannot merge. Make room.")
        unmerged = [e.partition("\t") for e in (await run("ls-files", "-uz")).split("\0")[:-1]]
        conflicts = list(dict.fromkeys(path for _, _, path in unmerged))
        if conflicts:
            kept = (f"{facts[:-1]}0\t{path}" for facts, _, path in unmerged if facts[-1] == "2")
            await run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=git.listed(conflicts)
            )
            await run("update-index", "-z", "--index-info", stdin=git.listed(kept))
        return Merged(await run("write-tree"), conflicts)
