"""Rank the holes to cut in a file, and turn a model's filling into replacement lines."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from branchwise.code.infill.record import Asked, Hole, Kind
from branchwise.code.infill.source import Source, indentation
from branchwise.evaluators.fault_localization import Suspect

_PRIORITY: dict[Kind, float] = {"line": 1.0, "tail": 0.5, "gap": 0.3, "rest": 0.2}
# A hole's priority is multiplied by one of these each time that the model is asked to fill it.
_DECAY, _DECAY_IF_NOTHING_NEW = 0.45, 0.2
_MAX_BLOCK = 15  # lines
_MIN_SIMILARITY, _MAX_CHANGED_TOKENS = 0.5, 3  # for trying a line's changes one at a time
_TOKEN = re.compile(r"\s*(?:\w+|[<>=!+*/%&|^-]+|\S)|\s+")
_TAIL_START = re.compile(r"(?:=|,|\breturn|\bif|\bwhile|\bin|\band|\bor|\belse)(?= \S)|[(\[](?=\w)")


def complexity(source: Source, number: int) -> float:
    """Weigh a line from 0.6 to 1 by its tokens, since a short line has less to get wrong."""
    line = "".join(source.lines[number - 1 : number])
    return min(1.0, 0.6 + len(source.language.tokens(line)) / 20)


def ranked(suspects: Iterable[Suspect], asked: Sequence[Asked]) -> list[Hole]:
    """Sort holes, most promising first. A line that the model wrote back unchanged moves down."""
    priority: dict[Hole, float] = {}
    for path, number, weight in suspects:
        holes = [Hole(path, kind, number - 1) for kind in _PRIORITY] + [Hole(path, "gap", number)]
        for hole in holes:
            priority[hole] = max(priority.get(hole, 0.0), weight * _PRIORITY[hole.kind])
    for hole, gave_new_filling in asked:
        if hole in priority:
            priority[hole] *= _DECAY if gave_new_filling else _DECAY_IF_NOTHING_NEW
        if not gave_new_filling and hole.kind == "line" and hole._replace(kind="tail") in priority:
            priority[hole._replace(kind="tail")] *= _DECAY
    return sorted(priority, key=lambda hole: (-priority[hole], hole.path, hole.line))


@dataclass(frozen=True)
class Cut:
    """Hold a hole in a file: the lines from `hole.line` up to `end` are removed."""

    source: Source
    hole: Hole
    end: int
    kept: str  # the start of the first line, which stays
    times_asked: int

    @classmethod
    def of(cls, source: Source, hole: Hole, times_asked: int) -> "Cut | None":
        """Cut the hole, or return None if its line cannot have a hole of that kind."""
        if hole.kind == "gap":
            is_inside = 0 < hole.line <= len(source.lines)
            return cls(source, hole, hole.line, "", times_asked) if is_inside else None
        if not source.is_code(hole.line) or "\ufffd" in (line := source.lines[hole.line]):
            return None
        end, kept = hole.line + 1, indentation(line)
        if hole.kind == "rest" and (end := source.block_end(hole.line)) > hole.line + _MAX_BLOCK:
            return None
        if hole.kind == "tail":
            code = line.removesuffix(source.language.remark(line))
            if not (starts := [match.end() for match in _TAIL_START.finditer(code)]):
                return None
            kept = code[: starts[times_asked % len(starts)]]
        return cls(source, hole, end, kept, times_asked)

    @property
    def old(self) -> list[str]:
        return self.source.lines[self.hole.line : self.end]

    def lines(self, filling: str) -> list[str]:
        """Return the lines that replace `old`, or none if the filling holds no code."""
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
        originals = {line.removesuffix(language.remark(line)).rstrip(): line for line in self.old}
        return [originals.get(line, line) for line in lines]

    def single_changes(self, lines: list[str]) -> list[list[str]]:
        """Split a line that changed in several places into variants with one small change each."""
        if len(lines) != 1 or len(self.old) != 1:
            return []
        old, new = _TOKEN.findall(self.old[0]), _TOKEN.findall(lines[0])
        matcher = SequenceMatcher(None, old, new, autojunk=False)
        changes = [change[1:] for change in matcher.get_opcodes() if change[0] != "equal"]
        if len(changes) < 2 or matcher.ratio() < _MIN_SIMILARITY:
            return []
        small = ((a, b, c, d) for a, b, c, d in changes if max(b - a, d - c) <= _MAX_CHANGED_TOKENS)
        return [["".join([*old[:a], *new[c:d], *old[b:]])] for a, b, c, d in small]

    def tokens(self, lines: Sequence[str]) -> list[str]:
        """Tokenize lines so that spacing and the style of quotes make no difference."""
        language = self.source.language
        tokens = [token for line in lines for token in [indentation(line), *language.tokens(line)]]
        return [token.replace("'", '"') if self.source.is_python else token for token in tokens]

    def distance(self, lines: Sequence[str]) -> int:
        """Count the tokens that change if `lines` replace `old`."""
        old = [line for line in self.old if self.source.language.tokens(line)]
        changes = SequenceMatcher(None, self.tokens(old), self.tokens(lines), False).get_opcodes()
        return sum(max(b - a, d - c) for kind, a, b, c, d in changes if kind != "equal")
