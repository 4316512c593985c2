"""Shorten a command's output, keeping the parts that explain a failure."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from branchwise.engine.text import clip, plural, without_escapes

MAX_FAILURES = 3  # failed tests that are shown in full
_MAX_OUTPUT, _MAX_DETAIL, _MAX_LINE = 3500, 1800, 300
_BEFORE, _AFTER = 4, 14  # lines kept around an error
_MAX_CANDIDATES = 300  # of the error lines that share a word
_FIRST_ERRORS, _MAX_RARE = 20, 12  # lines. The rare ones come after that many errors.
_MAX_COMPARED = 10_000_000  # characters of output in which rare lines are looked for
_MARK_SIZE = 36  # characters, for the note on one gap
# These are searched for in lower case. The second are less sure signs than the first.
_ERROR = re.compile(
    r"error|err!|fail|fatal|panic|exception|traceback|not ok|assertion|critical|segmentation fault"
    r"|core dumped|abort|undefined (?:reference|symbol)|sanitizer|\*\*\* |\ne {2,}|[✖✗✘✕❌●]"
    r"|(cannot|can't|could ?n[o']t|unable to|not found|no such|denied|refused|invalid|expected"
    r"|missing|killed|timed out|timeout after|out of memory|illegal instruction|deadlock|conflict"
    r"|warning|:(?<=[a-z#]:)\d+(?::\d+)?: (?!warning|note|\s))"  # The last follows a file's name.
)
# A passing test is no error, even if its name has such a word. Nor is a path, a flag or a zero.
_PASSED = re.compile(
    r"^\s*(ok |✔|✓|# Subtest|(--- )?PASS(ED)?\b|Passed(!| .*s\]\s*$))|\.\.\. ?ok\s*$"
    r"|\.\.\. *Passed\b|\sPASSED\s*([][(]|$)|\] PASSED\b"
)
_NO_ERROR = re.compile(
    r"\b(0|no) (fail|error)\w*|\b(fail|error)\w*[:=] *0(?!\.?\w| [a-z]+\s)|(?<!\w)-w[\w=-]+"
    r"|(?<!\S)[\w.-]*/[\w./-]*|\b[a-z\d]+_\w+|\b\w+\.[a-z]{1,4}\b"
)
_VARYING = re.compile(r"\w*\d\w*")
# A compiler's warning, with the code that it quotes.
_WARNING = re.compile(
    r"(?m)^(\S+ (warning|note): |warning: |\S+ In function ).*\n( *(\d* *\||-->|= |\.\.\.).*\n)*"
)
_LIBRARY_FRAME = re.compile(r"(node:[\w/]+|node_modules/\S+):\d+:\d+\)?( \{)?$")

_Span = tuple[int, int]  # the offsets of a line with its ending, or of a part of a long line


def of_failure(detail: str) -> str:
    """Shorten the report of one failed test."""
    lines = _lines(without_escapes(detail))
    return clip("\n".join(line[:_MAX_LINE].rstrip() for line in lines), _MAX_DETAIL)


def of_output(output: str, limit: int = _MAX_OUTPUT) -> str:
    """Shorten a failed check's output. If it is long, warnings and passing tests go first."""
    if len(output) > limit:
        output = without_passes("\n".join(_lines(without_warnings(output)))) or output
    return with_errors(output.strip(), limit)


