"""A file as the lines that a model sees, over the bytes that it does not."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from branchwise.edits.edit import Rejected
from branchwise.engine.text import one_line

_BOM = "\ufeff"
_BEYOND_ASCII = re.compile("[^\x00-\x7f\ufffd]")
_UNREADABLE = re.compile("[\udc80-\udcff\ufffd]+")


def _shown(raw: str) -> str:
    return raw if raw.isascii() else raw.encode(errors="surrogateescape").decode(errors="replace")


def encodable(text: str) -> str:
    """JSON can carry half a surrogate pair, which no file can."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


@dataclass(frozen=True)
class _Line:
    raw: str  # with a surrogate for each byte that is not UTF-8
    end: str


class Document:
    def __init__(self, content: bytes) -> None:
        text = content.decode(errors="surrogateescape")
        self._bom = _BOM if text.startswith(_BOM) else ""
        *parts, last = re.split(r"(\r\n|\r|\n)", text.removeprefix(_BOM))
        self._usual_end = Counter(parts[1::2] or ["\n"]).most_common(1)[0][0]
        self._lines = list(map(_Line, parts[::2], parts[1::2]))
        self._ends_open = bool(last)
        if last:
            self._lines.append(_Line(last, self._usual_end))
        self.lines = [_shown(line.raw) for line in self._lines]
        # It has bytes that are not UTF-8, and no character to show that the rest is.
        self._is_foreign = _shown(text) != text and not _BEYOND_ASCII.search(_shown(text))

    @property
    def text(self) -> str:
        """As a model sees it, with LF for every line end."""
        return "\n".join(self.lines) + ("\n" if self.lines and not self._ends_open else "")

    def content(self) -> bytes:
        parts = [part for line in self._lines for part in (line.raw, line.end)]
        text = self._bom + "".join(parts[:-1] if self._ends_open else parts)
        return text.encode(errors="surrogateescape")

    def replace(self, start: int, end: int, new: str) -> None:
        """Replaces a stretch of `text`."""
        text = self.text
        first, opening = text.count("\n", 0, start), text.rfind("\n", 0, start) + 1
        rest, newline, _ = text[end:].partition("\n")
        lines = (text[opening:start] + new + rest).split("\n")
        if not newline:
            self._ends_open = bool(lines[-1])
            lines = lines if lines[-1] else lines[:-1]
        self.splice(first, min(len(self.lines), text.count("\n", 0, end) + 1), lines)

    def splice(self, start: int, end: int, new: Sequence[str]) -> None:
        """Replaces some of `lines`. Those that read as before keep their bytes."""
        new = [encodable(line) for line in new]
        if start == 0 and new and self._bom:
            new[0] = new[0].removeprefix(_BOM)
        old, result = self._lines[start:end], list[_Line]()
        for kind, a, b, c, d in differences(self.lines[start:end], new):
            if kind == "equal":
                result += old[a:b]
                continue
            for offset, line in enumerate(new[c:d]):
                duplicate_of = old[a + offset] if a + offset < b else _Line("", self._usual_end)
                self._refuse_a_second_encoding(line)
                result.append(
                    _Line(self._with_its_bytes(line, duplicate_of, old[a:b]), duplicate_of.end)
                )
        self._lines[start:end], self.lines[start:end] = result, new

    def _refuse_a_second_encoding(self, line: str) -> None:
        """In a file that is not UTF-8, our bytes for a character would be read as others."""
        if self._is_foreign and (character := _BEYOND_ASCII.search(line)):
            raise Rejected(
                f"The file is not UTF-8, so `{character[0]}` cannot be written into it. Use ASCII,"
                " or an escape."
            )

    def _with_its_bytes(self, line: str, duplicate_of: _Line, replaced: list[_Line]) -> str:
        """Puts back what each U+FFFD stands for, going by the text around it."""
        if "\ufffd" not in line:
            return line
        runs = [run for old in self._lines for run in _UNREADABLE.finditer(old.raw)]
        if all(run[0] == _shown(run[0]) for run in runs):
            return line
        near = {old.raw for old in replaced}

        def original(wanted: re.Match[str]) -> str:
            def fit(run: re.Match[str]) -> tuple[bool, int, bool]:
                before, after = _shown(run.string[: run.start()]), _shown(run.string[run.end() :])
                shared = _in_common(before[::-1], line[: wanted.start()][::-1])
                shared += _in_common(after, line[wanted.end() :])
                return run.string in near and shared > 1, shared, run.string == duplicate_of.raw

            fits = [(fit(run), run[0]) for run in runs if _shown(run[0]) == wanted[0]]
            best = max((score for score, _ in fits), default=None)
            if len(found := {raw for score, raw in fits if score == best}) != 1:
                raise Rejected(
                    f"The file has bytes that are not UTF-8, shown as \ufffd, and it is unclear "
                    f"which are meant in `{one_line(line)}`. Keep the text around them as it is."
                )
            return found.pop()

        return re.sub("\ufffd+", original, line)


def _in_common(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the start that they share."""
    unequal = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))


def differences(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, int, int, int, int]]:
    """difflib's opcodes, with the lines that both start and end with always counted as equal."""
    head = _in_common(old, new)
    tail = _in_common(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = SequenceMatcher(None, old[head:old_end], new[head:new_end], autojunk=len(new) > 2000)
    return [
        ("equal", 0, head, 0, head),
        *(
            (kind, a + head, b + head, c + head, d + head)
            for kind, a, b, c, d in middle.get_opcodes()
        ),
        ("equal", old_end, len(old), new_end, len(new)),
    ]
