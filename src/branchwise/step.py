"""Provide `TreeSearchStep`: a beam search (A*) whose proposer and evaluator receive prompts.

Describe the search with a `TreeSearchStep`, wrap it in a `Runner`, and await `gather_result`.
"""

import contextlib
import heapq
import inspect
import itertools
import json
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import pydantic

from branchwise.engine.budget import Budget, Usage
from branchwise.engine.errors import InputError, whole_number
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.node import Node
from branchwise.engine.objective import Evaluation, Objective
from branchwise.engine.run import Plan
from branchwise.engine.steps import Choice
from branchwise.engine.tree import Tree
from branchwise.engine.values import as_score, canonical, digest
from branchwise.library.arguments import SearchSpec
from branchwise.library.dispatch import Dispatcher, dispatcher_for
from branchwise.library.problem import Callbacks, Space
from branchwise.library.proposals import drained, listed
from branchwise.library.search import run_search
from branchwise.library.state import SearchState, state_of
from branchwise.models.callbacks import VERDICT, as_evaluation, candidates_schema
from branchwise.models.model import Model
from branchwise.policies.astar import AStar, Entry
from branchwise.report.format import STOPS, number
from branchwise.runs import folders

__all__ = [
    "PipelineContext", "Runner", "SearchState", "StepResult", "TreeSearchStep", "gather_result",
]  # fmt: skip
log = logging.getLogger("branchwise")
_MARKER = "Candidate:"
_CHARACTERS_PER_TOKEN = 4


class PipelineContext(pydantic.BaseModel):
    """Carry the objective into a step, and the finished search's tree out of it."""

    model_config = pydantic.ConfigDict(extra="allow")

    initial_prompt: str = ""  # the objective
    tree_search_state: SearchState | None = None


@dataclass(frozen=True)
class StepResult:
    """Hold a step's outcome, its best candidate, and what it cost."""

    success: bool
    output: Any  # the best candidate, even without success
    feedback: str
    context: PipelineContext
    usage: Usage


@dataclass(frozen=True)
class TreeSearchStep:
    """Configure a search. `proposer` and `evaluator` are models or functions of a prompt.

    A prompt has the form below, and `Candidate:` appears in it only once. The proposer's prompt
    then asks for the next steps. The evaluator returns a number, or a dict with a "score".

        Primary Objective: <the objective>

        Path Summary:
        <one line of JSON for each ancestor>

        Candidate:
        <text as it is, or else one line of JSON>

    Args:
        branching_factor: The most candidates that are kept from one proposal.
        beam_width: The most nodes that wait to be expanded.
        max_depth: The limit on a path's length.
        goal_score_threshold: The score of a goal.
        require_goal: If false, the best node found is a success. If true, only a goal is, and the
            nodes that fell out of the beam come back when it is empty.
        candidate_validator: Returns false for a candidate that is to be dropped unevaluated.
        cost_function: Returns the cost of a whole path, from `(candidate, parent, depth,
            evaluation)`, `(candidate, depth)` or `(candidate)`, where `parent` is a node. By
            default a step costs 1. The estimate of the remaining cost is 1 minus the score.
        max_iterations: The limit on expansions.
        path_max_tokens: Bounds the path summary, at four characters a token.
    """

    name: str
    proposer: Callable[[str], Any] | Model
    evaluator: Callable[[str], Any] | Model
    branching_factor: int = 3
    beam_width: int = 3
    max_depth: int = 5
    goal_score_threshold: float = 1.0
    require_goal: bool = False
    candidate_validator: Callable[[Any], Any] | None = None
    cost_function: Callable[..., float] | None = None
    max_iterations: int | None = None
    path_max_tokens: int = 2000

    def __post_init__(self) -> None:
        for name in ("branching_factor", "beam_width", "max_depth"):
            whole_number(name, getattr(self, name))
        whole_number("max_iterations", self.max_iterations or 0, least=0)
        whole_number("path_max_tokens", self.path_max_tokens, least=0)
        if as_score(goal := self.goal_score_threshold) is None:
            raise InputError(f"goal_score_threshold must be a number, not {goal!r}.")
        for name in ("proposer", "evaluator"):
            if not (callable(given := getattr(self, name)) or isinstance(given, Model)):
                raise InputError(
                    f"{name} must be a function of a prompt, or a Model, not {given!r}."
                )


