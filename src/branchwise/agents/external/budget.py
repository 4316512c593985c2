"""What one run of an outside agent may spend, and what it is charged."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from dataclasses import astuple, replace

from branchwise.agents.external.base import AgentProgram, Report, Spent
from branchwise.engine.budget import NOTHING, Quote, Usage
from branchwise.engine.errors import Exhausted
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Hold, Scope
from branchwise.models.prices import Tariff, Tokens

log = logging.getLogger("branchwise")
_RUNS = "agent runs"  # the sum of those that reported, as the account has learned it
_LEAST_USD = 0.005
_ROUNDING = 1e-14  # of a budget, so that the last share fits it
_SHORT_PROMPT = 100_000  # tokens, below which no vendor charges its rate for long prompts


class AgentBudget:
    """The workers share what is left of the dollars and the tokens."""

    def __init__(
        self, program: AgentProgram, workers: int, price: tuple[float, float] | None
    ) -> None:
        self._program, self._workers, self._price = program, workers, price
        self._open = 0

    def idle_budgets(self) -> list[str]:
        """Those that the agent might never use up."""
        if not self._program.reports:
            return ["tokens", "usd"]
        is_priced = self._program.counts_dollars or self._cost(Spent("", Tokens(1000, 1000)))
        return [] if is_priced else ["usd"]

    @contextlib.asynccontextmanager
    async def share(self, scope: Scope) -> AsyncIterator[Hold]:
        """One run's share. It stays charged, unless the hold is settled or released."""
        while self._open and not self._has_room(scope.state):
            await asyncio.sleep(0.02)
        tokens, usd = self._share(scope.state)
        self._open += 1
        try:
            with await _reserve(scope, tokens, usd) as hold:
                yield hold
        finally:
            self._open -= 1

    def _has_room(self, state: RunState) -> bool:
        """Beside the runs that are open."""
        budget, spent = state.ledger.budget, state.ledger.spent
        is_uncapped = budget.tokens is not None or (
            budget.usd is not None and not self._program.counts_dollars
        )
        if self._program.reports and is_uncapped and _RUNS not in state.learned:
            return False  # the first run must show what one costs
        tokens, usd = self._share(state)
        lacks_tokens = budget.tokens is not None and spent.tokens + tokens > budget.tokens
        lacks_usd = budget.usd is not None and spent.known_usd + (usd or 0) > budget.usd
        return not (lacks_tokens or lacks_usd)

    def _share(self, state: RunState) -> tuple[int, float | None]:
        """Never less than a run has cost on average, even if that no longer fits."""
        if not self._program.reports:
            return 0, None
        budget, spent = state.ledger.budget, state.ledger.spent
        free, runs = max(1, self._workers - self._open), Usage(**state.learned.get(_RUNS, {}))
        tokens, usd, count = 0, None, max(1, runs.calls)
        if budget.tokens is not None:
            tokens = max((budget.tokens - spent.tokens) // free, runs.tokens // count, 1)
        if budget.usd is not None:
            usd = max((budget.usd - spent.known_usd) / free, runs.known_usd / count, _LEAST_USD)
            usd -= budget.usd * _ROUNDING
        return tokens, usd

    def learn(self, state: RunState, usage: Usage) -> None:
        """What runs cost, from those that reported it."""
        if usage.tokens and not usage.estimated:
            state.learn(_RUNS, (Usage(**state.learned.get(_RUNS, {})) + usage).record())

    def _reported(self, report: Report) -> Usage:
        """As far as the report goes. If one model has no price, the whole has none."""
        if not self._program.reports:
            return Tokens().usage(None)
        spent = [each for each in report.spent if each.tokens != Tokens()]
        total = Tokens(*map(sum, zip(*(astuple(each.tokens) for each in spent), strict=True)))
        costs = list(map(self._cost, spent)) if report.usd is None else [report.usd]
        is_counted = report.is_counted and bool(costs or report.failure)  # work is never free
        usage = total.usage(sum(filter(None, costs)), estimated=not is_counted)
        return replace(usage, unpriced=int(None in costs))

    def charge(self, report: Report, share: Usage) -> Usage:
        """A run that did not report all is charged its share, or more if it is known to be more."""
        usage = self._reported(report)
        if not usage.estimated:
            return usage
        return replace(
            usage,
            input_tokens=max(usage.input_tokens, share.tokens - usage.output_tokens),
            known_usd=max(usage.known_usd, share.known_usd),
            unpriced=share.unpriced,
        )

    def charge_for_provider_error(self, report: Report, share: Usage) -> Usage:
        """A refused request is free, so only the work before it counts."""
        if report.ended and not report.is_counted:
            return self.charge(report, share)
        usage = self._reported(report)
        return usage if usage.tokens or usage.known_usd else NOTHING

    def _cost(self, spent: Spent) -> float | None:
        """Many requests' tokens are priced in parts, or they would count as one long prompt."""
        parts = max(1, min(spent.requests, math.ceil(spent.tokens.read / _SHORT_PROMPT)))
        part = Tokens(*(math.ceil(count / parts) for count in astuple(spent.tokens)))
        tariffs = [Tariff(spent.model)] if spent.model else []
        tariffs += [Tariff("", given=self._price)] if self._price else []
        tariffs += [Tariff(self._program.model)] if self._program.model else []
        costs = (tariff.cost(part) for tariff in tariffs)
        return next((cost * parts for cost in costs if cost is not None), None)


async def _reserve(scope: Scope, tokens: int, usd: float | None) -> Hold:
    try:
        return await scope.reserve(Quote(tokens, 0, 0, lambda read, written: usd))
    except Exhausted as stop:
        needs = {"budget_tokens": f"{tokens:,} tokens", "budget_usd": f"${usd or 0:.3f}"}
        if stop.reason in needs and _RUNS in scope.state.learned:
            log.info("A run of the agent takes about %s, and less is left.", needs[stop.reason])
        raise
