"""Run one infill step: cut a few holes, ask for several fillings of each, and keep the best."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from branchwise.code.infill import holes, prompts
from branchwise.code.infill.holes import Cut
from branchwise.code.infill.record import Asked, Hole, Record
from branchwise.code.infill.source import Source
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Tree
from branchwise.engine.values import canonical, digest
from branchwise.evaluators.fault_localization import Suspect
from branchwise.models.client import Client
from branchwise.models.fitting import TooLong
from branchwise.models.replies import parse

_FILLINGS_PER_HOLE = 4
_HOLES_PER_STEP = 3  # a hole of the kind "rest" uses up a whole step
_SMALL_CHANGE = 4  # tokens; after a larger improvement, the step keeps looking for a smaller one
_PARTLY_FIXED = 1.2  # the weight of a line whose last change helped but left tests failing


class InfillEvaluator(Protocol):
    """Give access to one node's code, and score changes to it."""

    async def suspects(self) -> list[Suspect]: ...

    async def source(self, path: str) -> Source: ...

    async def score(self, path: str, content: bytes, slack: float) -> float:
        """Score the code with this file replaced. Return 0 if the failing tests still fail.

        A filling may loop for ever, so it gets a short timeout, multiplied by `slack`.
        """


@dataclass(frozen=True)
class Change:
    """Hold the new content of one file, and how well it did."""

    path: str
    content: bytes
    summary: str
    score: float = 0.0
    distance: int = 0
    votes: int = 1  # how often the model gave it

    @property
    def rank(self) -> tuple[float, float]:
        """Order by score, then prefer a small change that the model gave often."""
        return self.score, -self.distance / self.votes


class InfillSearch:
    """Search for one improvement to `parent`, skipping what earlier steps have tried on it."""

    def __init__(
        self,
        evaluator: InfillEvaluator,
        client: Client,
        scope: Scope,
        task: str,
        parent: Node,
        tree: Tree,
    ) -> None:
        self._evaluator, self._client, self._scope, self._task = evaluator, client, scope, task
        self._parent = parent
        earlier = [record for node in tree if node.parent is parent and (record := _record(node))]
        self._slack = 1 + len(earlier) / 4
        self._asked = [Asked(Hole(*hole), is_new) for r in earlier for hole, is_new in r["asked"]]
        self._tried = {name for record in earlier for name in record["tried"]}
        self._record = Record(asked=[], tried=[], answered=False, gained=None)
        self._shared = 0.0  # the fraction of the last prompt that a server can have cached

    async def best(self) -> Change | None:
        """Return the best change that beats the parent's score, if there is one."""
        return next(iter(await self.gather(1)), None)

    async def gather(self, count: int) -> list[Change]:
        """Return up to `count` changes that pass, or else the best that beats the parent's score.

        If `count` is over 1, the step ends at the first hole with a filling that passes. The caller
        then compares the fillings, and decides whether to look further.
        """
        gains: list[Change] = []  # the best first
        try:
            for cut in await self._cuts():
                for change in await self._changes(cut):
                    last = gains[count - 1 : count]
                    if last and last[0].score == 1 and change.rank[1] <= last[0].rank[1]:
                        break
                    change = await self._scored(change)
                    if change.score > (self._parent.score or 0.0):
                        gains = sorted([*gains, change], key=lambda each: each.rank, reverse=True)
                    if gains and gains[0] is change:
                        self._record["gained"] = cut.hole
                if gains and (gains[0].distance <= _SMALL_CHANGE or gains[0].score == 1 < count):
                    break
        except Exhausted:
            if not gains:
                raise
        return [change for change in gains[:count] if change.score == 1] or gains[:1]

    @property
    def node_data(self) -> dict[str, Any]:
        """Return the data to store on the new node."""
        return {"refill": self._record, "shared": self._shared}

    @property
    def failure(self) -> str:
        """Explain why the step found no change."""
        if not self._record["asked"]:
            return "The failure points to no line that could be rewritten."
        tried, asked = len(self._record["tried"]), len(self._record["asked"])
        return f"No edit helped.\nIt tried {plural(tried, 'edit')} at {plural(asked, 'place')}."

    async def _cuts(self) -> list[Cut]:
        cuts, remaining = list[Cut](), _HOLES_PER_STEP
        times = Counter(hole for hole, _ in self._asked)
        suspects = [
            (path, line, weight * holes.complexity(await self._evaluator.source(path), line))
            for path, line, weight in await self._evaluator.suspects()
        ]
        if (record := _record(self._parent)) and record["gained"]:
            path, _, line = record["gained"]
            suspects.append((path, line + 1, _PARTLY_FIXED))
        for hole in holes.ranked(suspects, self._asked):
            if cut := Cut.of(await self._evaluator.source(hole.path), hole, times[hole]):
                remaining -= _HOLES_PER_STEP if hole.kind == "rest" else 1
                if remaining < 0:
                    break
                cuts.append(cut)
        return cuts

    async def _changes(self, cut: Cut) -> list[Change]:
        """Ask for fillings of a hole, and return the untried ones, most promising first."""
        votes, lines_of = Counter[str](), dict[str, list[str]]()
        fillings = list(filter(None, map(cut.lines, await self._fillings(cut))))
        for lines in [*fillings, *(part for each in fillings for part in cut.single_changes(each))]:
            name = digest(canonical([cut.hole.path, cut.hole.line, cut.end, cut.tokens(lines)]))
            votes[name] += 1
            lines_of.setdefault(name, lines)
        changes = []
        for name, lines in lines_of.items():
            if name not in self._tried and (distance := cut.distance(lines)):
                self._tried.add(name)
                self._record["tried"].append(name)
                content = cut.source.spliced(cut.hole.line, cut.end, lines)
                summary = _summary(cut, lines)
                changes.append(Change(cut.hole.path, content, summary, 0.0, distance, votes[name]))
        self._record["asked"].append(Asked(cut.hole, bool(changes)))
        if cut.source.is_python:
            changes = [c for c in changes if parse(c.content.decode("utf-8-sig", "replace"))]
        return sorted(changes, key=lambda change: change.rank, reverse=True)

    async def _fillings(self, cut: Cut) -> list[str]:
        count = min(_FILLINGS_PER_HOLE, (await self._client.profile(self._scope)).fillings)
        request, fillings = prompts.request(cut, self._task, count), list[str]()
        self._shared = request.shared / len(request.news())
        for _ in range(-(-_FILLINGS_PER_HOLE // count)):
            try:
                fillings += (await self._client.complete(self._scope, request, "refill")).fillings
            except TooLong:
                break
        self._record["answered"] |= bool(fillings)
        return fillings

    async def _scored(self, change: Change) -> Change:
        evaluate = partial(self._evaluator.score, change.path, change.content, self._slack)
        name = digest(change.content.decode(errors="replace"))
        score = await self._scope.once("filling", [change.path, name], evaluate)
        return replace(change, score=score)


def _record(node: Node) -> Record | None:
    return (node.data or {}).get("refill")


def _summary(cut: Cut, lines: list[str]) -> str:
    place, new = f"line {cut.hole.line + 1} of {cut.hole.path}", one_line(" ".join(lines), 200)
    if cut.hole.kind == "gap":
        return f"Add {place}: {new}"
    return f"Change {place}{' onwards' if len(cut.old) > 1 else ''}: {new}"
