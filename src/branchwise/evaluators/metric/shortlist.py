"""Choose the experiments that meet the last test, and their order, by a race where need be."""

import itertools
import logging
from collections.abc import Sequence
from functools import partial
from typing import TypedDict

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.values import digest
from branchwise.evaluators.metric import wins
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.race import Field, Ranking
from branchwise.evaluators.metric.rounds import Interleaver
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.standings import Standings
from branchwise.evaluators.metric.time_reserve import MAX_TRIED, reading_seconds
from branchwise.runs.attempt import attempt

log = logging.getLogger("branchwise")
_SHARE_OF_TIME = 0.6  # of what is left, that a race plans to use


class _Order(TypedDict):
    nodes: list[int]  # in which they are tested
    leader: int | None  # the best, if a smaller change that is as good goes before it


class Shortlist:
    """Rank the experiments that could win. Among tied ones, the smallest change goes first."""

    def __init__(self, meter: Meter, interleaver: Interleaver) -> None:
        self._meter, self._interleaver, self._run = meter, interleaver, meter.run
        self._repository = meter.environment.worktrees.repository
        self._orders: dict[str, _Order] = {}

    async def among(
        self, nodes: Sequence[Node], standing: Node | None, standards: Standards
    ) -> tuple[list[Node], Node | None]:
        """List those to test, and name the leader if a smaller change has been put before it.

        `standing` is the winner so far, if there is one. Nodes that rank below it are left out.
        The same nodes never race twice, also after a resume.
        """
        tree = self._run.tree
        nodes = list(filter(tree.objective.feasible, nodes))
        smaller = {attempt(n)["replaces"]: n for n in nodes if "replaces" in attempt(n)}
        # One whose larger form is not among them stands for itself.
        smaller = {old: n for old, n in smaller.items() if tree[old] in (*nodes, standing)}
        rivals = [*filter(None, [standing]), *(n for n in nodes if n not in smaller.values())]
        smaller = {old: n for old, n in smaller.items() if wins.verdict(tree, n) != "worse"}
        if (key := digest(str([node.id for node in rivals]))) not in self._orders:
            work = partial(self._ordered, key, rivals, standing, standards)
            self._orders[key] = await self._run.scope.child(f"race-{key}").once("race", None, work)
        order = self._orders[key]
        ranked = (n for each in order["nodes"] for n in (smaller.get(each), tree[each]) if n)
        chosen = list(itertools.takewhile(lambda node: node is not standing, ranked))
        return chosen[:MAX_TRIED], None if order["leader"] is None else tree[order["leader"]]

    async def _ordered(
        self, key: str, rivals: list[Node], standing: Node | None, standards: Standards
    ) -> _Order:
        tree, unit = self._run.tree, self._meter.schema.units.get(SCORE, "")
        distinct: dict[str, Node] = {}  # by their files, so that no change is tried twice
        for node in sorted(rivals, key=lambda node: -tree.objective.merit(node.score)):
            files = await self._repository.tree_of(node.state["commit"])
            if files not in distinct or node is standing:
                distinct[files] = node
        field = Field(tree, Standings(tree), standards.constraints, unit)
        ranked = field.hopefuls(list(distinct.values()), standing)
        if not ranked:
            return _Order(nodes=[], leader=None)
        contenders = field.contenders(ranked, standards.repeats)
        ranking = await self._raced(key, field, contenders, standards.repeats)
        ranked, tied = field.after(ranking, contenders, ranked)
        base, lines = tree[0].state["commit"], self._repository.lines_changed
        sizes = {node: await lines(base, node.state["commit"]) for node in tied if len(tied) > 1}
        first = min(sizes, key=sizes.__getitem__, default=ranked[0])
        numbers = [node.id for node in dict.fromkeys([first, *ranked])]
        return _Order(nodes=numbers, leader=None if first is ranked[0] else ranked[0].id)

    async def _raced(
        self, key: str, field: Field, contenders: list[Node], repeats: int
    ) -> Ranking | None:
        run = self._run
        seconds = _SHARE_OF_TIME * run.state.ledger.seconds_left()
        race = field.race(contenders, repeats, seconds / reading_seconds(attempt(run.tree[0])), key)
        if race is None:
            return None
        log.info("Racing experiments %s.", ", ".join(str(node.id) for node in contenders))
        commits = [node.state["commit"] for node in contenders]
        try:
            async with in_time(run):
                scope = run.scope.child(f"race-{key}")
                return await self._interleaver.carry_out(scope, race, commits)
        except Exhausted:
            return None
