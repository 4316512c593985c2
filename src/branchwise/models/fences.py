"""Find fenced code blocks in a model's reply.

Models nest fences, leave them unclosed and put them on a line with other text, all of which a
Markdown parser would misread.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

_MARK_ALONE = re.compile(r"(?P<lead>[ \t]*)(?P<run>`{3,}|~{3,})(?P<info>[^`]*)")
_PROSE = r"[A-Z][a-z']* [a-z`].*"
_EXCLAMATION = r"[A-Z][a-z']*[.!](?:\s.*)?$"
_MARK_AFTER_TEXT = re.compile(
    r"(?P<lead>(?:(?!```).)*[^`])(?P<run>`{3,})"
    rf"(?P<info>[\w+#.:/-]*\s*|(?<![\s\"']```) (?:{_PROSE}|{_EXCLAMATION}))"
)
_COMMENT = re.compile(r"\s*(#|//|/?\*\s|--|>|;)")
_CODE_AS_INFO = re.compile(r"(\w+) +((?:def|class|import|from) .*)")
_DOCUMENT = re.compile(r"(?i)^(markdown|mdx?|rst)\b|\.(md|mdx|markdown|rst|txt)\b")
_INTRODUCTION = re.compile(r"\s*|.*:\W*|\W*[\w/-]*(\.\w+|file)\W*")
# The start of a multi-line string or comment, or a one-line one that could contain such a start.
_QUOTE = re.compile(
    r"""(?P<long>"{3}|'{3}|^\s*/\*|\br#")|<<[-~]?['"]?(?P<word>EO[A-Z]+|END\w*)['"]?"""
    r"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\#.*"""
)
_QUOTE_ENDS = {"/*": "*/", 'r#"': '"#'}
_MAX_DEPTH = 3


@dataclass(frozen=True)
class Fence:
    """Describe one fenced block: its info string, its content and its place in the text."""

    lead: str  # the text before it on its first line
    info: str
    lines: list[str]
    start: int  # the index of its first line
    end: int  # the index after its last
    closed: bool

    @property
    def language(self) -> str:
        return re.split(r"[\s:,]", self.info)[0].lower()


@dataclass(frozen=True)
class _Mark:
    """Describe a run of backticks or tildes, with the text before and after it on its line."""

    lead: str
    run: str
    info: str

    @property
    def is_bare(self) -> bool:
        return not self.lead.strip() and not self.info


def fenced(text: str, language: str = "") -> str:
    """Wrap text in a fence that is longer than any fence inside it."""
    mark = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{mark}{language}\n{body}\n{mark}"


def split(text: str) -> list[str]:
    """Split text into lines as compilers do. `splitlines` would also break at a form feed."""
    return re.split(r"\r\n|\r|\n", text)


def find(lines: Sequence[str]) -> Iterator[Fence]:
    """Yield the outermost fenced blocks."""
    scanner, position = _Scanner(lines), 0
    for start, mark in scanner.marks.items():
        if start >= position and (mark.info or not mark.lead.strip() or ":" in mark.lead[-3:]):
            fence = scanner.fence(start)
            position = fence.end
            yield fence


def pieces(text: str) -> list[str]:
    """Split text into parts that alternate between outside a fence and inside one."""
    lines = text.split("\n")
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    cuts = [cut for f in find(lines) for cut in (offsets[f.start], offsets[f.end] - 1)]
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def _parse_mark(line: str) -> _Mark | None:
    if "```" not in line and "~~~" not in line:
        return None
    match = _MARK_ALONE.fullmatch(line)
    if not match and not (_COMMENT.match(line) and not line.startswith("##")):
        match = _MARK_AFTER_TEXT.fullmatch(line)
    return _Mark(match["lead"], match["run"], match["info"].strip()) if match else None


def _open_delimiter(line: str, delimiter: str) -> str:
    """Return the delimiter that ends the string or comment left open by this line, or ""."""
    position = 0
    while True:
        if delimiter:
            if (end := line.find(delimiter, position)) < 0:
                return delimiter
            position = end + len(delimiter)
        if (match := _QUOTE.search(line, position)) is None:
            return ""
        opening = (match["long"] or match["word"] or "").strip()
        position, delimiter = match.end(), _QUOTE_ENDS.get(opening, opening)


class _Scanner:
    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self.marks = {i: mark for i, line in enumerate(lines) if (mark := _parse_mark(line))}
        self._mark_lines = list(self.marks)
        self._ranks = {index: rank for rank, index in enumerate(self._mark_lines)}

    def fence(self, start: int) -> Fence:
        opening, last = self.marks[start], self._closing(start)
        body, info = list(self._lines[start + 1 : last]), opening.info
        if last is not None and self.marks[last].lead.strip():
            body.append(self.marks[last].lead.rstrip())
        if all(line.startswith(opening.lead) for line in body if line.strip()):
            body = [line.removeprefix(opening.lead) for line in body]
        if code := _CODE_AS_INFO.fullmatch(info):
            info, body = code[1], [code[2], *body]
        end = len(self._lines) if last is None else last + 1
        return Fence(opening.lead.strip(), info, body, start, end, last is not None)

    def _closing(self, start: int) -> int | None:
        """Return the index of the line that closes the fence opened at `start`, if any does."""
        opening = self.marks[start]
        heading = " ".join([opening.info, opening.lead, *self._lines[max(0, start - 2) : start]])
        is_document = opening.info[:2] != "py" and bool(_DOCUMENT.search(heading))
        margin = len(opening.lead) if opening.lead.isspace() else 0
        depth, delimiter = 0, ""
        quoted: list[int] = []  # bare marks that were skipped inside a string
        unquoted: list[int] = []  # bare marks that were skipped elsewhere
        for index in range(start + 1, len(self._lines)):
            if not is_document:
                delimiter = _open_delimiter(self._lines[index], delimiter)
            mark = self.marks.get(index)
            if mark is None or not mark.run.startswith(opening.run):
                continue
            if mark.is_bare:
                (quoted if delimiter else unquoted).append(index)
            if delimiter or (mark.lead.isspace() and len(mark.lead) > margin):
                continue
            if mark.is_bare and depth:
                depth -= 1
            elif not depth and self._closes(index, is_document):
                return index
            elif not mark.lead.strip() and (depth := depth + 1) > _MAX_DEPTH:
                break
        if is_document and not depth:
            return None
        return min(unquoted + quoted if delimiter else unquoted, default=None)

    def _marks_after(self, index: int) -> int:
        return len(self._mark_lines) - self._ranks[index] - 1

    def _closes(self, index: int, is_document: bool) -> bool:
        mark = self.marks[index]
        if mark.is_bare:
            return not (is_document and self._opens_example(index))
        # A mark that shares its line with text closes the fence only if the later marks pair up.
        follows_code = bool(mark.lead.strip()) and not mark.info
        precedes_prose = bool(re.match(rf"{_PROSE}|{_EXCLAMATION}", mark.info))
        return (follows_code or precedes_prose) and self._marks_after(index) % 2 == 0

    def _opens_example(self, index: int) -> bool:
        """Tell whether a bare mark in a fenced document opens a nested block."""
        if self._marks_after(index) < 2 or not self._lines[index + 1].strip():
            return False
        partner = self._mark_lines[self._ranks[index] + 1]
        if not self.marks[partner].is_bare:
            return False
        is_introduced = _INTRODUCTION.fullmatch(self._lines[index - 1])
        return bool(is_introduced) or not _INTRODUCTION.fullmatch(self._lines[partner - 1])
