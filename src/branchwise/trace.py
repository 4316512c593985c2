"""Learn from a finished search: report on it, suggest rubric changes, and distill a prompt.

The functions take a `SearchState`, a `Result`, or the folder or name of any stored run. At most
eight nodes reach a prompt. The default model is `shadow_eval.judge_model` in branchwise.yaml, or
else the configured one.
"""

import json
import os
from typing import Any

import pydantic

from branchwise.config import sources
from branchwise.engine.errors import InputError
from branchwise.engine.objective import Objective
from branchwise.engine.text import clip
from branchwise.library.result import Result
from branchwise.library.state import SearchNode, SearchState, state_of
from branchwise.models.model import Model
from branchwise.models.prompts import Prompts
from branchwise.models.request import Request, prompted
from branchwise.runs import folders
from branchwise.runs.stored import Stored

__all__ = [
    "RubricChange", "TraceReport", "Tuning", "build_tree_search_trace_report",
    "distill_tree_search_path", "tune_tree_search_evaluator",
]  # fmt: skip
Trace = SearchState | Result | str | os.PathLike[str]
_HIGH_SCORE, _MAX_OVERRATED, _MAX_UNDERRATED, _MAX_STEPS = 0.8, 5, 3, 8


class TraceReport(pydantic.BaseModel):
    """Summarise a search by its winning path and its high-scoring dead ends."""

    objective: str
    goal_reached: bool
    total_nodes: int  # the root included
    best_node_id: int | None
    best_score: float | None
    winner_path: list[SearchNode]  # from the root
    high_score_dead_ends: list[SearchNode]  # those that were expanded first, then by score
    maximize: bool = True


class RubricChange(pydantic.BaseModel):
    """Suggest one change to the evaluator's rubric."""

    change: str
    node_ids: list[int]  # the misjudged nodes that call for it


class Tuning(pydantic.BaseModel):
    suggestions: list[RubricChange]


def _state(trace: Trace) -> SearchState:
    if isinstance(trace, SearchState):
        return trace
    if isinstance(trace, Result):
        return state_of(trace.tree, trace.best, trace.solved, trace.stop_reason, "")
    if not isinstance(trace, str | os.PathLike):
        raise InputError(f"Give a SearchState, a Result, or a run's folder or name, not {trace!r}.")
    run = Stored.read(folders.find(os.fspath(trace)))
    objective = run.objective or "\n".join(run.identity.get("instructions", ()))
    reached = run.status in ("solved", "self_tested", "improved")
    return state_of(run.history.tree, run.best, reached, run.end["stop_reason"], objective)


def build_tree_search_trace_report(state: Trace, objective: str | None = None) -> TraceReport:
    """Find a search's winning path and dead ends, without a model.

    Scores that are minimised, or lie outside 0 to 1, are scaled to their range.

    A dead end is a node that scores 0.8 or more on that scale, and leads to no winner.
    """
    state = _state(state)
    nodes, path = {node.id: node for node in state.nodes}, list[SearchNode]()
    number = state.best_node_id
    while number is not None and len(path) < len(nodes):
        path.append(nodes[number])
        number = path[-1].parent_id
    merit = Objective(state.maximize).merit
    scores = {node.id: merit(node.score) for node in state.nodes if node.score is not None}
    low, high = min(scores.values(), default=0), max(scores.values(), default=1)
    if state.maximize and 0 <= low <= high <= 1:
        low, high = 0, 1
    # Another node as good as the winner is an answer too, and so not misjudged.
    best = scores.get(path[0].id) if path and state.goal_reached else None
    productive = {node.id for node in path} | {n for n, score in scores.items() if score == best}
    for node in reversed(state.nodes):
        if node.id in productive and node.parent_id is not None:
            productive.add(node.parent_id)
    expanded = {node.parent_id for node in state.nodes}
    threshold = low + _HIGH_SCORE * (high - low)
    dead = [n for n, score in scores.items() if n not in productive and score >= threshold]
    dead.sort(key=lambda n: (n not in expanded, -scores[n]))
    return TraceReport(
        objective=objective or state.objective,
        goal_reached=state.goal_reached,
        total_nodes=len(nodes),
        best_node_id=state.best_node_id,
        best_score=path[0].score if path else None,
        winner_path=path[::-1],
        high_score_dead_ends=[nodes[n] for n in dead],
        maximize=state.maximize,
    )


