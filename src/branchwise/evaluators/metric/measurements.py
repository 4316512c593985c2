"""The same files are measured once in a search, whichever experiments arrive at them."""

import asyncio
from collections import defaultdict
from typing import cast

from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.env.shell import Reading
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.evaluator import Evaluator
from branchwise.runs.experiment import Experiment, experiment

OF_THE_FILES = ("tree", "samples", "breach", "shortfall")


class Measurements:
    """By git's name for each tree of files."""

    def __init__(self, run: Run, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._known: dict[str, tuple[Reading, Experiment]] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.first: dict[str, Node] = {}  # the earliest node with those files
        self._added(run.tree.nodes)
        run.watch(self._added)

    def _added(self, nodes: list[Node]) -> None:
        for node in nodes:
            data = experiment(node)
            if "tree" in data and self.first.setdefault(data["tree"], node) is node:
                reading = Reading(
                    score=node.score, error=node.error, output=data["output"],
                    seconds=data["seconds"], metrics=node.metrics or {}, cases=node.cases or {},
                    scores=data["scores"],
                )  # fmt: skip
                facts = {name: value for name, value in data.items() if name in OF_THE_FILES}
                self._known[data["tree"]] = reading, cast(Experiment, facts)

    def has(self, tree: str) -> bool:
        return tree in self.first

    async def of(self, scope: Scope, workspace: Workspace) -> tuple[Reading, Experiment]:
        tree = await workspace.worktrees.repository.tree_of(workspace.head)
        async with self._turns[tree]:
            if tree not in self._known:
                reading, facts = await self._evaluator.measure(scope, workspace)
                if reading.get("exceeded"):  # as on a busy machine, so it may go better next time
                    return reading, facts
                self._known[tree] = reading, facts | {"tree": tree}
        reading, facts = self._known[tree]
        return reading, facts.copy()
