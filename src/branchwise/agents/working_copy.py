"""Commit the built-in agent's files after each tool call, so that a resume can restore them."""

from pathlib import Path

from branchwise.engine.scope import Scope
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

    async def changed_paths(self) -> list[str]:
        """List the files that tools have changed, without opening the worktree."""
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

    async def save(self) -> list[str]:
        """Undo forbidden changes, commit the rest, and return why each was forbidden."""
        worktree, head = await self.open(), self.workspace.head
        paths = await worktree.changes(self.before, self.policy.is_artifact)
        leaks, rule = await Leaks.among(self.workspace, paths), self.policy.objection
        objections = {p: worktree.objection(p, rule) or leaks.objection(p) for p in paths}
        forbidden = [path for path in paths if objections[path]]
        await worktree.restore(forbidden, self.saved)
        built = [path for path in paths if self._is_built(worktree.path, path)]
        self.before |= {path: worktree.stamp(path) for path in built}
        kept = [path for path in paths if path not in built and not worktree.objection(path, rule)]
        tree, repository = await worktree.staged(head, kept), self.workspace.repository
        self.saved = await repository.commit(tree, [head], "Work in progress") if tree else head
        self._checked_out = self.saved
        if self.is_changed and self._scope.step:
            await self.workspace.environment.worktrees.hold(self._scope.step.number, self.saved)
        return list(filter(None, objections.values()))

    def _is_built(self, root: Path, path: str) -> bool:
        """Check whether a path is a new binary file, such as a compiler writes."""
        if (
            path in self.policy.existing
            or (root / path).is_symlink()
            or not (root / path).is_file()
        ):
            return False
        with (root / path).open("rb") as file:
            return b"\0" in file.read(8000)
