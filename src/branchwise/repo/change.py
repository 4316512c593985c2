"""Merge a node's whole change into any of the user's trees, once."""

import contextlib
import json

from branchwise.config import files
from branchwise.engine.errors import InputError
from branchwise.engine.node import Node
from branchwise.engine.text import some
from branchwise.repo.git import snapshot, trees
from branchwise.repo.git.merging import aligned, lacking_since, merge, renames
from branchwise.repo.git.repository import File, Repository
from branchwise.runs.stored import Stored


class Conflict(InputError):
    """The change cannot be merged into a tree."""


class Change:
    """Merge a node's change into trees, and record the files that it has been merged into.

    git cannot always tell that such a file has the change already, and might add it twice.
    """

    def __init__(self, repository: Repository, fork: str, base: str, commit: str) -> None:
        """Take `fork` as the merge base of HEAD and `base`, from which it differs with --from."""
        self.repository, self.fork, self.base, self.commit = repository, fork, base, commit
        self._record = repository.own / "branchwise-applied.json"
        self._merged: list[list[str]] = []  # each with its path, mode and blob
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._merged = json.loads(self._record.read_bytes()).get(commit, [])

    @classmethod
    async def of(cls, repository: Repository, run: Stored, node: Node) -> "Change":
        base, commit = run.identity["base"], node.state["commit"]
        if await repository.lacking([base, commit]):
            raise InputError(
                f"The commit of node {node.id} is gone from {repository.top}. `branchwise show"
                f" --node {node.id}` still has its diff."
            )
        if not await repository.paths_changed(base, commit):
            raise InputError(
                f"Node {node.id} has the files that the run started from. Choose another."
            )
        fork = await repository.common_base("HEAD", base) if run.identity.get("from") else None
        # The uncommitted work that an earlier run began with is no part of the change.
        fork = fork and (await snapshot.beneath(repository, base, fork) or fork)
        return cls(repository, fork or base, base, commit)

    async def paths(self) -> set[str]:
        changed = self.repository.paths_changed
        return {*await changed(self.base, self.commit), *await changed(self.fork, self.commit)}

    async def is_in(self, tree: str) -> bool:
        with contextlib.suppress(Conflict):
            return await self.onto(tree, "") == tree
        return False

    async def onto(self, tree: str, what: str) -> str:
        """Return `tree` with the change, and with whatever of the baseline it lacks.

        `what` names the tree in the error about a conflict.
        """
        repository = self.repository
        ours, theirs = await repository.files(tree), await self._files_as_named_in(tree)
        known = {path: ours[path] for path, *file in self._merged if ours.get(path) == File(*file)}
        done = {path: file for path, file in known.items() if path in theirs}
        moves = await renames(repository, self.fork, self.commit)
        left_by_a_kill = dict.fromkeys(old for old in known if moves.get(old) in done)
        tree = await trees.with_files(
            repository, tree, {path: theirs[path] for path in done} | left_by_a_kill
        )
        start = await lacking_since(repository, self.fork, tree, self.base)
        merged = await merge(repository, start, tree, self.commit)
        if merged.conflicts:
            raise Conflict(
                f"The change conflicts with {what}, in {some(merged.conflicts)}. Set that work"
                f" aside, or resolve it yourself: git diff {start[:12]} {self.commit[:12]}"
            )
        for path, (old, new) in (await repository.changes(tree, merged.tree)).items():
            if new and path in theirs and new != theirs[path]:
                self._merged.append([path, *new])
            elif old and path in moves:
                self._merged.append([path, *old])
        return await trees.with_files(repository, merged.tree, done)

    async def with_rewrites(self, tree: str, old: str, new: str) -> str:
        """Return a tree that has the change with what hooks made of it, from `old` to `new`.

        A file in which that conflicts with the user's own work stays as it is.
        """
        if old == new:
            return tree
        merged = (await merge(self.repository, old, tree, new)).tree
        changes = await self.repository.changes(tree, merged)
        self._merged += [[path, *file] for path, (_, file) in changes.items() if file]
        return merged

    async def _files_as_named_in(self, tree: str) -> dict[str, File]:
        """List the node's files, under the names that the user has given them since."""
        sides = await aligned(self.repository, self.fork, tree, self.commit)
        return await self.repository.files(sides.theirs)

    def save_record(self) -> None:
        if self._merged:
            files.write(self._record, json.dumps({self.commit: self._merged}))
