"""Where to cut, in which order, and what a filling then makes of the file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from branchwise.code.infill.record import Asked, Hole, Kind
from branchwise.code.infill.source import Source, indentation
from branchwise.evaluators.fault_localization import Suspect

_WORTH: dict[Kind, float] = {"line": 1.0, "tail": 0.5, "gap": 0.3, "rest": 0.2}
# What is left of that worth after asking, with and without a new filling.
_AGAIN, _AGAIN_AFTER_ECHO = 0.45, 0.2
_MOST_BLOCK = 15  # lines
_ALIKE, _MOST_PIECES = 0.5, 3  # the share of a line that must stay, and the size of one change
_PIECE = re.compile(r"\s*(?:\w+|[<>=!+*/%&|^-]+|\S)|\s+")
_JOINT = re.compile(r"(?:=|,|\breturn|\bif|\bwhile|\bin|\band|\bor|\belse)(?= \S)|[(\[](?=\w)")


def room_for_fault(source: Source, number: int) -> float:
    """A line that says little has little to get wrong."""
    line = "".join(source.lines[number - 1 : number])
    return min(1.0, 0.6 + len(source.language.tokens(line)) / 20)


def ranked(suspects: Iterable[Suspect], asked: Sequence[Asked]) -> list[Hole]:
    """The most promising first. Where the model wrote a line as it was, that is likely right."""
    worth: dict[Hole, float] = {}
    for path, number, weight in suspects:
        holes = [Hole(path, kind, number - 1) for kind in _WORTH] + [Hole(path, "gap", number)]
        for hole in holes:
            worth[hole] = max(worth.get(hole, 0.0), weight * _WORTH[hole.kind])
    for hole, brought_news in asked:
        if hole in worth:
            worth[hole] *= _AGAIN if brought_news else _AGAIN_AFTER_ECHO
        if not brought_news and hole.kind == "line" and hole._replace(kind="tail") in worth:
            worth[hole._replace(kind="tail")] *= _AGAIN
    return sorted(worth, key=lambda hole: (-worth[hole], hole.path, hole.line))


@dataclass(frozen=True)
class Cut:
    """A hole in a file: the lines that go, apart from how the first begins."""

    source: Source
    hole: Hole
    end: int
    kept: str
    earlier: int  # times that it has been asked for

    @classmethod
    def of(cls, source: Source, hole: Hole, earlier: int) -> "Cut | None":
        """None if that line can have no such hole."""
        if hole.kind == "gap":
            is_inside = 0 < hole.line <= len(source.lines)
            return cls(source, hole, hole.line, "", earlier) if is_inside else None
        if not source.is_code(hole.line) or "\ufffd" in (line := source.lines[hole.line]):
            return None
        end, kept = hole.line + 1, indentation(line)
        if hole.kind == "rest" and (end := source.block_end(hole.line)) > hole.line + _MOST_BLOCK:
            return None
        if hole.kind == "tail":
            code = line.removesuffix(source.language.remark(line))
            if not (joints := [joint.end() for joint in _JOINT.finditer(code)]):
                return None
            kept = code[: joints[earlier % len(joints)]]
        return cls(source, hole, end, kept, earlier)

    @property
    def old(self) -> list[str]:
        return self.source.lines[self.hole.line : self.end]

    def lines(self, filling: str) -> list[str]:
        """What takes the place of `old`. Empty if the filling holds no code."""
        language, filling = self.source.language, filling.replace("\r", "")
        if not self.kept.strip() and self.hole.kind != "gap":
            filling = filling.lstrip(" \t")
        lines = (self.kept + filling).rstrip().split("\n")
        lines = [line.removesuffix(language.remark(line)).rstrip() for line in lines]
        lines = [line for line in lines if line]
        if lines == [self.kept.rstrip()] or "\0" in filling or "\ufffd" in filling:
            return []
        if self.hole.kind in ("line", "tail"):
            return [line + language.remark(self.old[0]) for line in lines[:1]]
        # A line that comes back as it was keeps its comment.
        was = {line.removesuffix(language.remark(line)).rstrip(): line for line in self.old}
        return [was.get(line, line) for line in lines]

    def parts(self, lines: list[str]) -> list[list[str]]:
        """Where a line comes back alike, but changed in several places: each change by itself."""
        if len(lines) != 1 or len(self.old) != 1:
            return []
        old, new = _PIECE.findall(self.old[0]), _PIECE.findall(lines[0])
        matcher = SequenceMatcher(None, old, new, autojunk=False)
        changes = [change[1:] for change in matcher.get_opcodes() if change[0] != "equal"]
        if len(changes) < 2 or matcher.ratio() < _ALIKE:
            return []
        small = ((a, b, c, d) for a, b, c, d in changes if max(b - a, d - c) <= _MOST_PIECES)
        return [["".join([*old[:a], *new[c:d], *old[b:]])] for a, b, c, d in small]

    def words(self, lines: Sequence[str]) -> list[str]:
        """What lines say, whatever their spacing and their quotes."""
        language = self.source.language
        words = [word for line in lines for word in [indentation(line), *language.tokens(line)]]
        return [word.replace("'", '"') if self.source.is_python else word for word in words]

    def distance(self, lines: Sequence[str]) -> int:
        """How many words change."""
        old = [line for line in self.old if self.source.language.tokens(line)]
        changes = SequenceMatcher(None, self.words(old), self.words(lines), False).get_opcodes()
        return sum(max(b - a, d - c) for kind, a, b, c, d in changes if kind != "equal")
