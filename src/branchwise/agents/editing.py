"""Implement the built-in agent's tools that change files. Each does all of its work, or none."""

import os
import posixpath
from dataclasses import replace

from branchwise import edits
from branchwise.agents.open_files import OpenFiles
from branchwise.edits import Rejected
from branchwise.engine.text import some
from branchwise.repo import runners
from branchwise.repo.paths import folders_above, within


class Editor:
    def __init__(self, files: OpenFiles) -> None:
        self._files, self._policy = files, files.policy
        self._worktree, self._root = files.worktree, files.root

    async def edit(self, path: str, old: str, new: str) -> str:
        path = self._files.resolve(path)
        done = edits.substitute(self._root, path, old, new, self._objection)
        return await self._save(done, [path])

    async def write(self, path: str, text: str) -> str:
        path = self._files.resolve(path)
        return await self._save(edits.write(self._root, path, text, self._objection), [path])

    async def patch(self, diff: str) -> str:
        known = await self._files.committed()
        diffs = list(map(self._resolved, edits.parse_diff(diff.split("\n"), known, None)))
        try:
            done = edits.apply(self._root, diffs, self._objection)
        except Rejected as why:
            raise Rejected(f"No file was changed. {why}") from None
        return await self._save("\n".join(done), [each.path for each in diffs])

    async def delete(self, path: str) -> str:
        path = self._movable(path)
        edits.delete(self._root, path, self._objection_to_moving)
        return await self._save(f"Deleted {path}.", [])

    async def rename(self, path: str, to: str) -> str:
        source = self._movable(path)
        if to.endswith("/") and not (self._root / source).is_dir():
            to += posixpath.basename(source)
        target = self._files.resolve(to, beside=path, follows_link=False)
        edits.rename(self._root, source, target, self._objection_to_moving)
        return await self._save(f"Renamed {source} to {target}.", [target])

    def _resolved(self, diff: edits.FileDiff) -> edits.FileDiff:
        """Resolve a diff's paths as the other tools do theirs."""
        resolve, name = self._files.resolve, diff.source or diff.path
        is_in_place = diff.source == diff.path and not diff.is_deletion
        path = resolve(diff.path, beside=name, follows_link=is_in_place)
        source = diff.source and resolve(name, follows_link=is_in_place)
        return replace(diff, path=path, source=source)

    def _movable(self, name: str) -> str:
        """Resolve what is to be deleted or renamed. A link means itself, and not its target."""
        path = self._files.resolve(name, follows_link=False)
        if path == "." or self._policy.folder.startswith(f"{path}/"):
            raise Rejected(f"{path} holds the folder in which commands run.")
        if any(within(each, path) for each in (*self._policy.hidden, *self._worktree.shared)):
            raise Rejected(f"{path} holds files that must stay.")
        return path

    def _objection(self, path: str) -> str | None:
        """Say why a file may not be created, changed or removed."""
        if self._is_shared(path):
            return f"{path} is not in git, and is the user's"
        for folder in folders_above(path):
            if os.path.lexists(self._root / folder / ".git"):
                return f"{folder} is a repository of its own"
        return self._policy.objection(path)

    def _objection_to_moving(self, path: str) -> str | None:
        """Let a folder take along the caches that commands have left in it."""
        is_cache = runners.is_cache(path) and path not in self._policy.existing
        return None if is_cache and not self._is_shared(path) else self._objection(path)

    def _is_shared(self, path: str) -> bool:
        return any(within(path, shared) for shared in self._worktree.shared)

    async def _save(self, done: str, written: list[str]) -> str:
        """Save a change, and add to the `done` message which `written` paths git does not keep."""
        if objections := await self._files.save(all_or_nothing=True):
            raise Rejected(f"It was undone: {objections[0]}.")
        kept = await self._files.committed()
        present = (path for path in written if os.path.lexists(self._root / path))
        lost = [path for path in present if not any(within(file, path) for file in kept)]
        return (
            f"{done}\nBut {some(lost)} is ignored or generated, and is not kept." if lost else done
        )
