"""Give each run of an outside agent a share of the budget, and work out what to charge for it."""

import asyncio
import contextlib
import functools
import logging
import math
from collections.abc import AsyncIterator
from dataclasses import astuple, replace

from branchwise.agents.attempt_cost import MAX_SHARE, TYPICAL_REPLIES, likely_cost
from branchwise.agents.external.base import AgentProgram, Report, Spent
from branchwise.engine.budget import NOTHING, Quote, Usage
from branchwise.engine.budget_notes import note_likely_attempt
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Hold, Scope
from branchwise.models.prices import Pricing, Tokens

log = logging.getLogger("branchwise")
_RUN_TOTALS = "agent runs"  # the journal key for the total usage of the runs that reported theirs
_MIN_USD = 0.005
_OPENING = 20_000  # tokens, about those of a maker's own instructions and tools, with our prompt
_ROUNDING = 1e-14  # the fraction of a budget held back, so that float error cannot exceed it
_SHORT_PROMPT = 100_000  # tokens, below which no vendor charges its rate for long prompts


class AgentBudget:
    """Divide the remaining dollars and tokens among the workers that run an agent."""

    def __init__(
        self, program: AgentProgram, workers: int, price: tuple[float, float] | None
    ) -> None:
        self._program, self._workers, self._price = program, workers, price
        self._running = 0
        self._cost = functools.lru_cache(10_000)(self._priced)  # Each report repeats the last.

    def idle_budgets(self) -> list[str]:
        """Name the budgets that this agent might never use up."""
        if not self._program.reports:
            return ["tokens", "usd"]
        is_priced = self._program.counts_dollars or self._cost(Spent("", Tokens(1000, 1000)))
        return [] if is_priced else ["usd"]

    @contextlib.asynccontextmanager
    async def share(self, scope: Scope, has_fallback: bool) -> AsyncIterator[tuple[Hold, bool]]:
        """Reserve one run's share. It stays charged until the hold says otherwise.

        Also say whether the share was capped, to leave dollars for the attempt that can follow.
        """
        likely = NOTHING
        if self._program.reports:
            pricing = self._pricing("") or Pricing(self._program.usual_model)
            likely = likely_cost(_OPENING, TYPICAL_REPLIES, pricing, reasons=True)
            note_likely_attempt(scope.state, replace(likely, calls=1))
        while self._running and not self._can_start_another(scope.state):
            await asyncio.sleep(0.02)
        tokens, usd = self._next_share(scope.state)
        cap = self._cap(scope.state, likely) if has_fallback else math.inf
        if is_capped := usd is not None and cap < usd:
            usd = cap
        self._running += 1
        try:
            with await _reserve(scope, tokens, usd) as hold:
                yield hold, is_capped
        finally:
            self._running -= 1

    def _cap(self, state: RunState, likely: Usage) -> float:
        """Return the dollars at which a run is stopped, if the rest would pay for another."""
        budget, runs = state.ledger.budget, Usage(**state.learned.get(_RUN_TOTALS, {}))
        if budget.usd is None or not self._program.counts_dollars:
            return math.inf
        usual = runs.known_usd / runs.calls if runs.calls else likely.known_usd
        cap = MAX_SHARE * budget.usd
        return cap if budget.usd - state.ledger.spent.known_usd - cap >= usual else math.inf

    def _can_start_another(self, state: RunState) -> bool:
        """Tell whether the budget allows another run beside those in progress."""
        budget, spent = state.ledger.budget, state.ledger.spent
        is_uncapped = budget.tokens is not None or (
            budget.usd is not None and not self._program.counts_dollars
        )
        if self._program.reports and is_uncapped and _RUN_TOTALS not in state.learned:
            return False  # wait until the first run shows what a run costs
        tokens, usd = self._next_share(state)
        lacks_tokens = budget.tokens is not None and spent.tokens + tokens > budget.tokens
        lacks_usd = budget.usd is not None and spent.known_usd + (usd or 0) > budget.usd
        return not (lacks_tokens or lacks_usd)

    def _next_share(self, state: RunState) -> tuple[int, float | None]:
        """Return the next run's tokens and dollars: at least the average, even if unaffordable."""
        if not self._program.reports:
            return 0, None
        budget, spent = state.ledger.budget, state.ledger.spent
        free = max(1, self._workers - self._running)
        runs = Usage(**state.learned.get(_RUN_TOTALS, {}))
        tokens, usd, count = 0, None, max(1, runs.calls)
        if budget.tokens is not None:
            tokens = max((budget.tokens - spent.tokens) // free, runs.tokens // count, 1)
        if budget.usd is not None:
            usd = max((budget.usd - spent.known_usd) / free, runs.known_usd / count, _MIN_USD)
            usd -= budget.usd * _ROUNDING
        return tokens, usd

    def learn(self, state: RunState, usage: Usage) -> None:
        """Add a fully reported run to the totals from which the average cost is taken."""
        if usage.tokens and not usage.estimated:
            state.learn(_RUN_TOTALS, (Usage(**state.learned.get(_RUN_TOTALS, {})) + usage).record())

    def _reported(self, report: Report) -> Usage:
        """Sum the reported usage. If one model has no price, the total counts as unpriced."""
        if not self._program.reports:
            return Tokens().usage(None)
        spent = [each for each in report.spent if each.tokens != Tokens()]
        total = Tokens(*map(sum, zip(*(astuple(each.tokens) for each in spent), strict=True)))
        costs = list(map(self._cost, spent)) if report.usd is None else [report.usd]
        # A successful run cannot have been free, so a report of no usage is incomplete.
        is_counted = report.is_counted and bool(costs or report.failure)
        usage = total.usage(sum(filter(None, costs)), estimated=not is_counted)
        return replace(usage, unpriced=int(None in costs))

    def charge(self, report: Report, share: Usage) -> Usage:
        """Return a run's usage. If its report is incomplete, add the worst case of one request.

        That addition stops at the run's share, and fills the share if nothing else bounds it.
        """
        usage = self._reported(report)
        if not usage.estimated:
            return usage
        if worst := self._worst_request(report):
            worst = sum(map(self._at_worst, report.unlogged), worst)
        read, written = (worst.input_tokens, worst.output_tokens) if worst else (share.tokens, 0)
        if share.tokens:
            left = max(0, share.tokens - usage.tokens)
            written = min(written, left)
            read = min(read, left - written)
        usd, unpriced = max(usage.known_usd, share.known_usd), share.unpriced
        if worst and (bound := (usage + worst).usd) is not None:
            usd, unpriced = bound if share.unpriced else min(usd, bound), 0
        return replace(
            usage + Usage(input_tokens=read, output_tokens=written),
            known_usd=usd,
            unpriced=unpriced,
        )

    def revise(self, hold: Hold, report: Report) -> None:
        """Record what a run in progress is charged if it is killed now, even with branchwise."""
        with contextlib.suppress(Outage):  # The journal's next record raises it again.
            hold.revise(self.charge(report, hold.reserved))

    def _worst_request(self, report: Report) -> Usage | None:
        """Bound the tokens and the dollars of the one request that may be under way."""
        if not report.next_requests:
            return None
        cases = list(map(self._at_worst, report.next_requests))
        largest = max(cases, key=lambda case: case.tokens)
        usd, unpriced = max(case.known_usd for case in cases), max(case.unpriced for case in cases)
        return replace(largest, known_usd=usd, unpriced=unpriced)

    def _at_worst(self, request: Spent) -> Usage:
        pricing = self._pricing(request.model) or Pricing(self._program.dearest_model)
        read, written = request.tokens.read, request.tokens.written
        read = min(read, pricing.context() or read)
        return Tokens(read, written).usage(pricing.most_expensive(read, written))

    def charge_for_provider_error(self, report: Report, share: Usage) -> Usage:
        """Charge only the work before the error, since a rejected request is free."""
        if report.ended and not report.is_counted:
            return self.charge(report, share)
        usage = self._reported(report)
        return usage if usage.tokens or usage.known_usd else NOTHING

    def _priced(self, spent: Spent) -> float | None:
        """Price tokens in parts, so that many requests do not count as one long prompt."""
        parts = max(1, min(spent.requests, math.ceil(spent.tokens.read / _SHORT_PROMPT)))
        part = Tokens(*(math.ceil(count / parts) for count in astuple(spent.tokens)))
        pricing = self._pricing(spent.model)
        cost = pricing.cost(part) if pricing else None
        return None if cost is None else cost * parts

    def _pricing(self, model: str) -> Pricing | None:
        """Choose the first known price: the model's, the user's, or that of --agent-model."""
        sources = [Pricing(model)] if model else []
        sources += [Pricing("", given=self._price)] if self._price else []
        sources += [Pricing(self._program.model)] if self._program.model else []
        return next((pricing for pricing in sources if pricing.cost(Tokens()) is not None), None)


async def _reserve(scope: Scope, tokens: int, usd: float | None) -> Hold:
    try:
        return await scope.reserve(Quote(tokens, 0, 0, lambda read, written: usd))
    except Exhausted as stop:
        needs = {"budget_tokens": f"{tokens:,} tokens", "budget_usd": f"${usd or 0:.3f}"}
        if stop.reason in needs and _RUN_TOTALS in scope.state.learned:
            log.info("A run of the agent takes about %s, but less is left.", needs[stop.reason])
        raise
