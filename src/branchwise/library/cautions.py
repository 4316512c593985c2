"""What a user must hear of while a search goes on."""

import logging

from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.run_state import RunState
from branchwise.engine.text import printable
from branchwise.library.judgements import Judgement, Raised

log = logging.getLogger("branchwise")
_SEVERAL_STEPS = 3
# Under these names a run remembers its first exception, and its first value that was no score.
_CAUSES = ("traceback", "no score")


def raised(run_state: RunState, who: str, trace: str) -> None:
    if not run_state.learned.get("traceback"):
        run_state.learn("traceback", trace)
        shown = printable(trace)
        log.warning("The %s raised, and the search goes on. Its first error:\n%s", who, shown)


def heeded(run_state: RunState, result: Judgement | Raised) -> Judgement:
    """The result as it is stored. The first failure of each kind is told."""
    if isinstance(result, Raised):
        raised(run_state, "evaluator", result.trace)
        return [None, "", result.cause]
    if isinstance(result, list) and result[2] and not run_state.learned.get("no score"):
        run_state.learn("no score", result[2])
        log.warning("A node failed, and the search goes on. %s", printable(result[2]))
    return result


def first_error(learned: dict[str, str | None]) -> str | None:
    return next(filter(None, map(learned.get, _CAUSES)), None)


def forget_errors(run_state: RunState) -> None:
    for name in _CAUSES:
        run_state.learn(name, None)


def watch_idle_budgets(run: Run) -> None:
    """A budget that sees no call bounds nothing, though its owner thinks that it does."""
    names = [name for name in run.plan.budget.limits() if name in ("calls", "tokens", "usd")]

    def look(_: list[Node]) -> None:
        if names and run.steps - len(run.open) > _SEVERAL_STEPS:
            if not run.state.ledger.spent.calls:
                log.warning(
                    "The budget of %s has seen no call in %d steps, so it bounds nothing yet. It "
                    "counts the calls of a Model, and of an SDK that was given "
                    "http_client=branchwise.http_client().", " and ".join(names), run.steps - 1,
                )  # fmt: skip
            names.clear()

    if names:
        run.watch(look)
