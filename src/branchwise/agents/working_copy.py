"""Reach an agent's files, here or on a cluster's worker, and know the commit that holds them.

Each tool call of the built-in agent ends with a commit. So a resume, or another worker in place of
a lost one, can restore its files.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from branchwise.agents.open_files import FileState, OpenFiles
from branchwise.engine.scope import Scope
from branchwise.env.base import keeps_killing
from branchwise.env.workspace import Workspace
from branchwise.repo.git.worktree import DirtyFiles
from branchwise.repo.policy import EditPolicy

T = TypeVar("T")
Action = Callable[[OpenFiles], Awaitable[T]]  # It is picklable, and so is its result.


@dataclass(frozen=True)
class _OnFiles(Generic[T]):
    """The task of one action."""

    action: Action[T]
    policy: EditPolicy  # without the list of the starting files, which is long
    state: FileState
    commits: Sequence[str]
    if_fatal: Callable[[str], T]

    async def __call__(self, workspace: Workspace) -> tuple[T, FileState]:
        policy = self.policy.with_existing(await workspace.repository.files(workspace.shell.base))
        return await self.action(await OpenFiles.of(workspace, policy, self.state)), self.state

    def failed(self, cause: str) -> tuple[T, FileState]:
        return self.if_fatal(cause), self.state


class WorkingCopy:
    def __init__(self, scope: Scope, workspace: Workspace, policy: EditPolicy) -> None:
        self.workspace, self.policy, self._scope = workspace, policy, scope
        self._state = FileState(workspace.head)
        self.is_here = workspace.environment.is_local or workspace.shell.is_opened_directly

    @classmethod
    def of_outside_agent(
        cls, scope: Scope, workspace: Workspace, policy: EditPolicy, before: DirtyFiles
    ) -> "WorkingCopy":
        """Take the files of an agent that works on this machine, and that saves nothing."""
        working_copy, head = cls(scope, workspace, policy), workspace.head
        working_copy._state = FileState(head, (), workspace.opening, head, before)
        working_copy.is_here = True
        return working_copy

    @property
    def saved(self) -> str:
        """The commit that holds the files as the last tool left them."""
        return self._state.saved

    @saved.setter
    def saved(self, commit: str) -> None:
        self._state.saved = commit

    @property
    def is_changed(self) -> bool:
        return self.saved != self.workspace.head

    async def tree(self) -> str:
        """Return git's name for the files as the last tool left them."""
        return await self.workspace.repository.tree_of(self.saved)

    async def changed_paths(self) -> list[str]:
        """List the files that tools have changed, without opening the worktree."""
        return await self.workspace.repository.paths_changed(self.workspace.head, self.saved)

    async def do(
        self,
        action: Action[T],
        commits: Sequence[str] = (),
        if_fatal: Callable[[str], T] = keeps_killing,
    ) -> T:
        """Carry out an action where the files are. Raise `Rejected` if it saves one of our secrets.

        Args:
            commits: Those that it needs, besides the workspace's and the saved one.
            if_fatal: Gives the result if the action keeps killing the workers that run it.
        """
        workspace, environment, earlier = self.workspace, self.workspace.environment, self.saved
        if self.is_here:
            result = await action(await OpenFiles.of(workspace, self.policy, self._state))
        else:
            policy, needed = self.policy.with_existing(()), [earlier, *commits]
            task = _OnFiles(action, policy, self._state, needed, if_fatal)
            result, state = await environment.run(task, workspace)
            state.saved = await environment.imported(state.saved)
            self._state = state
        if self.is_changed and self.saved != earlier and self._scope.step:
            await environment.worktrees.hold(self._scope.step.number, self.saved)
        return result

    async def move(self, commit: str, paths: Sequence[str]) -> None:
        """Go on from another commit, and make these paths and the saved ones as they are in it."""
        if self.is_changed:
            paths = [*paths, *await self.workspace.repository.paths_changed(self.saved, commit)]
        await self.do(partial(OpenFiles.move, commit=commit, paths=sorted({*paths})), [commit])
        self.workspace.head = commit
