"""Commit the built-in agent's files after each tool call, so that a resume can restore them."""

import os
from pathlib import Path

from branchwise.edits import Rejected
from branchwise.engine.scope import Scope
from branchwise.engine.text import one_line
from branchwise.env.leaks import Leaks
from branchwise.env.workspace import Workspace
from branchwise.repo.git.worktree import DirtyFiles, Worktree
from branchwise.repo.policy import EditPolicy


class WorkingCopy:
    def __init__(self, scope: Scope, workspace: Workspace, policy: EditPolicy) -> None:
        self.workspace, self.policy, self._scope = workspace, policy, scope
        self.saved = workspace.head  # the commit that holds the files as the last tool left them
        self.before: DirtyFiles = {}  # files that were dirty before the agent worked
        self._checked_out: str | None = None  # the commit whose files are there, once it is open

    @property
    def is_changed(self) -> bool:
        return self.saved != self.workspace.head

    def start_again(self) -> None:
        """Take the workspace's commit as unchanged, after its files have been moved to that."""
        self.saved = self._checked_out = self.workspace.head

    async def tree(self) -> str:
        """Return git's name for the files as the last tool left them."""
        return await self.workspace.repository.tree_of(self.saved)

    async def changed_paths(self) -> list[str]:
        """List the files that tools have changed, without opening the worktree."""
        if not self.is_changed:
            return []
        return await self.workspace.repository.paths_changed(self.workspace.head, self.saved)

    async def open(self) -> Worktree:
        """Open the worktree, and restore the changes of tool calls that were only replayed."""
        workspace, worktree = self.workspace, await self.workspace.open()
        if self._checked_out is None:
            self._checked_out, self.before = workspace.head, await workspace.dirty_files()
            await workspace.root()
        if self._checked_out != self.saved:
            paths = await workspace.repository.paths_changed(self._checked_out, self.saved)
            await worktree.restore(paths, self.saved)
            self._checked_out = self.saved
        return worktree

    def resolve(self, root: Path, name: str, beside: str = "", follows_link: bool = True) -> str:
        """Resolve a tool's path, and refuse a forbidden one.

        It starts at the root, unless only the working folder has it, or has the path `beside`.
        """
        for each in (name, beside):
            if not each.isprintable() or len(each) > 1000:
                raise Rejected(f"{one_line(each)} cannot be a path.")
        starts = (root, root / self.policy.folder)
        place = next((s for s in starts if os.path.lexists(s / (beside or name))), root) / name
        is_link_itself = not follows_link and os.path.islink(place)
        real = Path(os.path.realpath(place.parent if is_link_itself else place))
        real = real / place.name if is_link_itself else real
        if not real.is_relative_to(root) or ".git" in real.relative_to(root).parts:
            raise Rejected(f"{one_line(name)} is outside the project.")
        if self.policy.is_hidden(path := str(real.relative_to(root))):
            raise Rejected(f"{one_line(name)} cannot be opened.")
        return path

    async def save(self, all_or_nothing: bool = False) -> list[str]:
        """Undo forbidden changes, commit the rest, and return why each was forbidden.

        With `all_or_nothing`, one forbidden change undoes all since the last save.
        """
        worktree, head = await self.open(), self.workspace.head
        paths = await worktree.changes(self.before, self.policy.is_artifact)
        leaks, rule = await Leaks.among(self.workspace, paths), self.policy.objection
        found = {p: worktree.objection(p, rule) or leaks.objection(p) for p in paths}
        objections = {path: why for path, why in found.items() if why}
        if objections and all_or_nothing:
            await worktree.restore(sorted({*paths, *await self.changed_paths()}), self.saved)
            return list(objections.values())
        await worktree.restore(list(objections), self.saved)
        built = await self._built(worktree, paths)
        self.before |= {path: worktree.stamp(path) for path in built}
        kept = [path for path in paths if path not in built and not worktree.objection(path, rule)]
        tree, repository = await worktree.staged(head, kept), self.workspace.repository
        self.saved = await repository.commit(tree, [head], "Work in progress") if tree else head
        self._checked_out = self.saved
        if self.is_changed and self._scope.step:
            await self.workspace.environment.worktrees.hold(self._scope.step.number, self.saved)
        return list(objections.values())

    async def _built(self, worktree: Worktree, paths: list[str]) -> list[str]:
        """Find the new binary files, such as a compiler writes. One that was moved is not new."""
        files = await self.workspace.repository.files(self.workspace.head)
        new = [path for path in paths if path not in files and _is_binary(worktree.path / path)]
        if not new or not (replaced := {files[path].blob for path in paths if path in files}):
            return new
        blobs = await worktree.blobs(new)
        return [path for path in new if blobs.get(path) not in replaced]


def _is_binary(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return b"\0" in opened.read(8000)
