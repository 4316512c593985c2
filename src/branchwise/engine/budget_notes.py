"""Record why a budget may fall short, so that a run can name the cause when it ends.

Each note maps the names of `Budget`'s fields to amounts.
"""

import logging
import math

from branchwise.engine.budget import Usage, used
from branchwise.engine.run_state import RunState
from branchwise.engine.text import plural

log = logging.getLogger("branchwise")
NEEDED = "needed"  # the least that the call which was refused had to reserve
ATTEMPT = "likely attempt"  # what one attempt is likely to take
RETRIES = "retries"  # what failed calls have taken, with their `count` and the last `cause`


def amount(name: str, value: float) -> str:
    """Format an amount of calls, tokens or dollars."""
    if name == "usd":
        return f"${value:.2f}" if value >= 1 else f"${value:.4f}"
    return plural(int(value), name.removesuffix("s"))


def note_refused_call(state: RunState, least: Usage, fix: str = "") -> None:
    """Record what a call needed that the budget could not pay for. Say so if it was the first."""
    needed = {name: value for name, value in _beyond_budget(state, least) if name != "calls"}
    if state.learned.get(NEEDED) != needed:
        state.learn(NEEDED, needed)
        if not state.ledger.spent.calls:
            amounts = " and ".join(amount(name, value) for name, value in needed.items())
            log.warning(
                "%s", f"The budget affords no call. The first needs {amounts}. {fix}".strip()
            )


def note_likely_attempt(state: RunState, likely: Usage) -> None:
    """Warn, before anything is spent, if the budget is below what an attempt is likely to take."""
    if state.ledger.spent.calls or ATTEMPT in state.learned:
        return
    if over := dict(_beyond_budget(state, likely)):
        state.learn(ATTEMPT, over)
        limits = state.ledger.budget.limits()
        log.warning(
            "The budget of %s may be too small: one attempt is likely to take about %s. If it runs "
            "out, `branchwise resume` with a larger one goes on where it stopped.",
            " and ".join(amount(name, limits[name]) for name in over),
            " and ".join(amount(name, value) for name, value in over.items()),
        )


def note_retry(state: RunState, cause: str, lost: Usage, seconds: float) -> None:
    """Add a failed call, and the wait that follows it, to the run's tally."""
    with state.ledger.lock:
        tally, more = state.learned.get(RETRIES, {}), used(0, lost, seconds) | {"count": 1}
        summed = {name: round(tally.get(name, 0) + value, 6) for name, value in more.items()}
        state.learn(RETRIES, summed | {"cause": cause})


def _beyond_budget(state: RunState, usage: Usage) -> list[tuple[str, float]]:
    """List the parts of a usage that exceed what is left of the budget. Dollars are rounded up."""
    limits, spent = state.ledger.budget.limits(), used(0, state.ledger.settled, 0)
    over = [(n, v) for n, v in used(0, usage, 0).items() if spent[n] + v > limits.get(n, math.inf)]
    return [(n, math.ceil(v * 1e4) / 1e4 if n == "usd" else v) for n, v in over]
