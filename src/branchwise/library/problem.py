"""States as nodes. This is the hot path: a cheap node costs a few microseconds here."""

import asyncio
import contextvars
import logging
import reprlib
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from inspect import isawaitable
from time import monotonic
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.engine.run import Run
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.steps import Step
from branchwise.engine.tasks import together
from branchwise.engine.text import printable
from branchwise.engine.tree import Node
from branchwise.engine.values import canonical, digest
from branchwise.library.callbacks import (
    FATAL,
    Callback,
    Evaluate,
    Judgement,
    failure,
    is_async,
    judgement,
)

log = logging.getLogger("branchwise")
MAX_PROPOSALS = 1_000_000  # from one call, so that an endless generator is an error


class _Found(Exception):
    """A goal makes its siblings' evaluations pointless."""


@dataclass(frozen=True)
class Space:
    """What is searched."""

    start: str
    proposers: Mapping[str, Callback]
    evaluate: Callback
    path_cost: Callable[[Node, Node], float] | None = None
    depth_matters: bool = False  # a shallower path to a known state is worth a node
    first_goal_ends: bool = True
    scores_start: bool = True


class Callbacks:
    def __init__(self, run: Run, space: Space) -> None:
        self._run, self._space, self._account = run, space, run.account
        self._objective, self._resumed = run.tree.objective, run.steps > 0
        self.stop_reason: str | None = None
        self.goals: list[Node] = []
        self._known: dict[str, Node] = {}  # each state's first node
        self._rivals: dict[str, list[Node]] = {}  # and its later ones
        self._evaluating: dict[str, asyncio.Event] = {}
        self._threads: ThreadPoolExecutor | None = None  # None: callbacks run inline
        if run.plan.workers > 1:
            # Open steps can be proposing while as many evaluations run.
            self._threads = ThreadPoolExecutor(2 * run.plan.workers, "branchwise-callback")
            run.account.cleanup.callback(self._threads.shutdown, wait=False, cancel_futures=True)
        self._added(run.tree.nodes)
        run.watch(self._added)

    def _added(self, nodes: list[Node]) -> None:
        known = self._known
        for node in nodes:
            if known.setdefault(node.text, node) is not node:
                rivals = self._rivals.setdefault(node.text, [])
                if node not in rivals:
                    rivals.append(node)
            if node.goal:
                self.goals.append(node)
                if self._space.first_goal_ends:
                    self.stop_reason = "goal"

    async def plant(self, step: Step, scope: Scope) -> None:
        root = Node(None, self._space.start)
        if self._space.scores_start and root.text != "null":
            await self._score(root, step)
        step.nodes.append(root)

    async def expand(self, step: Step, scope: Scope) -> None:
        parent = self._run.tree.nodes[step.choice.parent]
        texts = await self._propose(parent, step, scope)
        try:
            if self._threads is None:
                for text in texts:
                    await self._child(Node(parent, text), step)
            else:
                children = (Node(parent, text) for text in dict.fromkeys(texts))
                await together(self._child_in_turn(child, step) for child in children)
        except _Found:
            return
        if not step.nodes and not step.outcome:
            step.outcome = "only_known_states" if texts else "no_proposals"

    async def _propose(self, parent: Node, step: Step, scope: Scope) -> list[str]:
        proposers, key = self._space.proposers, f"{scope.path}/propose"
        texts: list[str] | None
        if self._resumed and (receipt := self._account.recall(key)):
            texts = receipt["result"]
        else:
            CURRENT.set(scope)
            started, texts, action = monotonic(), [], step.choice.action
            try:
                for propose in [proposers[action]] if action in proposers else proposers.values():
                    if self._threads is None or is_async(propose):
                        states = propose(parent)
                    else:
                        states = await self._on_thread(_drained(propose), parent)
                    states = states if type(states) is list else await listed(states)
                    texts += map(canonical, states)
            except FATAL:
                raise
            except Exception as error:
                texts = None
                self._keep_first("proposer", failure(error)[3])
            scope.receipt(key, "propose", texts, started)
        if texts is None:
            step.outcome = "proposer_failed"
        return texts or []

    async def _child_in_turn(self, node: Node, step: Step) -> None:
        """Waits for any other evaluation of the same state, and then for a free worker."""
        text = node.text
        while text in self._evaluating:
            await self._evaluating[text].wait()
        if text in self._known:
            return await self._child(node, step)
        self._evaluating[text] = asyncio.Event()
        try:
            async with self._run.workers.free:
                await self._child(node, step)
        finally:
            self._evaluating.pop(text).set()

    async def _child(self, node: Node, step: Step) -> None:
        first = self._known.get(node.text)
        if first is None:
            await self._score(node, step)
        elif first.score is None or not (self._space.path_cost or self._space.depth_matters):
            return
        else:
            node.score, node.feedback, node.goal = first.score, first.feedback, first.goal
            node.twin = first.id  # -1 if the step that evaluated it is still open
        if self._space.path_cost is not None and node.score is not None and node.parent is not None:
            node.cost = self._space.path_cost(node.parent, node)
        if first is None:
            self._known[node.text] = node
        elif any(self._beats(rival, node) for rival in (first, *self._rivals.get(node.text, ()))):
            return
        else:
            self._rivals.setdefault(node.text, []).append(node)
        step.nodes.append(node)
        if node.goal and self._space.first_goal_ends:
            raise _Found

    def _beats(self, rival: Node, node: Node) -> bool:
        is_deeper = self._space.depth_matters and rival.depth > node.depth
        return rival.cost <= node.cost and not is_deeper

    async def _score(self, node: Node, step: Step) -> None:
        # Keyed by the state, so that whichever step has it after a resume finds the receipts.
        key = "state/" + (node.text if len(node.text) < 40 else digest(node.text))
        result: Judgement
        if self._resumed and (receipt := self._account.recall(key)):
            result = receipt["result"]
        else:
            scope, started = Scope(self._account, step, key), monotonic()
            evaluate, charged = self._space.evaluate, 1 if step.number else 0
            if charged:
                scope.charge_node()
            CURRENT.set(scope)
            if self._run.workers.remote:
                result = await self._run.workers.place(Evaluate(evaluate, node, scope))
            else:
                try:
                    if self._threads is None or is_async(evaluate):
                        result = evaluate(node)
                    else:
                        result = await self._on_thread(evaluate, node)
                    if type(result) is not float or result - result:  # that is NaN unless finite
                        result = judgement(await result if isawaitable(result) else result)
                except FATAL:
                    raise
                except Exception as error:
                    result = failure(error)
            if isinstance(result, list) and (trace := result.pop()):
                self._keep_first("evaluator", trace)
            if self._account.journal is not None:
                scope.receipt(key, "evaluate", result, started, charged)
        if isinstance(result, list):
            node.score, node.feedback, node.error = result
        else:
            node.score = result
        if self._objective.goal is not None:
            node.goal = self._objective.reached(node.score)

    async def _on_thread(self, callback: Callback, node: Node) -> Any:
        def call() -> Any:
            try:
                return callback(node)
            except StopIteration as error:  # a future cannot carry it, and would never resolve
                raise RuntimeError("the callback raised StopIteration") from error

        context = contextvars.copy_context()
        return await asyncio.get_running_loop().run_in_executor(self._threads, context.run, call)

    def _keep_first(self, who: str, trace: str) -> None:
        if "traceback" not in self._account.learned:
            self._account.learn("traceback", trace)
            shown = printable(trace)
            log.warning("The %s raised, and the search goes on. Its first error:\n%s", who, shown)


def _drained(propose: Callback) -> Callback:
    """A generator's work happens as it is read, and that too belongs on the thread."""

    def call(node: Node) -> Any:
        states = propose(node)
        return _bounded(states) if hasattr(states, "__next__") else states

    return call


def _bounded(states: Iterable[Any]) -> list[Any]:
    return _checked([state for _, state in zip(range(MAX_PROPOSALS + 1), states, strict=False)])


def _checked(states: list[Any]) -> list[Any]:
    if len(states) > MAX_PROPOSALS:
        raise InputError(f"propose gave over {MAX_PROPOSALS:,} states at once. Give fewer.")
    return states


async def listed(states: Any) -> list[Any]:
    if isawaitable(states):
        states = await states
    if states is None:
        return []
    if isinstance(states, AsyncIterable):
        found = []
        async for state in states:
            found.append(state)
            _checked(found)
        return found
    if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable):
        raise InputError(
            f"propose must return a list of states, not {reprlib.repr(states)}. "
            "Put a single state in a list."
        )
    is_set = isinstance(states, set | frozenset)
    return sorted(states, key=canonical) if is_set else _bounded(states)
