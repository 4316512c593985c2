"""Measure indentation, and convert a reply's indentation to the style of the file."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def width(line: str) -> int:
    return len(margin(line).expandtabs(4))


def indent_unit(lines: Sequence[str]) -> str | None:
    """Return one level of indentation, or None if the lines do not show it."""
    code = [line for line in lines if line.strip() and not line.lstrip().startswith("* ")]
    first_characters = Counter(line[0] for line in code)
    if first_characters["\t"] > first_characters[" "]:
        return "\t"
    rises = [(a, width(b) - width(a)) for a, b in pairwise(code) if width(b) > width(a)]
    after_openers = [rise for above, rise in rises if above.rstrip().endswith((":", "{"))]
    usual = Counter(after_openers or [rise for _, rise in rises if rise in (2, 4)]).most_common(1)
    return " " * usual[0][0] if usual else None


class Indenter:
    """Reindent a reply's lines. `known` maps some of its margins to those in the file."""

    def __init__(self, known: dict[str, str], reply: Sequence[str], file: Sequence[str]) -> None:
        self._known = known or {"": ""}
        file_unit, reply_unit = indent_unit(file), indent_unit(reply)
        if file_unit == "\t" and not reply_unit:
            ratios = (len(a) // len(b) for a, b in known.items() if b and len(a) >= 2 * len(b))
            reply_unit = " " * next(ratios, 4)
        self._file_unit = file_unit or reply_unit or "    "
        self._reply_unit = reply_unit or file_unit or "    "
        has_tabs = "\t" in (self._file_unit, self._reply_unit)
        if not has_tabs and len({width(a) - width(b) for a, b in known.items()}) == 1 < len(known):
            self._reply_unit = self._file_unit  # the reply is only shifted sideways

    def __call__(self, line: str) -> str:
        given = margin(line)
        if not line.strip():
            return line
        if given in self._known:
            return self._known[given] + line[len(given) :]
        below = [known for known in self._known if width(known) <= width(given)]
        base = max(below, key=width) if below else min(self._known, key=width)
        levels, spaces = divmod(width(given) - width(base), width(self._reply_unit))
        start = self._known[base]
        if levels < 0:
            start = start[: max(0, len(start) + levels * len(self._file_unit))]
        return start + self._file_unit * max(0, levels) + " " * spaces + line[len(given) :]


def block_end(lines: list[str], heading: int) -> int:
    """Find the next line that begins with a word and is indented no further than the heading."""
    outer = re.compile(rf"\s{{0,{len(margin(lines[heading]))}}}\w")
    return next((i for i in range(heading + 1, len(lines)) if outer.match(lines[i])), len(lines))
