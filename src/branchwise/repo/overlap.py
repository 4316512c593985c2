"""Tell how much of one commit's change another commit has too."""

from difflib import SequenceMatcher
from enum import IntEnum
from typing import NamedTuple

from branchwise.repo.fingerprint import fingerprint, significant_lines
from branchwise.repo.git.repository import File, Repository


class Overlap(IntEnum):
    NONE = 0
    PART = 1  # It has one of the added lines or, if the change adds none, one of the removals.
    WHOLE = 2  # It has every edit, and perhaps more.


class _Hunk(NamedTuple):
    start: int  # The base's lines from `start` up to `end` are replaced by `added`.
    end: int
    added: list[str]


async def overlap(repository: Repository, base: str, change: str, commit: str) -> Overlap:
    """Compare two changes from `base` line by line, ignoring what `fingerprint` ignores."""
    if await fingerprint(repository, base, change) == await fingerprint(repository, base, commit):
        return Overlap.WHOLE
    others = await repository.changes(base, commit)
    additions: list[bool] = []  # For each one, it says whether `commit` has it.
    removals: list[bool] = []
    for path, (old, new) in (await repository.changes(base, change)).items():
        other = others.get(path, (old, old))[1]
        before, ours, theirs = [await _lines(repository, path, file) for file in (old, new, other)]
        their_hunks = _hunks(before, theirs)
        for start, end, added in _hunks(before, ours):
            near = [hunk for hunk in their_hunks if hunk.start <= end and start <= hunk.end]
            additions += _found_in_order(added, [line for hunk in near for line in hunk.added])
            removals += (any(h.start <= n < h.end for h in near) for n in range(start, end))
    if not any(additions or removals):
        return Overlap.NONE
    return Overlap.WHOLE if all(additions + removals) else Overlap.PART


async def _lines(repository: Repository, path: str, file: File | None) -> list[str]:
    """List a file's mode and then its lines. git's name stands for content that is not text."""
    if file is None:
        return []
    lines = await significant_lines(repository, path, file)
    return [file.mode, *([file.blob] if lines is None else lines)]


def _hunks(before: list[str], after: list[str]) -> list[_Hunk]:
    edits = SequenceMatcher(None, before, after).get_opcodes() if before != after else []
    return [_Hunk(a, b, after[c:d]) for kind, a, b, c, d in edits if kind != "equal"]


def _found_in_order(wanted: list[str], lines: list[str]) -> list[bool]:
    """Say for each wanted line whether it is among `lines`, after the last one that was."""
    found, place = [], 0
    for line in wanted:
        try:
            place = lines.index(line, place) + 1
        except ValueError:
            found.append(False)
        else:
            found.append(True)
    return found
