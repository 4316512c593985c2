"""Find the diffs in a model's reply, in fences or not. One inside other code is no edit."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from branchwise.edits.diff_parsing import begins_diff, continues_diff
from branchwise.edits.paths import path_alone, paths_in_sentence
from branchwise.models import fences
from branchwise.models.fences import Fence

_LABELS = ("diff", "patch", "udiff")


class ReplyDiff(NamedTuple):
    start: int  # the index of its first line in the reply, or of its fence's
    end: int
    lines: list[str]
    path: str | None = None  # which the text above it gives

    @property
    def has_header(self) -> bool:
        return any(begins_diff(self.lines, index) for index in range(len(self.lines)))


def find(lines: list[str], known: Collection[str]) -> Iterator[ReplyDiff]:
    position = 0
    while position < len(lines):
        fence = next(fences.find(lines[position:]), None)
        opening = position + fence.start if fence else len(lines)
        bare = next((i for i in range(position, opening) if begins_diff(lines, i)), None)
        if bare is not None:
            found: ReplyDiff | None = _unfenced(lines, bare)
        else:
            found = _fenced(lines, opening, fence, known) if fence else None
        if found:
            yield found
        position = found.end if found else position + fence.end if fence else len(lines)


def _unfenced(lines: list[str], start: int) -> ReplyDiff:
    """Read up to the first line that no diff has, or to a list that follows an empty line."""
    end = start
    for index, line in enumerate(lines[start:], start):
        if line and (not continues_diff(line) or (end < index and re.match(r"- [^ ]", line))):
            break
        end = index + 1 if line else end
    return ReplyDiff(start, end, lines[start:end])


def _fenced(lines: list[str], start: int, fence: Fence, known: Collection[str]) -> ReplyDiff | None:
    has_header = bool(fence.lines) and begins_diff(fence.lines, 0)
    if fence.language not in _LABELS and not has_header:
        return None
    above = fence.lead or next(filter(str.strip, reversed(lines[:start])), "")
    named = [path for path in paths_in_sentence(above, known) if path in known]
    path = path_alone(above, known) or (named[0] if len(named) == 1 else None)
    if path and path.endswith((".diff", ".patch")):
        return None  # It is that file's text.
    # A diff's own lines are marked, so only a fence at the opening's margin closes it.
    margin = "" if fence.lead else lines[start][: -len(lines[start].lstrip())]
    closing = re.compile(rf"{margin}(`{{3,}}|~{{3,}})\s*")
    end = next((i for i in range(start + 1, len(lines)) if closing.fullmatch(lines[i])), len(lines))
    body = [line.removeprefix(margin) for line in lines[start + 1 : end]]
    return ReplyDiff(start, min(end + 1, len(lines)), body, path)