class _BeamSearch(AStar):
    """Run A* with a beam. With `require_goal`, refill an empty beam from the dropped nodes."""

    def __init__(self, step: TreeSearchStep) -> None:
        super().__init__(beam=step.beam_width, max_depth=step.max_depth)
        self._backtracks, self._left = step.require_goal, step.max_iterations
        self._dropped: list[Entry] = []
        self.stop_reason: str | None = None

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        choice = super().choose(tree, rng)
        if choice and self._left == 0:
            self.stop_reason, choice = "max_iterations", None
        return choice

    def opened(self, choice: Choice) -> None:
        super().opened(choice)
        self._left = self._left and self._left - 1  # None stays None, and 0 stays 0

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        super().closed(choice, nodes, usage)
        if not self._frontier:
            count = min(self.beam or 0, len(self._dropped))
            self._frontier = [heapq.heappop(self._dropped) for _ in range(count)]

    def _drop(self, entries: list[Entry]) -> None:
        for entry in entries if self._backtracks else ():
            heapq.heappush(self._dropped, entry)


class _Prompting:
    """Adapt the step's prompt-based proposer and evaluator to callbacks that take a node."""

    def __init__(self, step: TreeSearchStep, objective: str, dispatcher: Dispatcher) -> None:
        self._step, self._objective = step, objective.replace(_MARKER, "Candidate -")
        self._dispatcher = dispatcher
        self._proposer = (
            step.proposer if isinstance(step.proposer, Model) else drained(step.proposer)
        )

    def _prompt(self, node: Node) -> str:
        # The nearest ancestors matter most, so they are added first.
        lines, room, ancestor = [], self._step.path_max_tokens * _CHARACTERS_PER_TOKEN, node.parent
        while ancestor is not None:
            entry = {"depth": ancestor.depth, "candidate": ancestor.state, "score": ancestor.score}
            if ancestor.feedback != "":
                entry["feedback"] = ancestor.feedback
            line = _json_line(entry)
            if (room := room - len(line) - 1) < 0:
                break
            lines.append(line)
            ancestor = ancestor.parent
        state = node.state
        path = "\n".join(["Path Summary:", *reversed(lines)])
        candidate = state if isinstance(state, str) else _json_line(state)
        return f"Primary Objective: {self._objective}\n\n{path}\n\n{_MARKER}\n{candidate}"

    async def propose(self, node: Node) -> list[Any]:
        count = self._step.branching_factor
        prompt = f"{self._prompt(node)}\n\nPropose {count} next steps."
        if isinstance(self._proposer, Model):
            # Next steps take the shape of the start: text, objects or lists.
            kind = {"{": "object", "[": "array"}.get(node.text[0], "string")
            kind = "number" if as_score(node.state) is not None else kind
            answer = await self._proposer.aask(prompt, candidates_schema({"type": kind}, count))
            proposed = answer["candidates"]
        else:
            proposed = await listed(await self._dispatcher.result(self._proposer, prompt))
        kept: dict[str, Any] = {}
        for candidate in proposed:
            if len(kept) < count and await self._is_valid(text := canonical(candidate)):
                kept[text] = candidate
        return list(kept.values())

    async def _is_valid(self, text: str) -> bool:
        """Run the validator. A candidate that makes it raise counts as invalid."""
        if (validator := self._step.candidate_validator) is None:
            return True
        try:
            return bool(await self._dispatcher.result(validator, json.loads(text)))
        except (LookupError, TypeError, ValueError, AttributeError):
            return False

    async def evaluate(self, node: Node) -> Any:
        evaluator, prompt = self._step.evaluator, self._prompt(node)
        if isinstance(evaluator, Model):
            ask = "Score how close this is to the objective: 1 only if it fully meets it."
            return as_evaluation(await evaluator.aask(f"{prompt}\n\n{ask}", VERDICT))
        value = await self._dispatcher.result(evaluator, prompt)
        has_score = isinstance(value, Mapping) and "score" in value
        return as_evaluation(dict(value)) if has_score else value


