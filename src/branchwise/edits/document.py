"""Edit a file as the lines that a model sees, while keeping the bytes that it cannot see.

A model sees no BOM, LF for every line ending, and U+FFFD for bytes that are not UTF-8.
"""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from branchwise.edits.edit import Rejected

_BOM = "\ufeff"
_ENDING, _ENDINGS = re.compile(r"(\r\n|\r|\n)"), {"\r\n": "CRLF", "\r": "CR", "\n": "LF"}
_NON_ASCII = re.compile("[^\x00-\x7f\ufffd]")
_UNDECODED = re.compile("[\udc80-\udcff\ufffd]+")


class _Line(NamedTuple):
    raw: str  # holds a surrogate for each byte that is not UTF-8
    ending: str


class Document:
    """Hold a file's content. Read `lines` or `text`, and change it with `splice` or `replace`."""

    def __init__(self, content: bytes) -> None:
        text = content.decode(errors="surrogateescape")
        self._bom = _BOM if text.startswith(_BOM) else ""
        *parts, last = _ENDING.split(text.removeprefix(_BOM))
        self._usual_ending = Counter(parts[1::2] or ["\n"]).most_common(1)[0][0]
        self._lines = list(map(_Line, parts[::2], parts[1::2]))
        self.has_final_newline = not last
        if last:
            self._lines.append(_Line(last, self._usual_ending))
        self.lines = [_displayed(line.raw) for line in self._lines]
        displayed = _displayed(text)
        self._has_invalid_bytes = displayed != text
        # One valid non-ASCII character shows that the file is UTF-8 with some damaged bytes.
        self._has_other_encoding = self._has_invalid_bytes and not _NON_ASCII.search(displayed)

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + ("\n" if self.lines and self.has_final_newline else "")

    @property
    def endings(self) -> str:
        """Name the kinds of line ending that it has."""
        found = _ENDING.findall(self.content().decode(errors="surrogateescape"))
        return " and ".join(sorted({_ENDINGS[ending] for ending in found}))

    def content(self) -> bytes:
        parts = [part for line in self._lines for part in line]
        text = self._bom + "".join(parts if self.has_final_newline else parts[:-1])
        return text.encode(errors="surrogateescape")

    def set_text(self, text: str) -> None:
        """Replace the whole text. If it has a carriage return, its own line endings are used."""
        given, bom, self._bom = Document(text.encode()), self._bom, ""
        self.splice(0, len(self.lines), given.lines)
        self._bom = (bom or given._bom) if text else ""
        self.has_final_newline = given.has_final_newline
        if "\r" in text:
            pairs = zip(self._lines, given._lines, strict=True)
            self._lines = [_Line(ours.raw, theirs.ending) for ours, theirs in pairs]

    def kept_in(self, given: str) -> list[str]:
        """Name what the file has of its own in a text that was `given` for all of it or a part."""
        stored = self.content().decode(errors="surrogateescape")
        has_other_endings = _ENDING.search(given) and given not in _displayed(stored)
        kept = {
            f"{self.endings} line endings": has_other_endings,
            "BOM": self._bom and not given.startswith(_BOM),
            "bytes where you see \ufffd": "\ufffd" in given and _displayed(stored) != stored,
        }
        return [name for name, is_kept in kept.items() if is_kept]

    def replace(self, start: int, end: int, new: str) -> None:
        """Replace `text[start:end]`."""
        text = self.text
        first, line_start = text.count("\n", 0, start), text.rfind("\n", 0, start) + 1
        rest, newline, _ = text[end:].partition("\n")
        lines = (text[line_start:start] + new + rest).split("\n")
        if not newline:
            self.has_final_newline = not lines[-1]
            lines = lines if lines[-1] else lines[:-1]
        self.splice(first, min(len(self.lines), text.count("\n", 0, end) + 1), lines)

    def splice(self, start: int, end: int, new: Sequence[str]) -> None:
        """Replace `lines[start:end]`. A line that does not change keeps its bytes."""
        new = [without_surrogates(line) for line in new]
        if start == 0 and new and self._bom:
            new[0] = new[0].removeprefix(_BOM)
        old, result = self._lines[start:end], list[_Line]()
        for kind, a, b, c, d in diff(self.lines[start:end], new):
            if kind == "equal":
                result += old[a:b]
            elif c < d:
                raw = self._encode("\n".join(line.raw for line in old[a:b]), "\n".join(new[c:d]))
                endings = [line.ending for line in old[a:b]] + [self._usual_ending] * (d - c)
                result += map(_Line, raw.split("\n"), endings)
        self._lines[start:end], self.lines[start:end] = result, new

    def _encode(self, raw: str, new: str) -> str:
        """Return the raw form of `new`, which replaces `raw`, or refuse if that needs a guess.

        A byte that is not UTF-8 is known only where the text before it, or after it, is unchanged.
        """
        if self._has_other_encoding and (character := _NON_ASCII.search(new)):
            raise Rejected(
                f"The file is not UTF-8, so `{character[0]}` cannot be written into it. Use ASCII,"
                " or an escape."
            )
        if not self._has_invalid_bytes or "\ufffd" not in new:
            return new
        old = _displayed(raw)
        head, tail = _common_ends(old, new)
        changed = old[head : len(old) - tail]
        if "\ufffd" in changed or _UNDECODED.findall(old) != _UNDECODED.findall(new):
            raise Rejected(
                "The file has bytes that are not UTF-8, shown as \ufffd, and they cannot be moved "
                "or copied. Change the text before and after a \ufffd in separate edits."
            )
        originals = _UNDECODED.finditer(raw)
        return _UNDECODED.sub(lambda _: next(originals)[0], new)


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which a JSON reply can hold and a UTF-8 file cannot."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def diff(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, int, int, int, int]]:
    """Return difflib's opcodes, with the common first and last lines always counted as equal."""
    head, tail = _common_ends(old, new)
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


def _common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """Measure the common prefix, and the common suffix of what follows it."""
    head, tail, limit = 0, 0, min(len(old), len(new))
    while head < limit and old[head] == new[head]:
        head += 1
    while head + tail < limit and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    return head, tail


def _displayed(raw: str) -> str:
    return raw if raw.isascii() else raw.encode(errors="surrogateescape").decode(errors="replace")
