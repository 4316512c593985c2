"""Work on an agent's files, on the machine that has them. `WorkingCopy` gets there."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from branchwise import edits
from branchwise.edits import Rejected
from branchwise.engine.text import one_line
from branchwise.env.leaks import Leaks
from branchwise.env.workspace import Workspace
from branchwise.repo.git.repository import File
from branchwise.repo.git.worktree import DirtyFiles, Worktree
from branchwise.repo.policy import EditPolicy


@dataclass
class FileState:
    """What is needed to go on with an agent's files, or to make them again in a new worktree."""

    saved: str  # the commit that holds the files as the last tool left them
    unsaved: Sequence[edits.Change] = ()  # the edits in its last reply, which come on top of that
    # The rest describes the worktree that the workspace had under the name `opening`.
    opening: str = ""
    checked_out: str = ""  # the commit whose files are there
    before: DirtyFiles = field(
        default_factory=dict
    )  # files that were dirty before the agent worked


@dataclass(frozen=True)
class OpenFiles:
    workspace: Workspace
    worktree: Worktree
    policy: EditPolicy
    state: FileState

    @classmethod
    async def of(cls, workspace: Workspace, policy: EditPolicy, state: FileState) -> "OpenFiles":
        """Open the worktree, and restore what was only replayed, or done on a lost worker."""
        worktree = await workspace.open()
        if is_new := state.opening != workspace.opening:
            state.checked_out, state.before = workspace.head, await workspace.dirty_files()
            state.opening = workspace.opening
            await workspace.root()
        if state.checked_out != state.saved:
            paths = await workspace.repository.paths_changed(state.checked_out, state.saved)
            await worktree.restore(paths, state.saved)
            state.checked_out = state.saved
        if is_new and state.unsaved:
            edits.apply(worktree.path, state.unsaved, policy.objection)
        return cls(workspace, worktree, policy, state)

    @property
    def root(self) -> Path:
        return self.worktree.path

    async def committed(self) -> dict[str, File]:
        """List the files as the last tool left them."""
        return await self.workspace.repository.files(self.state.saved)

    def resolve(self, name: str, beside: str = "", follows_link: bool = True) -> str:
        """Resolve a tool's path, and refuse a forbidden one.

        It starts at the root, unless only the working folder has it, or has the path `beside`.
        """
        for each in (name, beside):
            if not each.isprintable() or len(each) > 1000:
                raise Rejected(f"{one_line(each)} cannot be a path.")
        root = self.root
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
        workspace, worktree, state = self.workspace, self.worktree, self.state
        head, repository = workspace.head, workspace.repository
        paths = await worktree.changes(state.before, self.policy.is_artifact)
        leaks, rule = await Leaks.among(workspace, paths), self.policy.objection
        found = {p: worktree.objection(p, rule) or leaks.objection(p) for p in paths}
        objections = {path: why for path, why in found.items() if why}
        if objections and all_or_nothing:
            saved = await repository.paths_changed(head, state.saved)
            await worktree.restore(sorted({*paths, *saved}), state.saved)
            return list(objections.values())
        await worktree.restore(list(objections), state.saved)
        built = await self._built(paths)
        state.before |= {path: worktree.stamp(path) for path in built}
        kept = [path for path in paths if path not in built and not worktree.objection(path, rule)]
        if not (tree := await worktree.staged(head, kept)):
            state.saved = head
        elif tree != await repository.tree_of(state.saved):
            state.saved = await workspace.commit(tree, "Work in progress", moves_head=False)
        state.checked_out = state.saved
        return list(objections.values())

    async def _built(self, paths: list[str]) -> list[str]:
        """Find the new binary files, such as a compiler writes. One that was moved is not new."""
        files = await self.workspace.repository.files(self.workspace.head)
        new = [path for path in paths if path not in files and _is_binary(self.root / path)]
        if not new or not (replaced := {files[path].blob for path in paths if path in files}):
            return new
        blobs = await self.worktree.blobs(new)
        return [path for path in new if blobs.get(path) not in replaced]

    async def undo(self) -> None:
        """Undo every change since the workspace's commit."""
        changed = await self.worktree.changes(self.state.before, self.policy.is_artifact)
        await self.worktree.restore(changed, self.workspace.head)

    async def move(self, commit: str, paths: list[str]) -> None:
        """Go on from another commit, and make these paths what they are in it."""
        await self.workspace.move(commit, paths)
        self.state.checked_out = commit


def _is_binary(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return b"\0" in opened.read(8000)
