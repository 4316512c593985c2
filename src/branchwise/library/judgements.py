"""Making sense of what a user's callback returns or raises."""

import reprlib
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from branchwise.engine.errors import Exhausted, InputError, Outage, Unanswered
from branchwise.engine.node import Node
from branchwise.engine.objective import Evaluation, Objective
from branchwise.engine.scope import CURRENT, Elsewhere, Scope
from branchwise.engine.text import clip
from branchwise.engine.values import StateError, as_score, canonical, decode
from branchwise.library.calling import Inline

Callback = Callable[[Node], Any]
# As it is stored: a score alone, or [score, feedback, error] and perhaps a dict of further fields.
Judgement = float | list[Any]
_FATAL = (InputError, Outage, Exhausted)  # these end the run; any other exception only fails a node


@dataclass(frozen=True)
class Raised:
    cause: str
    trace: str


class _NoNumber(Exception):
    pass


def judgement(value: Any) -> Judgement:
    if not isinstance(value, Evaluation):
        value = Evaluation(value)
    feedback = _feedback(value.feedback)
    try:
        score = _number(value.score, "")
        more = {
            "metrics": _figures(value.metrics, "metric"),
            "cases": _figures(value.cases, "case"),
        }
        more = {name: figures for name, figures in more.items() if figures}
    except _NoNumber as error:
        return [None, feedback, str(error)]
    if more or not value.feasible:
        return [score, feedback, None, more | {"feasible": bool(value.feasible)}]
    return score if feedback == "" else [score, feedback, None]


def _feedback(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return decode(canonical(value))
    except StateError:
        return str(value)


def _number(value: Any, place: str) -> float:
    if (number := as_score(value)) is not None:
        return number
    fix = ""
    if isinstance(value, Mapping | tuple | list):
        fix = " Return a number, or Evaluation(score, feedback, metrics, cases)."
    raise _NoNumber(
        f"The evaluator returned {reprlib.repr(value)}{place}, not a finite number.{fix}"
    )


def _figures(given: Any, noun: str) -> dict[str, float]:
    """Here true and false are 1 and 0, as for a case that passes or fails."""
    if given is None:
        return {}
    if hasattr(given, "items"):
        pairs = given.items()
    elif noun == "case" and isinstance(given, Iterable) and not isinstance(given, str):
        pairs = enumerate(given)
    else:
        raise _NoNumber(
            f"An Evaluation's {noun}s are a dict of numbers, not {reprlib.repr(given)}."
        )
    figures = {}
    for name, value in pairs:
        is_truth = isinstance(value, bool) or getattr(value, "dtype", None) == "bool"
        number = int(value) if is_truth and not getattr(value, "ndim", 0) else value
        figures[str(name)] = _number(number, f" for the {noun} {name!r}")
    return figures


def judge(node: Node, result: Judgement, objective: Objective) -> None:
    if isinstance(result, list):
        node.score, node.feedback, node.error, *more = result
        for fields in more:
            node.metrics, node.cases = fields.get("metrics"), fields.get("cases")
            node.feasible = fields["feasible"]
    else:
        node.score = result
    node.goal = node.feasible and objective.reached(node.score)


def failure(error: BaseException, scope: Scope | Elsewhere) -> Raised:
    """Raises what ends the run, also if an SDK or a task group has wrapped it."""
    if scope.stop is not None:
        raise scope.stop
    pending = [error]
    while pending:
        if isinstance(inner := pending.pop(), BaseExceptionGroup):
            pending += inner.exceptions
        elif isinstance(inner, _FATAL) or not isinstance(inner, Exception):
            raise inner
        elif isinstance(inner.__cause__, InputError) and isinstance(scope, Elsewhere):
            raise inner.__cause__
    cause = "".join(traceback.format_exception_only(error)).strip()
    return Raised(clip(cause, 2000), clip("".join(traceback.format_exception(error)), 20_000))


def check_whole(scope: Scope | Elsewhere) -> None:
    """What a callback returns after it was refused a call is no result."""
    if scope.stop is not None and not isinstance(scope.stop, Unanswered):
        raise scope.stop


@dataclass
class Evaluate:
    """An evaluation on its way to an executor."""

    evaluate: Callback
    node: Node
    scope: Scope | Elsewhere

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluate, (self.evaluate, self.node, Elsewhere())

    async def __call__(self) -> Judgement | Raised:
        CURRENT.set(self.scope)
        try:
            return judgement(await Inline().result(self.evaluate, self.node))
        except (Exception, BaseExceptionGroup) as error:
            return failure(error, self.scope)

    def failed(self, cause: str) -> Judgement:
        return [None, "", cause]
