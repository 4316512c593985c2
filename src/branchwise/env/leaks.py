"""Find what an agent must not write into a file: a mask, or the secret that a mask stands for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from branchwise.engine.masking import MASK, is_distinctive, secrets
from branchwise.env.workspace import Workspace

_MAX_READ = 64_000_000  # bytes at the start of a file


class Leaks:
    def __init__(self) -> None:
        self.masks: list[str] = []  # paths
        self.secrets: list[str] = []

    @classmethod
    async def among(cls, workspace: Workspace, paths: Iterable[str]) -> "Leaks":
        """Search changed files in the workspace. What the project held already is not a leak."""
        return await cls.in_contents(workspace, _contents((await workspace.open()).path, paths))

    @classmethod
    async def in_contents(cls, workspace: Workspace, files: Iterable[tuple[str, bytes]]) -> "Leaks":
        """Search these paths' new contents."""
        found, repository, mask = cls(), workspace.repository, MASK.encode()
        keys = secrets([*workspace.shell.key_values(), *workspace.secrets])
        for path, content in files:
            if mask in content:
                old = (await repository.files(workspace.head)).get(path)
                if not old or content.count(mask) > (await repository.content(old)).count(mask):
                    found.masks.append(path)
            written = (key for key in keys if is_distinctive(key) and os.fsencode(key) in content)
            if not all([await repository.lines_with([key], workspace.head) for key in written]):
                found.secrets.append(path)
        return found

    def objection(self, path: str) -> str | None:
        if path in self.secrets:
            return f"{path} would hold the value of a secret variable"
        if path in self.masks:
            return (
                f"{path} would hold {MASK}, which only stands for text that was hidden. Read the"
                " file for its exact text"
            )
        return None


def _contents(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        if not (file := root / path).is_symlink() and file.is_file():
            with file.open("rb") as opened:
                yield path, opened.read(_MAX_READ)
