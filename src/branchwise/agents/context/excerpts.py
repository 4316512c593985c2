"""Pick the parts of a long program, and of its tests, that are relevant to a failure."""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from branchwise.agents.context.chunks import Chunk, chunks, outline, render
from branchwise.agents.context.ranking import fit, word_scorer
from branchwise.engine.text import clip
from branchwise.models.replies import parse

# A chunk's weight, by the strongest reason to show it.
_REQUESTED, _IN_TRACEBACK, _IN_TASK, _EDITED, _IN_TESTS = 4.0, 3.0, 1.5, 1.2, 1.0
_SAME_WORDS = 0.6  # added for the chunk whose words best match the clues, and less for the others
_INNERMOST = 0.4  # added for the frame that raised, and less for each of its callers
_CALLED = 0.6  # the share of its caller's weight that a called function gets
_MAX_CALL_DEPTH = 6
# The harness's frames, "(in f, line 5: ...; in g, line 9: ...)", and Python's own.
_FRAME = re.compile(r'(?:(?:\(|; )in [\w<>.]+, |\(|solution\.py"?, )line (\d+)')
_CODE_WORD = re.compile(r"`([\w.]+)|([\w.]+)\(|(\w*(?:_|[a-z][A-Z]|\w\.\w)[\w.]*)")
_CONSTANT = re.compile(r"""(?<=["'])\w+(?=["'])|\b[A-Z][A-Z_]+\b""")
_OPERATORS = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "USub": "neg", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge",
    "In": "contains", "Subscript": "getitem", "For": "iter", "With": "enter",
}  # fmt: skip


@dataclass(frozen=True)
class Clues:
    """Hold what is known about a failure, for ranking the chunks of the program."""

    task: str
    feedback: str
    tests: str  # the source of the tests that failed
    requested: Sequence[str] = ()  # names that replies have mentioned, the latest first
    original: str = ""  # the program before any edit
    tries: int = 0  # earlier attempts that made no progress on this failure


@dataclass(frozen=True)
class Excerpt:
    """Hold the code that is shown, and the names of the definitions that are left out."""

    code: str
    outline: str