def with_errors(output: str, limit: int) -> str:
    """Return output whole if it fits. Otherwise keep its errors, what is around them, and its ends.

    A rare line in repetitive output is kept as an error is. Each gap says how much it stands for.
    """
    if len(output) <= limit:
        return output
    errors, count = _errors(output)
    excerpt = _Excerpt(output)
    excerpt.add(_lines_before(output, len(output)), limit // 8)
    excerpt.add(_lines_after(output, 0), limit // 5)
    rare = [span for span in _rare_lines(output) if not excerpt.has(span)][-_MAX_RARE:]
    errors = list(dict.fromkeys([*errors[:_FIRST_ERRORS], *rare, *errors]))
    excerpt.add(errors, limit * 4 // 5)
    for span in list(filter(excerpt.has, errors)):
        around = itertools.zip_longest(
            itertools.islice(_lines_after(output, span[1]), _AFTER),
            itertools.islice(_lines_before(output, span[0]), _BEFORE),
        )
        share = max(limit // len(errors), limit // 12)
        excerpt.add(filter(None, itertools.chain(*around)), min(excerpt.size + share, limit))
    excerpt.add(errors, limit)
    excerpt.add(_lines_before(output, len(output)), (excerpt.size + limit) // 2)
    excerpt.add(_lines_after(output, 0), limit)
    shown = excerpt.text()
    if (missed := count - _errors(shown)[1]) > 0:
        return f"{shown}\n[Left out: {plural(missed, 'more line')} with signs of an error.]"
    return shown


def without_warnings(output: str) -> str:
    return _WARNING.sub("", output)


def without_passes(output: str) -> str:
    return "\n".join(line for line in output.split("\n") if not _PASSED.search(line))


def first_error(output: str) -> int:
    """Return the offset of the line that best explains a failure, or the end if there is none."""
    lines = ((start, output[start:end].lower()) for start, end in _errors(output)[0])
    return next((start for start, line in lines if "warning" not in line), len(output))


def _lines(text: str) -> list[str]:
    lines = (line.rstrip() for line in text.split("\n"))
    return [line for line in lines if line.strip(" _^~") and not _is_library_frame(line)]


def _is_library_frame(line: str) -> bool:
    return bool(_LIBRARY_FRAME.search(line[:_MAX_LINE]))


def _errors(output: str) -> tuple[list[_Span], int]:
    """List the lines that look like errors, the most telling first, and count them all.

    The words that mark an error take turns, and a line that differs from an earlier one only in
    its numbers comes late. So a flood of one error does not hide another.
    """
    lowered = "\n" + output.replace("İ", "I").lower()  # No other letter changes its length.
    ranks: dict[_Span, tuple[bool, int, int]] = {}
    shapes, words = Counter[int](), Counter[tuple[str, bool]]()
    position = count = 0
    while found := _ERROR.search(lowered, position):
        start, end = span = _line_at(output, found.end() - 2)
        position, line = max(end, found.end()), f"\n{lowered[start + 1 : end + 1]}"
        signs = list(_ERROR.finditer(_NO_ERROR.sub("#", line)))
        if not signs or _PASSED.search(output[start:end]):
            continue
        sign, shape = min(signs, key=lambda sign: bool(sign[1])), hash(_VARYING.sub("", line))
        word = _VARYING.sub("", sign[0]), shape in shapes
        if words[word] < _MAX_CANDIDATES:
            ranks[span] = bool(sign[1]), shapes[shape], words[word]
        count, words[word], shapes[shape] = count + 1, words[word] + 1, shapes[shape] + 1
    return sorted(ranks, key=ranks.__getitem__), count


def _rare_lines(output: str) -> list[_Span]:
    """List the lines that are unlike the others, if nine in ten are alike.

    Lines are alike if they differ only in numbers, or else if they begin with the same word.
    """
    if len(output) > _MAX_COMPARED:
        return []
    starts = [line.start() for line in re.finditer(r"(?m)^.", output)]
    whole = re.findall(r".+", re.sub(r"\d+", "0", output))
    for shapes in (whole, re.findall(r"(?m)^(?=.)[^A-Za-z\n]*([A-Za-z]*)", output)):
        counts = Counter(shapes)
        rare = [start for start, shape in zip(starts, shapes, strict=True) if counts[shape] <= 3]
        if len(rare) * 10 <= len(starts):
            return [_line_at(output, start) for start in rare]
    return []


def _line_at(text: str, offset: int) -> _Span:
    """Find the line that holds an offset. Of a long line, take the part around the offset."""
    low, high = max(0, offset - _MAX_LINE // 2), min(len(text), offset + _MAX_LINE)
    return text.rfind("\n", low, offset) + 1 or low, text.find("\n", offset, high) + 1 or high


def _lines_after(text: str, start: int) -> Iterator[_Span]:
    while start < len(text):
        end = _line_at(text, start)[1]
        yield start, end
        start = end


def _lines_before(text: str, end: int) -> Iterator[_Span]:
    while end > 0:
        start = _line_at(text, end - 1)[0]
        yield start, end
        end = start


class _Excerpt:
    """Collect parts of a text, which may be too large to split into lines."""

    def __init__(self, text: str) -> None:
        self._text, self._is_kept = text, bytearray(len(text))
        self.size = _MARK_SIZE  # at most, with the notes on its gaps

    def has(self, span: _Span) -> bool:
        return not self._is_kept.count(0, *span)

    def add(self, spans: Iterable[_Span], limit: int) -> None:
        """Keep these parts, up to the first that would take the size past `limit`."""
        for start, end in spans:
            if self.has((start, end)):
                continue
            splits_gap = start > 0 and not self._is_kept.count(1, start - 1, end + 1)
            cost = self._is_kept.count(0, start, end) + _MARK_SIZE * splits_gap
            if self.size + cost > limit:
                return
            self._is_kept[start:end] = b"\1" * (end - start)
            self.size += cost

    def text(self) -> str:
        parts = []
        for run in re.finditer(b"\0+|\1+", self._is_kept):
            start, end = run.span()
            lines = self._text.count("\n", start, end)
            if self._is_kept[start] or end - start < _MARK_SIZE // 2:
                parts.append(self._text[start:end])
            elif lines and self._text[end - 1] == "\n" == self._text[start - 1 : start]:
                parts.append(f"[... {plural(lines, 'line')} left out ...]\n")
            else:
                parts.append(f"[... {plural(end - start, 'character')} left out ...]")
        return "".join(parts)
