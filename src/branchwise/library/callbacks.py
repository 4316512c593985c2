"""Calling a user's evaluator, and making sense of what comes back."""

import inspect
import reprlib
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.objective import Evaluation
from branchwise.engine.scope import CURRENT, Elsewhere, Scope
from branchwise.engine.text import clip
from branchwise.engine.tree import Node
from branchwise.engine.values import as_score

Callback = Callable[[Node], Any]
# A score alone, or else [score, feedback, error, traceback].
Judgement = float | list[Any]
FATAL = (InputError, Outage)  # these end the run; any other exception only fails a node


def judgement(value: Any) -> Judgement:
    feedback = ""
    if isinstance(value, Evaluation):
        value, feedback = value.score, "" if value.feedback is None else str(value.feedback)
    if (score := as_score(value)) is None:
        error = f"The evaluator returned {reprlib.repr(value)}, not a finite number."
        return [None, feedback, error, None]
    return [score, feedback, None, None] if feedback else score


def failure(error: Exception) -> list[Any]:
    cause = "".join(traceback.format_exception_only(error)).strip()
    return [None, "", clip(cause, 2000), clip("".join(traceback.format_exception(error)), 20_000)]


def is_async(callback: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (callback, type(callback).__call__)))


@dataclass
class Evaluate:
    """An evaluation on its way to an executor."""

    evaluate: Callback
    node: Node
    scope: Scope | Elsewhere

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluate, (self.evaluate, self.node, Elsewhere())

    async def __call__(self) -> Judgement:
        CURRENT.set(self.scope)
        try:
            value = self.evaluate(self.node)
            return judgement(await value if inspect.isawaitable(value) else value)
        except FATAL:
            raise
        except Exception as error:
            return failure(error)

    def failed(self, cause: str) -> Judgement:
        return [None, "", cause, None]
