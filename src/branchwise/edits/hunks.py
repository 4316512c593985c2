"""Apply the hunks of a diff. Their lines say where they go, and their numbers only settle a tie."""

from collections.abc import Sequence
from dataclasses import replace

from branchwise.edits import languages, matching, search_replace
from branchwise.edits.document import Document
from branchwise.edits.edit import FileDiff, Hunk, Rejected
from branchwise.edits.indentation import block_end
from branchwise.edits.languages import Language
from branchwise.edits.placeholders import refuse_certain_placeholders
from branchwise.models import fences


def apply_hunks(document: Document, diff: FileDiff) -> bool:
    """Apply a file's hunks in order, and say whether each was applied just as it was written."""
    is_exact, after, shift = True, 0, 0  # where the last hunk ended, and how far lines have moved
    for number, hunk in enumerate(map(_without_returns, diff.hunks), 1):
        size, expected = len(document.lines), None if hunk.index is None else hunk.index + shift
        try:
            if (start := _place(document.lines, hunk, expected, after)) is not None:
                _apply_at(document, hunk, start)
            else:
                start, is_exact = _apply_loosely(document, hunk, languages.of(diff.path)), False
        except Rejected as why:
            raise Rejected(f"Hunk {number} of {diff.path} failed. {why}") from None
        growth, after = len(document.lines) - size, start + len(hunk.new)
        shift += growth + (start - expected if expected is not None else 0)
        if hunk.has_final_newline is not None and after >= len(document.lines):
            document.has_final_newline = hunk.has_final_newline
    return is_exact


def require_whole_file(document: Document, diff: FileDiff) -> None:
    """Refuse a deletion whose hunks, if it has any, do more or less than remove the file's text."""
    lines = [line for hunk in diff.hunks for line in _without_returns(hunk).lines]
    removed = " ".join(line[1:] for line in lines if line.startswith("-")).removeprefix("\ufeff")
    adds = any(line.startswith("+") for line in lines)
    if lines and (adds or removed.split() != document.text.split()):
        raise Rejected(
            f"The diff deletes {diff.path}, but its lines are not that file's text. To delete it "
            "whatever it holds, give no lines. Begin another file with `--- a/PATH`."
        )


def _without_returns(hunk: Hunk) -> Hunk:
    """Split a hunk's lines as those of a document are."""
    parts = ((line[0], fences.split(line[1:].removesuffix("\r"))) for line in hunk.lines)
    return replace(hunk, lines=[mark + text for mark, texts in parts for text in texts])


def _place(lines: list[str], hunk: Hunk, expected: int | None, after: int) -> int | None:
    """Return the index at which a hunk's old lines are, or None if they are nowhere."""
    size, heading = len(hunk.old), _heading(lines, hunk.headings)
    if not size:
        if not lines or hunk.is_at_end:
            return len(lines)
        if expected is not None:
            if heading is not None and expected < heading:
                raise Rejected("Its number lies above its heading. Add unchanged lines around it.")
            return min(max(0, expected), len(lines))
        if heading is None:
            raise Rejected("It has no place. Add a few unchanged lines around it.")
        return heading + 1
    if not (starts := _matches(lines, hunk)):
        return None
    if hunk.is_at_end and len(lines) - size in starts:
        return len(lines) - size
    if expected in starts and (heading is None or expected + size > heading):
        return expected
    later = [start for start in starts if start >= after] or starts
    if heading is not None and (below := [start for start in later if start + size > heading]):
        end = block_end(lines, heading)
        inside = [start for start in below if start < end] or below
        matching.require_unique(inside)
        if expected is None or all(abs(inside[0] - expected) <= abs(s - expected) for s in later):
            return inside[0]
    matching.require_unique(later)
    return later[0]


def _matches(lines: list[str], hunk: Hunk) -> list[int]:
    """Find a hunk's old lines. Failing that, allow for lost spaces at the margin or at the end."""
    old = [line.removeprefix("\ufeff") for line in hunk.old]
    starts = [
        i for i, line in enumerate(lines) if line == old[0] and lines[i : i + len(old)] == old
    ]
    marked = [line.rstrip() for line in hunk.lines if not line.startswith("+")]
    spellings = [(line[1:], line) if line.startswith(" ") else (line[1:],) for line in marked]
    return starts or [
        start
        for start in range(len(lines) - len(old) + 1)
        if all(lines[i].rstrip() in allowed for i, allowed in enumerate(spellings, start))
    ]


def _heading(lines: list[str], headings: Sequence[str]) -> int | None:
    """Find the line that the text after `@@` names. Each of several lies below the one before."""
    index = None
    for heading in headings:
        below = range(0 if index is None else index + 1, len(lines))
        named = [i for i in below if lines[i].strip().startswith(heading)]
        named = [i for i in named if lines[i].strip() == heading] or named
        if not named or (index is None and len(named) > 1):
            return None
        index = named[0]
    return index


def _apply_at(document: Document, hunk: Hunk, start: int) -> None:
    refuse_certain_placeholders(hunk.old, hunk.new)
    old, new = iter(document.lines[start:]), list[str]()
    for line in hunk.lines:
        text = line[1:] if line.startswith("+") else next(old)
        if not line.startswith("-"):
            new.append(text)
    document.splice(start, start + len(hunk.old), new)


def _apply_loosely(document: Document, hunk: Hunk, language: Language) -> int:
    """Apply a hunk whose spacing or comments differ, as a block would be. Return its place."""
    if not (pairs := matching.find(document.lines, hunk.old, language)):
        raise matching.no_match(document.lines, hunk.old)
    search_replace.replace_lines(document, pairs, hunk.old, hunk.new, language)
    return min(pairs.values())
