"""Put a model's benchmark into a workspace anew for each command, so that no edit of it lasts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from branchwise.engine.errors import InputError, Outage
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.env.workspace import ExecResult, Workspace, WorkspaceHost
from branchwise.repo.disk import make_folder, remove
from branchwise.repo.git.worktree import Worktree


class WorkspaceWithBenchmark(Workspace):
    """Show agents and the metric the benchmark, and show only the holdout its own files too.

    The user's other commands, such as a check that lints every file, see neither.
    """

    def __init__(self, environment: WorkspaceHost, head: str, fresh: bool = False) -> None:
        super().__init__(environment, head, fresh)
        assert self.shell.benchmark
        self._benchmark = self.shell.benchmark
        self._provided: Worktree | None = None  # the worktree that has its files

    async def open(self) -> Worktree:
        if (worktree := await super().open()) is not self._provided:
            self._provide(worktree, self._benchmark.files)
        return worktree

    async def borrow(self, root: Path) -> None:
        if not root.is_relative_to(self.environment.worktrees.root):
            raise InputError(f"{root} is no workspace of this run, so it lacks the benchmark.")
        await super().borrow(root)

    async def close(self) -> None:
        self._provided = None
        await super().close()

    async def run(
        self,
        name: str,
        variables: Mapping[str, str] | None = None,
        hidden: Sequence[str] = (),
        permissions: Permissions | None = None,
    ) -> ExecResult:
        benchmark, worktree = self._benchmark, await self.open()
        files = dict(benchmark.files) if name in (*benchmark.commands, "profile") else {}
        if name == "holdout":
            files |= benchmark.held_out
        if files:  # A search for what the sandbox denies must not give a model's code more rights.
            permissions = self.shell.permissions if self.shell.confine else UNRESTRICTED
        self._provide(worktree, files)
        try:
            return await super().run(name, variables, hidden, permissions)
        finally:
            self._provide(worktree, benchmark.files)

    def _provide(self, worktree: Worktree, files: Mapping[str, str]) -> None:
        """Make the benchmark's folder hold just these files, which git is told to ignore."""
        root, folder, self._provided = worktree.path, self._benchmark.folder, worktree
        if (root / folder).parent.resolve() != (root / folder).parent:
            return  # A link has taken the place of the project's folder.
        try:
            remove(root / folder)
            for path, text in ({**files, f"{folder}.gitignore": "*\n"} if files else {}).items():
                parent, _, name = path.rpartition("/")
                file = make_folder(root, parent) / name
                file.write_text(text, encoding="utf-8")
                file.chmod(0o755 if text.startswith("#!") else 0o644)
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None