def excerpt(code: str, clues: Clues, budget: int) -> Excerpt:
    """Select the most relevant chunks of `code` within `budget` characters.

    The top chunks are always shown. The rest of the budget pages through the others, so that each
    further try sees different code.
    """
    weights = _weights(chunks(code), clues)
    ranked = sorted(chunks(code), key=lambda chunk: -weights[chunk])
    chosen = _fit([chunk for chunk in ranked if weights[chunk] >= _IN_TRACEBACK], budget)
    chosen += _fit([c for c in ranked[:3] if c not in chosen], budget // 2 - _size(chosen))
    rest, spare = [chunk for chunk in ranked if chunk not in chosen], budget - _size(chosen)
    pages: list[list[Chunk]] = []
    while len(pages) <= clues.tries and (page := _fit(rest, spare)):
        pages.append(page)
        rest = [chunk for chunk in rest if chunk not in page]
    if pages:
        chosen += pages[clues.tries % len(pages)]
    return Excerpt(render(code, chosen), outline(code, chosen, budget // 5))


def failed_tests(tests: str, feedback: str, budget: int) -> str:
    """Return the tests that the feedback names, with the imports and helpers that they use."""
    words = set(re.findall(r"\w+", feedback))

    def is_test(chunk: Chunk) -> bool:
        return any(name.startswith("test") for name in chunk.names) or chunk.text[:7] == "assert "

    def has_failed(chunk: Chunk) -> bool:
        if chunk.statement and isinstance(chunk.statement.node, ast.Assert):
            calls = (n for n in ast.walk(chunk.statement.node) if isinstance(n, ast.Call))
            return ast.unparse(next(calls, chunk.statement.node.test))[:200] in feedback
        return bool(chunk.names & words)

    failed = [chunk for chunk in chunks(tests) if is_test(chunk) and has_failed(chunk)]
    if not (chosen := _fit(failed, budget)):
        return clip(tests, budget)
    helpers = [chunk for chunk in chunks(tests) if not is_test(chunk)]
    for _ in range(2):
        used = set(re.findall(r"\w+", " ".join(chunk.text for chunk in chosen)))
        classes = {chunk.headers for chunk in chosen}
        needed = [
            chunk
            for chunk in helpers
            if chunk.names & used
            or (chunk.names & {"setUp", "setup_method"} and chunk.headers in classes)
        ]
        chosen += _fit([chunk for chunk in needed if chunk not in chosen], budget - _size(chosen))
    return render(tests, chosen)


def mentioned(code: str, reply: str) -> list[str]:
    """List the program's definitions that a reply names. In a short reply, any word counts."""
    words = re.findall(r"\w[\w.]*\w|\w", reply) if len(reply) < 300 else _code_words(reply)
    known = {
        name
        for chunk in chunks(code)
        for name in (chunk.title, *chunk.names, *chunk.title.split("."))
    }
    names = (word if word in known else word.rpartition(".")[2] for word in words)
    return list(dict.fromkeys(name for name in names if name and name in known))[:8]


def _cost(chunk: Chunk) -> int:
    return len(chunk.text) + 40  # for its headers and the comment that marks a gap


def _size(chosen: Iterable[Chunk]) -> int:
    return sum(map(_cost, chosen))


def _fit(ranked: Sequence[Chunk], budget: int) -> list[Chunk]:
    return fit(ranked, _cost, budget, max_skips=3)


def _code_words(text: str) -> list[str]:
    """Find the words that are in backticks, are called, or are spelled like identifiers."""
    return ["".join(groups).strip(".") for groups in _CODE_WORD.findall(text)]


def _references(node: ast.AST | None) -> set[str]:
    nodes = list(ast.walk(node)) if node else []
    attributes = {each.attr for each in nodes if isinstance(each, ast.Attribute)}
    return attributes | {each.id for each in nodes if isinstance(each, ast.Name)}


def _special_methods(node: ast.AST | None) -> set[str]:
    """Name the special methods that the node's operators and built-in functions may call."""
    kinds = {type(part).__name__ for part in ast.walk(node)} if node else set()
    names = {_OPERATORS[kind] for kind in kinds & _OPERATORS.keys()} | _references(node)
    return {f"__{name}__" for name in names}


class _Weights:
    """Track each chunk's relevance. Chunks with the same name share that name's weight."""

    def __init__(self, candidates: Sequence[Chunk]) -> None:
        self.of = dict.fromkeys(candidates, 0.0)
        self._by_name: dict[str, list[Chunk]] = defaultdict(list)
        for chunk in candidates:
            for name in {chunk.title, *chunk.names} - {""}:
                self._by_name[name].append(chunk)

    def at_least(self, candidates: Iterable[Chunk], weight: float) -> None:
        for chunk in candidates:
            self.of[chunk] = max(self.of[chunk], weight)

    def share(self, candidates: Sequence[Chunk], weight: float) -> None:
        self.at_least(
            candidates, weight / math.sqrt(len({chunk.title for chunk in candidates}) or 1)
        )

    def share_by_name(self, names: Iterable[str], weight: float) -> None:
        for name in names:
            named = self._by_name.get(name) or self._by_name.get(name.rpartition(".")[2], [])
            self.share(named, weight)

    def follow_calls(self) -> None:
        uses = {c: _references(c.statement.node) for c in self.of if c.statement}
        for _ in range(_MAX_CALL_DEPTH):
            for chunk, names in uses.items():
                if self.of[chunk]:
                    self.share_by_name(names, min(self.of[chunk], _IN_TASK) * _CALLED)


def _weights(candidates: Sequence[Chunk], clues: Clues) -> dict[Chunk, float]:
    weights, tests = _Weights(candidates), parse(clues.tests)
    weights.share_by_name(_code_words(clues.task), _IN_TASK)
    weights.share_by_name(re.findall(r"\w+", clues.task), _IN_TASK / 3)
    in_tests = _references(tests) or set(re.findall(r"\w+", clues.tests))
    weights.share_by_name(
        [*in_tests, *_special_methods(tests), *_code_words(clues.feedback)], _IN_TESTS
    )
    # A constant such as "count" or ROUND_UP often selects code that is named after it.
    titles = {chunk: _stems(chunk.title) for chunk in candidates}
    for constant in filter(None, map(_stems, _CONSTANT.findall(clues.tests))):
        weights.share([chunk for chunk in candidates if constant <= titles[chunk]], _IN_TASK)
    weights.at_least(
        (c for c in candidates if clues.original and c.text not in clues.original), _EDITED
    )
    for index, depth in _frames(clues.feedback):
        weights.at_least(
            (c for c in candidates if index in c.lines), _IN_TRACEBACK + _INNERMOST / (1 + depth)
        )
    weights.follow_calls()
    for chunk, similarity in _similarity(
        candidates, f"{clues.task} {clues.feedback} {clues.tests}"
    ).items():
        weights.of[chunk] += _SAME_WORDS * similarity
    for rank, name in enumerate(clues.requested):
        named = (c for c in candidates if name in (c.title, *c.title.split("."), *c.names))
        weights.at_least(named, _REQUESTED + 1 / (1 + rank))
    return weights.of


def _frames(feedback: str) -> Iterator[tuple[int, int]]:
    """Yield each traceback line's index, and its distance from the innermost frame."""
    for failure in feedback.split("\n"):
        for depth, number in enumerate(reversed(_FRAME.findall(failure))):
            yield int(number) - 1, depth


def _stems(text: str) -> set[str]:
    return {word.lower()[:6] for word in re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", text)}


def _similarity(candidates: Sequence[Chunk], text: str) -> dict[Chunk, float]:
    """Score each chunk from 0 to 1 by the rare words it shares with `text`, favouring its name."""
    wanted = _stems(text)
    shared = {chunk: _stems(f"{chunk.title} {chunk.text}") & wanted for chunk in candidates}
    rarity = word_scorer(shared.values(), lambda count: math.log(len(candidates) / count) ** 2)
    scores = {
        chunk: rarity(words) / (1 + len(chunk.text) / 1500)
        + 2 * rarity(words & _stems(chunk.title))
        for chunk, words in shared.items()
    }
    best = max(scores.values(), default=0) or 1
    return {chunk: score / best for chunk, score in scores.items()}
