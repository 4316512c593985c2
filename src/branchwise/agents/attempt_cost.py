"""Estimate what an attempt will cost, and keep attempts within their part of a budget."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from branchwise.engine.budget import NOTHING, Ledger, Usage, used
from branchwise.engine.scope import Scope
from branchwise.models.prices import Pricing, Tokens

TYPICAL_REPLIES = 10
MAX_SHARE = 0.5  # of a budget, for an attempt that another can follow
# Tokens of a typical reply, of the reasoning before it, and of its tools' results.
_REPLY, _REASONING, _RESULTS = 200, 400, 1200


def likely_cost(opening: int, replies: int, pricing: Pricing, reasons: bool) -> Usage:
    """Estimate a cached conversation whose first prompt has `opening` tokens."""
    written, total, cached = _REPLY + _REASONING * reasons, NOTHING, 0
    for number in range(replies):
        read = opening + number * (_REPLY + _RESULTS)
        tokens = Tokens(read, written, cached, stored=read - cached)
        total, cached = total + tokens.usage(pricing.cost(tokens)), read
    return total


async def has_used_share(scope: Scope, likely: Usage) -> bool:
    """Say whether a step has spent its share, and the rest would pay for a `likely` attempt.

    The answer is recorded, since a resumed step starts with all that it spent before the kill.
    """

    async def decide() -> bool:
        if (step := scope.step) is None:
            return False
        ledger, spent = scope.state.ledger, used(0, step.usage - step.lost, 0)
        limits = ledger.budget.limits().items()
        is_over = any(spent[name] >= MAX_SHARE * limit > 0 for name, limit in limits)
        return is_over and ledger.covers(ledger.settled + likely)

    return await scope.once("used share", None, decide)


class Admission:
    """Hold an attempt back while the budget could not finish it beside those under way.

    Otherwise several workers would each spend a part of a tight budget, and none would finish.
    """

    def __init__(self) -> None:
        self._under_way, self._changed = list[Usage](), asyncio.Condition()

    @contextlib.asynccontextmanager
    async def admitted(self, ledger: Ledger, likely: Usage) -> AsyncIterator[None]:
        def may_start() -> bool:
            wanted = replace(sum(self._under_way, likely), calls=0)
            return not self._under_way or ledger.covers(ledger.settled + wanted)

        async with self._changed:
            await self._changed.wait_for(may_start)
            self._under_way.append(likely)
        try:
            yield
        finally:
            self._under_way.remove(likely)
            async with self._changed:
                self._changed.notify_all()