def _judge(model: Model | None) -> Model:
    return model or Model(sources.load_model().judge_model)


def _shown(node: SearchNode, context_budget: int) -> dict[str, Any]:
    text = node.candidate if isinstance(node.candidate, str) else json.dumps(node.candidate)
    feedback = clip(node.feedback, context_budget // 4)
    return {"score": node.score, "text": clip(text, context_budget * 3 // 4), "feedback": feedback}


async def _prompt(
    model: Model,
    name: str,
    report: TraceReport,
    variables: dict[str, Any],
    **groups: list[SearchNode],
) -> str:
    context_budget = (await model.caller.client().profile(model.caller.scope())).context_budget // 2
    for group, nodes in groups.items():
        variables = variables | {
            group: [_shown(node, context_budget // len(groups) // len(nodes)) for node in nodes]
        }
    prompts = Prompts(["branchwise.library"], model.caller.config.prompts)
    return prompts(
        name, report=report, objective=clip(report.objective, context_budget // 3), **variables
    )


async def tune_tree_search_evaluator(report: TraceReport, model: Model | None = None) -> Tuning:
    """Suggest changes to the evaluator's rubric, from the nodes that it misjudged.

    If it misjudged none, no model is called.
    """
    merit, steps = Objective(report.maximize).merit, report.winner_path[1:-1]
    overrated = report.high_score_dead_ends[:_MAX_OVERRATED]
    # A step towards the winner was underrated if a dead end, or its own parent, outscored it.
    threshold = max((merit(node.score) for node in overrated), default=float("-inf"))
    underrated = [
        node
        for parent, node in zip(report.winner_path, steps, strict=False)
        if node.score is not None and merit(node.score) < max(threshold, merit(parent.score))
    ]
    underrated = sorted(underrated, key=lambda node: merit(node.score))[:_MAX_UNDERRATED]
    suggestions = []
    for nodes in filter(None, (overrated, underrated)):
        model = _judge(model)
        direction = "lower" if (nodes is overrated) == report.maximize else "higher"
        variables = {
            "overrated": nodes is overrated,
            "opening": f"Score a candidate {direction} when",
        }
        prompt = await _prompt(
            model, "tune", report, variables, winner=report.winner_path[-1:], misjudged=nodes
        )
        # One question for each kind of misjudgement ties the answer to its nodes, on any model.
        request = Request(
            prompted(prompt), temperature=0.3, opening=str(variables["opening"]), stop="\n"
        )
        reply = await model.caller.client().complete(model.caller.scope(), request, "tune")
        if reply.cut_off or not reply.text.strip():
            raise ValueError(f"{model.name} returned an empty or truncated rubric change.")
        suggestions.append(RubricChange(change=reply.text.strip(), node_ids=[n.id for n in nodes]))
    return Tuning(suggestions=suggestions)


async def distill_tree_search_path(
    state: Trace, objective: str | None = None, model: Model | None = None
) -> str:
    """Write a prompt that applies the winning path's method to similar problems."""
    report = build_tree_search_trace_report(state, objective)
    path = [node for node in report.winner_path if node.candidate is not None]
    if not path:
        raise InputError("The search has no scored node, so there is no path to distill.")
    if len(path) > _MAX_STEPS:  # evenly spaced, with both ends
        path = [path[round(i * (len(path) - 1) / (_MAX_STEPS - 1))] for i in range(_MAX_STEPS)]
    judge = _judge(model)
    return str(await judge.aask(await _prompt(judge, "distill", report, {}, path=path)))
