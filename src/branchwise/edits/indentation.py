"""Carrying a reply's indentation over into the file's."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def width(line: str) -> int:
    return len(margin(line).expandtabs(4))


def step(lines: Sequence[str]) -> str | None:
    """One level of indentation, if these lines show it."""
    code = [line for line in lines if line.strip() and not line.lstrip().startswith("* ")]
    leads = Counter(line[0] for line in code)
    if leads["\t"] > leads[" "]:
        return "\t"
    rises = [(a, width(b) - width(a)) for a, b in pairwise(code) if width(b) > width(a)]
    opened = [rise for above, rise in rises if above.rstrip().endswith((":", "{"))]
    usual = Counter(opened or [rise for _, rise in rises if rise in (2, 4)]).most_common(1)
    return " " * usual[0][0] if usual else None


class Indenter:
    """`known` pairs margins in the reply with what they are in the file. Others are worked out."""

    def __init__(self, known: dict[str, str], reply: Sequence[str], file: Sequence[str]) -> None:
        self._known = known or {"": ""}
        ours, theirs = step(file), step(reply)
        if ours == "\t" and not theirs:
            ratios = (len(a) // len(b) for a, b in known.items() if b and len(a) >= 2 * len(b))
            theirs = " " * next(ratios, 4)
        self._ours, self._theirs = ours or theirs or "    ", theirs or ours or "    "
        has_tabs = "\t" in (self._ours, self._theirs)
        if not has_tabs and len({width(a) - width(b) for a, b in known.items()}) == 1 < len(known):
            self._theirs = self._ours  # the levels that were quoted are only shifted

    def __call__(self, line: str) -> str:
        given = margin(line)
        if not line.strip():
            return line
        if given in self._known:
            return self._known[given] + line[len(given) :]
        below = [known for known in self._known if width(known) <= width(given)]
        base = max(below, key=width) if below else min(self._known, key=width)
        levels, spaces = divmod(width(given) - width(base), width(self._theirs))
        start = self._known[base]
        if levels < 0:
            start = start[: max(0, len(start) + levels * len(self._ours))]
        return start + self._ours * max(0, levels) + " " * spaces + line[len(given) :]
