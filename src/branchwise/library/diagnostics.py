"""Warn the user about failing callbacks and ineffective budgets while a search runs."""

import logging

from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.run_state import RunState
from branchwise.engine.text import printable
from branchwise.library.evaluation import CallbackFailure, StoredEvaluation

log = logging.getLogger("branchwise")
_STEPS_BEFORE_WARNING = 3
# The names under which a run stores its first exception and its first invalid score.
_ERROR_KEYS = ("traceback", "no score")


def log_exception(run_state: RunState, who: str, trace: str) -> None:
    """Log a callback's traceback, if it is the first of the run."""
    if not run_state.learned.get("traceback"):
        run_state.learn("traceback", trace)
        shown = printable(trace)
        log.warning("The %s raised, and the search goes on. Its first error:\n%s", who, shown)


def log_evaluation(
    run_state: RunState, result: StoredEvaluation | CallbackFailure
) -> StoredEvaluation:
    """Return an evaluation in its stored form, and log the first failure of each kind."""
    if isinstance(result, CallbackFailure):
        log_exception(run_state, "evaluator", result.trace)
        return [None, "", result.cause]
    if isinstance(result, list) and result[2] and not run_state.learned.get("no score"):
        run_state.learn("no score", result[2])
        log.warning("A node failed, and the search goes on. %s", printable(result[2]))
    return result


def first_error(learned: dict[str, str | None]) -> str | None:
    return next(filter(None, map(learned.get, _ERROR_KEYS)), None)


def forget_errors(run_state: RunState) -> None:
    for name in _ERROR_KEYS:
        run_state.learn(name, None)


def watch_idle_budgets(run: Run) -> None:
    """Warn if a budget of calls, tokens or dollars sees no call in the first steps."""
    names = [name for name in run.plan.budget.limits() if name in ("calls", "tokens", "usd")]

    def check(_: list[Node]) -> None:
        if names and run.steps - len(run.open) > _STEPS_BEFORE_WARNING:
            if not run.state.ledger.spent.calls:
                log.warning(
                    "The budget of %s has seen no call in %d steps, so it limits nothing yet. It "
                    "counts the calls of a Model, and of an SDK that was given "
                    "http_client=branchwise.http_client().", " and ".join(names), run.steps - 1,
                )  # fmt: skip
            names.clear()

    if names:
        run.watch(check)
