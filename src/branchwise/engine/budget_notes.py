"""Record why a budget may fall short, so that a run can name the cause when it ends.

Each note maps the names of `Budget`'s fields to amounts.
"""

import logging
import math

from branchwise.engine.budget import NOTHING, Usage, used
from branchwise.engine.run_state import RunState
from branchwise.engine.text import dollars, plural

log = logging.getLogger("branchwise")
NEEDED = "needed"  # the least that the call which was refused had to reserve
ATTEMPT = "likely attempt"  # what one attempt is likely to take
KEPT = "kept"  # what was held back from the search, for the review of a winner
RETRIES = "retries"  # what failed calls have taken, with their `count` and the last `cause`


def amount(name: str, value: float) -> str:
    """Format an amount of calls, tokens or dollars."""
    return dollars(value) if name == "usd" else plural(int(value), name.removesuffix("s"))


def note_refused_call(state: RunState, least: Usage, fix: str = "") -> None:
    """Record what a call needed that the budget could not pay for. Say so if it was the first."""
    needed = _beyond_budget(state, least, state.ledger.settled)
    if state.learned.get(NEEDED) != needed:
        state.learn(NEEDED, needed)
        if not state.ledger.spent.calls:
            amounts = " and ".join(amount(name, value) for name, value in needed.items())
            log.warning(
                "%s", f"The budget affords no call. The first needs {amounts}. {fix}".strip()
            )


def note_likely_attempt(state: RunState, likely: Usage) -> None:
    """Warn, before the first attempt, if the whole budget is below what one is likely to take."""
    if ATTEMPT not in state.learned and (over := _beyond_budget(state, likely, NOTHING)):
        state.learn(ATTEMPT, over)
        limits = state.ledger.whole.limits()
        log.warning(
            "The budget of %s may be too small: one attempt is likely to take about %s. If it runs "
            "out, `branchwise resume` with a larger one builds on what was done.",
            " and ".join(amount(name, limits[name]) for name in over),
            " and ".join(amount(name, value) for name, value in over.items()),
        )


def note_retry(state: RunState, cause: str, lost: Usage, seconds: float) -> None:
    """Add a failed call, and the wait that follows it, to the run's tally."""
    with state.ledger.lock:
        tally, more = state.learned.get(RETRIES, {}), used(0, lost, seconds) | {"count": 1}
        summed = {name: round(tally.get(name, 0) + value, 6) for name, value in more.items()}
        state.learn(RETRIES, summed | {"cause": cause})


def _beyond_budget(state: RunState, usage: Usage, spent: Usage) -> dict[str, float]:
    """Return the parts of a usage that pass the budget, on top of `spent`. Round dollars up."""
    amounts = used(0, usage, 0) | {"usd": math.ceil(usage.known_usd * 1e4) / 1e4}
    total, limits = used(0, spent + usage, 0), state.ledger.budget.limits()
    return {name: amounts[name] for name, limit in limits.items() if total[name] > limit}