def _json_line(value: Any) -> str:
    line = json.dumps(value, ensure_ascii=False).replace(_MARKER, "Candidate\\u003a")
    # JSON leaves these three as they are, and `splitlines` breaks at them.
    return line.translate({0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"})


def _path_cost(function: Callable[..., float] | None) -> Callable[[Node, Node], float]:
    if function is None:
        return lambda parent, child: float(child.depth)
    signature = inspect.signature(function)
    for arity in (4, 2, 1, 0):
        try:
            signature.bind(*itertools.repeat(None, arity))
            break
        except TypeError:
            continue
    if not arity:
        raise InputError(
            "cost_function must take (candidate, parent, depth, evaluation), (candidate, depth) "
            "or (candidate)."
        )

    def cost(parent: Node, child: Node) -> float:
        evaluation = Evaluation(
            child.score or 0.0, child.feedback, child.metrics, child.cases, child.feasible
        )
        rest = {4: (parent, child.depth, evaluation), 2: (child.depth,), 1: ()}[arity]
        if (total := as_score(given := function(child.state, *rest))) is None:
            raise InputError(f"cost_function must return a finite number, not {given!r}.")
        return total

    return cost


@dataclass(frozen=True)
class Runner:
    """Configure how a step runs and where it is stored.

    With `persist_state` and no `run_dir`, the run is named after the step and its input. Running it
    again then logs a warning, and resumes it or returns its result even if a callback has changed.
    `budget`, `workers` and `retry_failed` are as for `search`.
    """

    step: TreeSearchStep
    context_model: type[PipelineContext] = PipelineContext
    persist_state: bool = True
    run_dir: str | os.PathLike[str] | None = None
    budget: Budget | None = None
    workers: int = 1
    retry_failed: bool = False


def _build_spec(runner: Runner, start: str, objective: str) -> SearchSpec:
    step = runner.step
    goal, judged_by_model = float(step.goal_score_threshold), isinstance(step.evaluator, Model)
    space = Space(
        start, _path_cost(step.cost_function),
        depth_matters=True,
        first_goal_ends=step.cost_function is None,  # with equal costs, the first is the cheapest
        scores_start=not judged_by_model,  # a model tends to overrate the bare task
    )  # fmt: skip
    identity = {"start": start, "objective": objective, "goal": goal}
    identity["judged_by_model"] = judged_by_model
    identity |= {name: value for name, value in vars(step).items() if isinstance(value, int | str)}
    identity["cost_function"] = step.cost_function is not None
    folder = None if runner.run_dir is None else Path(runner.run_dir).absolute()
    if folder is None and runner.persist_state:
        folder = folders.named(f"{step.name[:60]}-{digest(canonical(identity))[:10]}")
        if (folder / FILE_NAME).exists():
            log.warning(
                "The step %r has run on this input before, so the proposals and scores in %s are "
                "reused. If a callback or a model has changed, rename the step or pass "
                "persist_state=False. To resume without this warning, pass run_dir.",
                step.name, folder,
            )  # fmt: skip
    identity.pop("max_iterations", None)  # a limit, which a resume may raise
    identity.pop("goal_score_threshold", None)  # stored as `goal`, whether int or float
    plan = Plan(
        "search", identity, runner.budget or Budget(), folder=folder, workers=runner.workers,
        objective=Objective(goal=goal), counts_steps=False,
    )  # fmt: skip
    return SearchSpec(plan, space, _BeamSearch(step))


async def gather_result(
    runner: Runner, data: Any, initial_context_data: Mapping[str, Any] | None = None
) -> StepResult:
    """Run the step from the start state `data`, or resume it."""
    whole_number("workers", runner.workers)
    step, context = runner.step, runner.context_model(**(initial_context_data or {}))
    if context.tree_search_state is not None:
        log.warning(
            "The tree_search_state that was passed in is ignored: it is only a report. To go on "
            "with that search, run the same step on the same input with the same Runner(run_dir=…)."
        )
    objective = context.initial_prompt or (data if isinstance(data, str) else step.name)
    spec = _build_spec(runner, canonical(data), objective)
    with contextlib.ExitStack() as cleanup:
        calls = _Prompting(step, objective, dispatcher_for(runner.workers, cleanup))
        callbacks = Callbacks({"": calls.propose}, calls.evaluate, runner.retry_failed)
        result = await run_search(spec, callbacks)
    best, stop = result.best, result.stop_reason
    context.tree_search_state = state_of(result.tree, best, result.solved, stop, objective)
    # The start alone, with nothing found below it, is not a success.
    found = any(node.score is not None for node in result.tree.nodes[1:])
    success = result.solved or (found and not step.require_goal)
    feedback = STOPS.get(stop, "The budget ran out.")
    if not result.solved:
        goal = float(step.goal_score_threshold)
        feedback = (
            f"No candidate reached the goal of {number(goal)}. {feedback}\n{result.error or ''}"
        )
    return StepResult(success, best and best.state, feedback.strip(), context, result.usage)
