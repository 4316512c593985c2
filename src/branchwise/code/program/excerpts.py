"""Choosing the parts of a long program, and of its tests, that bear on a failure."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from branchwise.code.program.listing import Piece, listing, outline, pieces
from branchwise.engine.text import clip
from branchwise.models.replies import parse

_ASKED, _RAISED, _IN_TASK, _TOUCHED, _IN_TESTS, _SAME_WORDS = 4.0, 3.0, 1.5, 1.2, 1.0, 0.6
_INNERMOST = 0.4  # more, for the frame that raised, and less for each of its callers
_CALLED = 0.6  # of its caller's weight
_DEEPEST_CALL = 6
# The harness's frames, "(in f, line 5: ...; in g, line 9: ...)", and Python's own.
_FRAME = re.compile(r'(?:(?:\(|; )in [\w<>.]+, |\(|solution\.py"?, )line (\d+)')
_LIKE_CODE = re.compile(r"`([\w.]+)|([\w.]+)\(|(\w*(?:_|[a-z][A-Z]|\w\.\w)[\w.]*)")
_OPTION = re.compile(r"""(?<=["'])\w+(?=["'])|\b[A-Z][A-Z_]+\b""")
_OPERATORS = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "USub": "neg", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge",
    "In": "contains", "Subscript": "getitem", "For": "iter", "With": "enter",
}  # fmt: skip


@dataclass(frozen=True)
class Clues:
    task: str
    feedback: str
    tests: str  # those that failed
    asked: Sequence[str] = ()  # names that replies have mentioned, the latest first
    start: str = ""  # the program before any edit
    tries: int = 0  # that got no further with this failure


@dataclass(frozen=True)
class Excerpt:
    code: str
    outline: str


def excerpt(code: str, clues: Clues, room: int) -> Excerpt:
    """The likeliest pieces always. The rest of the room shows others with each try."""
    weights = _weights(pieces(code), clues)
    ranked = sorted(pieces(code), key=lambda piece: -weights[piece])
    chosen = _fitting([piece for piece in ranked if weights[piece] >= _RAISED], room)
    chosen += _fitting([p for p in ranked[:3] if p not in chosen], room // 2 - _size(chosen))
    rest, spare = [piece for piece in ranked if piece not in chosen], room - _size(chosen)
    pages: list[list[Piece]] = []
    while len(pages) <= clues.tries and (page := _fitting(rest, spare)):
        pages.append(page)
        rest = [piece for piece in rest if piece not in page]
    if pages:
        chosen += pages[clues.tries % len(pages)]
    return Excerpt(listing(code, chosen), outline(code, chosen, room // 5))


def failed_tests(tests: str, feedback: str, room: int) -> str:
    """The tests that the feedback names, and what they need."""
    words = set(re.findall(r"\w+", feedback))

    def is_test(piece: Piece) -> bool:
        return any(name.startswith("test") for name in piece.names) or piece.text[:7] == "assert "

    def has_failed(piece: Piece) -> bool:
        if piece.statement and isinstance(piece.statement.node, ast.Assert):
            calls = (n for n in ast.walk(piece.statement.node) if isinstance(n, ast.Call))
            return ast.unparse(next(calls, piece.statement.node.test))[:200] in feedback
        return bool(piece.names & words)

    failed = [piece for piece in pieces(tests) if is_test(piece) and has_failed(piece)]
    if not (chosen := _fitting(failed, room)):
        return clip(tests, room)
    helpers = [piece for piece in pieces(tests) if not is_test(piece)]
    for _ in range(2):
        used = set(re.findall(r"\w+", " ".join(piece.text for piece in chosen)))
        classes = {piece.context for piece in chosen}
        needed = [
            piece
            for piece in helpers
            if piece.names & used
            or (piece.names & {"setUp", "setup_method"} and piece.context in classes)
        ]
        chosen += _fitting([piece for piece in needed if piece not in chosen], room - _size(chosen))
    return listing(tests, chosen)


def mentioned(code: str, reply: str) -> list[str]:
    """The program's definitions that a reply speaks of. In a brief reply, any word may be one."""
    words = re.findall(r"\w[\w.]*\w|\w", reply) if len(reply) < 300 else _code_words(reply)
    known = {
        name
        for piece in pieces(code)
        for name in (piece.title, *piece.names, *piece.title.split("."))
    }
    found = (word if word in known else word.rpartition(".")[2] for word in words)
    return list(dict.fromkeys(word for word in found if word and word in known))[:8]


def _size(chosen: Iterable[Piece]) -> int:
    return sum(len(piece.text) + 40 for piece in chosen)


def _fitting(ranked: Sequence[Piece], room: int) -> list[Piece]:
    """As many as fit, in order. A few that are too long are passed over."""
    chosen, misses = [], 0
    for piece in ranked:
        if (size := _size([piece])) <= room:
            chosen.append(piece)
            room -= size
        elif chosen and (misses := misses + 1) > 3:
            break
    return chosen


def _code_words(text: str) -> list[str]:
    return ["".join(groups).strip(".") for groups in _LIKE_CODE.findall(text)]


def _references(node: ast.AST | None) -> set[str]:
    found = set()
    for part in ast.walk(node) if node else ():
        if isinstance(part, ast.Attribute):
            found.add(part.attr)
        elif isinstance(part, ast.Name):
            found.add(part.id)
    return found


def _special_methods(node: ast.AST | None) -> set[str]:
    """Those that its operators and built-in functions may call."""
    kinds = {type(part).__name__ for part in ast.walk(node)} if node else set()
    names = {_OPERATORS[kind] for kind in kinds & _OPERATORS.keys()} | _references(node)
    return {f"__{name}__" for name in names}


class _Weights:
    """How likely each piece is to matter. A name's weight is shared by all that bear it."""

    def __init__(self, parts: Sequence[Piece]) -> None:
        self.of = dict.fromkeys(parts, 0.0)
        self._bearers: dict[str, list[Piece]] = defaultdict(list)
        for piece in parts:
            for name in {piece.title, *piece.names} - {""}:
                self._bearers[name].append(piece)

    def lift(self, parts: Iterable[Piece], weight: float) -> None:
        for piece in parts:
            self.of[piece] = max(self.of[piece], weight)

    def share(self, parts: Sequence[Piece], weight: float) -> None:
        self.lift(parts, weight / math.sqrt(len({piece.title for piece in parts}) or 1))

    def name(self, names: Iterable[str], weight: float) -> None:
        for name in names:
            found = self._bearers.get(name) or self._bearers.get(name.rpartition(".")[2], [])
            self.share(found, weight)

    def follow_calls(self) -> None:
        uses = {p: _references(p.statement.node) for p in self.of if p.statement}
        for _ in range(_DEEPEST_CALL):
            for piece, names in uses.items():
                if self.of[piece]:
                    self.name(names, min(self.of[piece], _IN_TASK) * _CALLED)


def _weights(parts: Sequence[Piece], clues: Clues) -> dict[Piece, float]:
    weights, tests = _Weights(parts), parse(clues.tests)
    weights.name(_code_words(clues.task), _IN_TASK)
    weights.name(re.findall(r"\w+", clues.task), _IN_TASK / 3)
    in_tests = _references(tests) or set(re.findall(r"\w+", clues.tests))
    weights.name([*in_tests, *_special_methods(tests), *_code_words(clues.feedback)], _IN_TESTS)
    # An option such as "count" or ROUND_UP often selects code that is named after it.
    titles = {piece: _words(piece.title) for piece in parts}
    for option in filter(None, map(_words, _OPTION.findall(clues.tests))):
        weights.share([piece for piece in parts if option <= titles[piece]], _IN_TASK)
    weights.lift((p for p in parts if clues.start and p.text not in clues.start), _TOUCHED)
    for index, depth in _frames(clues.feedback):
        weights.lift((p for p in parts if index in p.lines), _RAISED + _INNERMOST / (1 + depth))
    weights.follow_calls()
    for piece, likeness in _likeness(parts, f"{clues.task} {clues.feedback} {clues.tests}").items():
        weights.of[piece] += _SAME_WORDS * likeness
    for rank, name in enumerate(clues.asked):
        named = (p for p in parts if name in (p.title, *p.title.split("."), *p.names))
        weights.lift(named, _ASKED + 1 / (1 + rank))
    return weights.of


def _frames(feedback: str) -> Iterator[tuple[int, int]]:
    """The index of each line on the way to a failure, and how many calls lie between them."""
    for failure in feedback.split("\n"):
        for depth, number in enumerate(reversed(_FRAME.findall(failure))):
            yield int(number) - 1, depth


def _words(text: str) -> set[str]:
    return {word.lower()[:6] for word in re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", text)}


def _likeness(parts: Sequence[Piece], text: str) -> dict[Piece, float]:
    """From 0 to 1: how many rare words a piece shares with the text. Its name counts most."""
    wanted = _words(text)
    shared = {piece: _words(f"{piece.title} {piece.text}") & wanted for piece in parts}
    counts = Counter(word for words in shared.values() for word in words)

    def rarity(words: set[str]) -> float:
        return math.fsum(math.log(len(parts) / counts[word]) ** 2 for word in words)

    scores = {
        piece: rarity(words) / (1 + len(piece.text) / 1500)
        + 2 * rarity(words & _words(piece.title))
        for piece, words in shared.items()
    }
    best = max(scores.values(), default=0) or 1
    return {piece: score / best for piece, score in scores.items()}
