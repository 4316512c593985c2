"""Convert what a user's evaluator returns or raises into a node's score, feedback or error."""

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
from branchwise.library.dispatch import InlineDispatcher

Callback = Callable[[Node], Any]
# Either a score, or [score, feedback, error] with an optional dict of further fields.
StoredEvaluation = float | list[Any]
_FATAL = (InputError, Outage, Exhausted)  # these end the run; any other exception only fails a node


@dataclass(frozen=True)
class CallbackFailure:
    """Describe an exception from a callback, by its message and its traceback."""

    cause: str
    trace: str


class _InvalidScore(Exception):
    pass


def to_stored(value: Any) -> StoredEvaluation:
    """Convert an evaluator's return value to the form that the journal stores."""
    if not isinstance(value, Evaluation):
        value = Evaluation(value)
    feedback = _feedback(value.feedback)
    try:
        score = _number(value.score, "")
        more = {
            "metrics": _named_numbers(value.metrics, "metric"),
            "cases": _named_numbers(value.cases, "case"),
        }
        more = {name: numbers for name, numbers in more.items() if numbers}
    except _InvalidScore as error:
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
    raise _InvalidScore(
        f"The evaluator returned {reprlib.repr(value)}{place}, not a finite number.{fix}"
    )


def _named_numbers(given: Any, noun: str) -> dict[str, float]:
    """Validate an evaluation's metrics or cases. True and False count as 1 and 0."""
    if given is None:
        return {}
    if hasattr(given, "items"):
        pairs = given.items()
    elif noun == "case" and isinstance(given, Iterable) and not isinstance(given, str):
        pairs = enumerate(given)
    else:
        raise _InvalidScore(
            f"An Evaluation's {noun}s are a dict of numbers, not {reprlib.repr(given)}."
        )
    numbers = {}
    for name, value in pairs:
        is_boolean = isinstance(value, bool) or getattr(value, "dtype", None) == "bool"
        number = int(value) if is_boolean and not getattr(value, "ndim", 0) else value
        numbers[str(name)] = _number(number, f" for the {noun} {name!r}")
    return numbers


def apply_evaluation(node: Node, result: StoredEvaluation, objective: Objective) -> None:
    """Set a node's score and related fields from a stored evaluation."""
    if isinstance(result, list):
        node.score, node.feedback, node.error, *more = result
        for fields in more:
            node.metrics, node.cases = fields.get("metrics"), fields.get("cases")
            node.feasible = fields["feasible"]
    else:
        node.score = result
    node.goal = node.feasible and objective.reached(node.score)


def to_failure(error: BaseException, scope: Scope | Elsewhere) -> CallbackFailure:
    """Describe a callback's exception, or re-raise it if it must end the run.

    Such an error is also recognised when an SDK or a task group has wrapped it.
    """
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
    return CallbackFailure(
        clip(cause, 2000), clip("".join(traceback.format_exception(error)), 20_000)
    )


def raise_if_halted(scope: Scope | Elsewhere) -> None:
    """Discard a callback's result, by raising, if the callback caught a run-ending error."""
    if scope.stop is not None and not isinstance(scope.stop, Unanswered):
        raise scope.stop


@dataclass
class RemoteEvaluation:
    """Carry one evaluation to an executor. This is a `Measurement`."""

    evaluate: Callback
    node: Node
    scope: Scope | Elsewhere

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteEvaluation, (self.evaluate, self.node, Elsewhere())

    async def __call__(self) -> StoredEvaluation | CallbackFailure:
        CURRENT.set(self.scope)
        try:
            return to_stored(await InlineDispatcher().result(self.evaluate, self.node))
        except (Exception, BaseExceptionGroup) as error:
            return to_failure(error, self.scope)

    def failed(self, cause: str) -> StoredEvaluation:
        return [None, "", cause]
