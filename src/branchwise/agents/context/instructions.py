"""Find what a project tells coding agents: in each folder its AGENTS.md, or else its CLAUDE.md.

They are read from the starting commit, so that no attempt can rewrite its own instructions. One
that git does not track is read from the user's checkout, unless the run is sealed.
"""

import codecs
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from branchwise.engine.masking import without_secrets
from branchwise.models.fences import fenced
from branchwise.repo import credentials, git
from branchwise.repo.git.repository import SUBMODULE, SYMLINK, File, Repository
from branchwise.repo.paths import folders_above
from branchwise.repo.policy import EditPolicy

_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")  # in order of preference
# Fences and code spans match too, so that an `@` inside one is passed over.
_IMPORT = re.compile(
    r"(?m)^[ \t]*(?:[-*] |\d+\. )?(`{3,}(?!.*`)|~{3,})(?s:.*?)(?:^[ \t]*\1[`~]*[ \t]*$|\Z)"
    r"|(`+).+?\2|^[ \t]*@(?P<alone>\S*\w)[ \t]*$|(?<![^\s(*])@(?P<inline>[^\s`]*\w)"
)
_MAX_DEPTH, _MAX_FILE_BYTES = 5, 1_000_000


class InstructionFile(NamedTuple):
    path: str
    folder: str  # the one that it governs: "" or "sub/folder/"
    text: str

    @property
    def title(self) -> str:
        scope = f" in {self.folder}, where it overrides outer ones" if self.folder else ""
        return f"Follow {self.path}{scope}:"


@dataclass(frozen=True)
class Instructions:
    by_folder: Mapping[str, InstructionFile]

    @classmethod
    async def load(
        cls, repository: Repository, policy: EditPolicy, commit: str, is_sealed: bool = False
    ) -> "Instructions":
        files = await repository.files(commit)
        others = await git.entries(repository.top, "ls-files", "-z", "--others", "--directory")
        # git lists a folder in place of its files if it tracks none of them.
        others += [f"{path}CLAUDE.md" for path in others if f"/{path}".endswith("/.claude/")]
        roles = {path: role for path in (*files, *others) if (role := _role(path, policy.folder))}
        untracked = {p for p in roles if p not in files and os.path.lexists(repository.top / p)}
        reader = _Reader(repository, policy, files, () if is_sealed else untracked)
        found: dict[str, InstructionFile] = {}
        for (folder, _), path in sorted((role, path) for path, role in roles.items()):
            if folder not in found and (text := (await reader.text(path, set())).strip()):
                found[folder] = InstructionFile(path, folder, text)
        return cls(found)

    def quoted(self, paths: Iterable[str], budget: int, seen: str = "") -> str:
        """Quote the files that govern these paths, outer ones first, in about `budget` characters.

        Leave out those that are quoted in `seen`, which is what the model has been told so far.
        """
        folders = sorted({folder for path in paths for folder in ("", *folders_above(path))})
        files = [
            file
            for file in filter(None, map(self.by_folder.get, folders))
            if f"{file.title}\n```" not in seen and not self._repeats_outer(file)
        ]
        texts = {}
        # Short files go first, so that long ones get what those leave of their equal shares.
        for number, file in enumerate(sorted(files, key=lambda file: len(file.text))):
            texts[file] = _cut(file.text, budget // (len(files) - number))
            budget -= len(texts[file])
        return "\n\n".join(f"{file.title}\n{fenced(texts[file])}" for file in files)

    def _repeats_outer(self, file: InstructionFile) -> bool:
        """Check whether a file says just what the next one above it does, as a link to it would."""
        above = ["", *folders_above(file.folder)][:-1]
        outer = next(filter(None, map(self.by_folder.get, reversed(above))), None)
        return outer is not None and outer.text == file.text


@dataclass(frozen=True)
class _Reader:
    """Read instructions through links and imports, but only from files that a model may see."""

    repository: Repository
    policy: EditPolicy
    files: Mapping[str, File]
    untracked: Collection[str]

    async def text(self, path: str, seen: set[str], depth: int = 0) -> str:
        """Return a file's text with its imports, or nothing if it is `seen` or cannot be read.

        An import on a line of its own is replaced. One within a line is added at the end.
        """
        if path in seen or depth > _MAX_DEPTH or self.policy.is_hidden(path):
            return ""
        seen.add(path)
        text, is_link = await self._stored(path)

        async def beside(name: str) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            return await self.text(target.removeprefix(f"{self.repository.top}/"), seen, depth + 1)

        if is_link:
            return await beside(text)
        parts, below, position = [], [], 0
        for found in _IMPORT.finditer(text):
            name = found["alone"] or found["inline"]
            if not name or not (imported := (await beside(name)).strip()):
                continue
            if found["alone"]:
                parts += [text[position : found.start()], imported]
                position = found.end()
            else:
                below.append(f"\n\n@{name} says:\n{imported}")
        return "".join([*parts, text[position:]]).rstrip() + "".join(below)

    async def _stored(self, path: str) -> tuple[str, bool]:
        """Return a file's own text or a link's target, and whether it is a link."""
        if (file := self.files.get(path)) and file.mode != SUBMODULE:
            return _decoded(await self.repository.content(file)), file.mode == SYMLINK
        if path not in self.untracked:
            return "", False
        place = self.repository.top / path
        try:
            if place.is_symlink():
                return str(place.readlink()), True
            is_private = credentials.holds_any(place)
            return "" if is_private else without_secrets(_decoded(place.read_bytes())), False
        except OSError:
            return "", False


def is_instructions(path: str) -> bool:
    return _role(path) is not None


def _role(path: str, working_folder: str = "") -> tuple[str, int] | None:
    """Return the folder that a file of instructions governs, and its rank there.

    Letter case is free only at the root and in the working folder: `docs/agents.md` is a page.
    """
    for rank, name in reversed(list(enumerate(_NAMES))):
        if f"/{path.lower()}".endswith(f"/{name.lower()}"):
            folder = path[: -len(name)]
            return (folder, rank) if path.endswith(name) or folder in ("", working_folder) else None
    return None


def _decoded(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content[:_MAX_FILE_BYTES].decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return "" if "\0" in text else re.sub(r"\r\n?", "\n", text)


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = text[: max(0, limit)]
    whole_lines = kept.rpartition("\n")[0]
    kept = whole_lines if len(whole_lines) > limit // 2 else kept
    shown, lines = (part.count("\n") + 1 for part in (kept, text))
    return f"{kept}\n[Cut at line {shown} of {lines}.]"
