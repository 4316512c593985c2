"""Adapt a user's `propose` and `evaluate` callbacks to the engine's `Problem`.

This is the hot path: a cheap node costs a few microseconds here.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import isawaitable
from time import monotonic
from typing import Any

from branchwise.engine.journal.records import Call
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.steps import Step
from branchwise.engine.tasks import together
from branchwise.engine.values import canonical, digest
from branchwise.library import diagnostics
from branchwise.library.dispatch import dispatcher_for
from branchwise.library.duplicates import PathCost, SeenStates
from branchwise.library.evaluation import (
    Callback,
    CallbackFailure,
    RemoteEvaluation,
    StoredEvaluation,
    apply_evaluation,
    raise_if_halted,
    to_failure,
    to_stored,
)
from branchwise.library.proposals import drained, listed

PROPOSER_FAILED = "proposer_failed"


class _GoalReached(Exception):
    """Cancel the evaluation of a node's siblings, once that node has reached the goal."""


@dataclass(frozen=True)
class Space:
    """Describe the states to search: the start, the cost of a path, and how they are encoded."""

    start: str
    path_cost: PathCost | None = None
    depth_matters: bool = False  # a shallower path to a known state is worth a node
    first_goal_ends: bool = True
    scores_start: bool = True
    write: Callable[[Any], str] = canonical

    def known(self, run: Run) -> SeenStates:
        known = SeenStates(run.tree.merge_equal, self.path_cost, self.depth_matters)
        known.recall(run.tree.nodes)
        return known


@dataclass(frozen=True)
class Callbacks:
    proposers: Mapping[str, Callback]
    evaluate: Callback
    retry_failed: bool = False


class CallbackProblem:
    """Expand nodes through the user's callbacks, and record each callback's result."""

    def __init__(self, run: Run, space: Space, callbacks: Callbacks) -> None:
        self._run, self._space, self._run_state = run, space, run.state
        self._proposers = {name: drained(each) for name, each in callbacks.proposers.items()}
        self._evaluate, self._retries = callbacks.evaluate, callbacks.retry_failed
        self._objective, self._resumed = run.tree.objective, run.steps > 0
        self._known, self._reader = space.known(run), run.tree.reader
        self._dispatcher = dispatcher_for(run.plan.workers, run.state.cleanup)
        self._evaluating: dict[str, asyncio.Event] = {}
        self.stop_reason: str | None = None
        if self._objective.goal is not None:
            self._look_for_goal(run.tree.nodes)
            run.watch(self._look_for_goal)

    def _look_for_goal(self, nodes: list[Node]) -> None:
        if self._space.first_goal_ends and any(node.goal for node in nodes):
            self.stop_reason = "goal"

    async def create_root(self, step: Step, scope: Scope) -> None:
        root = Node(None, self._space.start, self._reader)
        if self._space.scores_start and root.text != "null":
            with self._dispatcher:
                await self._score(root, root.text, step)
        self._known.recall([root])
        step.nodes.append(root)

    async def expand(self, step: Step, scope: Scope) -> None:
        parent, known = self._run.tree.nodes[step.choice.parent], self._known
        try:
            with self._dispatcher:
                texts = await self._propose(parent, step, scope)
                if self._run.plan.workers > 1:
                    children = (Node(parent, text, self._reader) for text in dict.fromkeys(texts))
                    await together(self._add_child(child, step) for child in children)
                else:
                    prefix = known.prefix(parent)
                    for text in texts:
                        node, name = Node(parent, text, self._reader), prefix + text
                        if name not in known.first:
                            await self._score(node, name, step)
                        if known.admits(name, node):
                            step.nodes.append(node)
                            if node.goal and self._space.first_goal_ends:
                                return
        except _GoalReached:
            return
        if not step.nodes and not step.outcome:
            step.outcome = "only_known_states" if texts else "no_proposals"

    async def reevaluate(self, failed: Node) -> None:
        """Evaluate a failed node again. It is not charged to the node budget twice."""
        again = Node(failed.parent, failed.text, self._reader)
        async with self._run.workers.free:
            if not self.stop_reason:
                with self._dispatcher:
                    await self._score(again, self._known.name(again), None)
                self._known.price(again)
                self._run.replace_outcome(failed, again)
                self._look_for_goal([failed])

    def _recall(self, key: str) -> Call | None:
        """Take a receipt from before the resume, unless it is a failure to retry."""
        receipt = self._run_state.recall(key)
        if receipt and self._retries:
            result = receipt["result"]
            has_failed = isinstance(result, list) and result[:1] == [None]
            return None if result is None or has_failed else receipt
        return receipt

    async def _propose(self, parent: Node, step: Step, scope: Scope) -> list[str]:
        proposers, key = self._proposers, f"{scope.path}/propose"
        texts: list[str] | None
        if self._resumed and (receipt := self._recall(key)):
            texts = receipt["result"]
        else:
            CURRENT.set(scope)
            started, texts, action, write = monotonic(), [], step.choice.action, self._space.write
            try:
                for propose in [proposers[action]] if action in proposers else proposers.values():
                    states = self._dispatcher.call(propose, parent)
                    if type(states) is not list:
                        states = await self._dispatcher.wait(listed(states, write))
                    texts += map(write, states)
            except (Exception, BaseExceptionGroup) as error:
                texts = None
                diagnostics.log_exception(
                    self._run_state, "proposer", to_failure(error, scope).trace
                )
            if scope.stop is not None:
                raise_if_halted(scope)
            if self._run_state.journal is not None:
                scope.receipt(key, "propose", texts, started)
        step.outcome = PROPOSER_FAILED if texts is None else ""
        return texts or []

    async def _add_child(self, node: Node, step: Step) -> None:
        """Add a child once its state is evaluated, here or by another step."""
        name = self._known.name(node)
        while name in self._evaluating:
            await self._evaluating[name].wait()
        if name not in self._known.first:
            self._evaluating[name] = asyncio.Event()
            try:
                async with self._run.workers.free:
                    await self._score(node, name, step)
            finally:
                self._evaluating.pop(name).set()
        if self._known.admits(name, node):
            step.nodes.append(node)
            if node.goal and self._space.first_goal_ends:
                raise _GoalReached

    async def _score(self, node: Node, name: str, step: Step | None) -> None:
        # Keyed by the state, so that whichever step has it after a resume finds the receipts.
        key = "state/" + (name if len(name) < 40 else digest(name))
        result: StoredEvaluation | CallbackFailure
        if self._resumed and (receipt := self._recall(key)):
            return apply_evaluation(node, receipt["result"], self._objective)
        run_state, workers = self._run_state, self._run.workers
        scope, started = Scope(run_state, step, key), monotonic() if run_state.journal else 0.0
        if charged := 1 if step is not None and step.number else 0:
            scope.charge_node()
        CURRENT.set(scope)
        if workers.remote:
            result = await self._dispatcher.wait(
                workers.place(RemoteEvaluation(self._evaluate, node, scope))
            )
        else:
            try:
                value = self._dispatcher.call(self._evaluate, node)
                if type(value) is not float or value - value:  # nonzero (NaN) unless finite
                    value = to_stored(
                        await self._dispatcher.wait(value) if isawaitable(value) else value
                    )
                result = value
            except (Exception, BaseExceptionGroup) as error:
                result = to_failure(error, scope)
        if scope.stop is not None:
            raise_if_halted(scope)
        if type(result) is float and self._objective.goal is None:
            node.score = result
        else:
            result = diagnostics.log_evaluation(run_state, result)
            apply_evaluation(node, result, self._objective)
        if run_state.journal is not None:
            scope.receipt(key, "evaluate", result, started, charged)
