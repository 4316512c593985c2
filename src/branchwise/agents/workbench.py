"""The worktree during a conversation. Each change is saved, so that a resume can put it back."""

from pathlib import Path

from branchwise.engine.scope import Scope
from branchwise.env.leaks import Leaks
from branchwise.env.workspace import Workspace
from branchwise.repo.git.worktrees import DirtyFiles, Worktree
from branchwise.repo.policy import EditPolicy


class Workbench:
    def __init__(self, scope: Scope, workspace: Workspace, policy: EditPolicy) -> None:
        self.workspace, self.policy, self._scope = workspace, policy, scope
        self.saved = workspace.head  # the commit that holds the files as the last tool left them
        self.before: DirtyFiles = {}  # what is in the worktree, and is no work of the agent's
        self._present: str | None = None  # the commit whose files are there, once it is open

    @property
    def is_changed(self) -> bool:
        return self.saved != self.workspace.head

    async def open(self) -> Worktree:
        """Tools that were only replayed have changed nothing yet, so that is caught up on here."""
        workspace, worktree = self.workspace, await self.workspace.open()
        if self._present is None:
            self._present, self.before = workspace.head, await workspace.dirty_files()
            await workspace.root()
        if self._present != self.saved:
            paths = await workspace.repository.paths_changed(self._present, self.saved)
            await worktree.restore(paths, self.saved)
            self._present = self.saved
        return worktree

    async def save(self) -> list[str]:
        """Undoes what the rules forbid, and returns their objections."""
        worktree, head = await self.open(), self.workspace.head
        paths = await worktree.changes(head, self.before, self.policy.is_artifact)
        leaks, rule = await Leaks.among(self.workspace, paths), self.policy.objection
        objections = {p: worktree.objection(p, rule) or leaks.objection(p) for p in paths}
        forbidden = [path for path in paths if objections[path]]
        await worktree.restore(forbidden, self.saved)
        built = [path for path in paths if self._is_built(worktree.path, path)]
        self.before |= {path: worktree.stamp(path) for path in built}
        kept = [path for path in paths if path not in built and not worktree.objection(path, rule)]
        tree, repository = await worktree.staged(head, kept), self.workspace.repository
        self.saved = await repository.commit(tree, [head], "Work in progress") if tree else head
        self._present = self.saved
        if self.is_changed and self._scope.step:
            await self.workspace.environment.worktrees.hold(self._scope.step.number, self.saved)
        return list(filter(None, objections.values()))

    def _is_built(self, root: Path, path: str) -> bool:
        """Whether it is a new binary file, such as a compiler leaves."""
        if (
            path in self.policy.existing
            or (root / path).is_symlink()
            or not (root / path).is_file()
        ):
            return False
        with (root / path).open("rb") as file:
            return b"\0" in file.read(8000)
