"""Give each run of an outside agent a share of the budget, and work out what to charge for it.

The charge for a killed run is no strict bound. Several sub-agents may have been in mid-request, and
Gemini CLI does not log its side requests, such as those that choose a model.
"""

import asyncio
import contextlib
import functools
import logging
import math
from collections.abc import AsyncIterator
from dataclasses import astuple, replace
from enum import StrEnum

from branchwise.agents.attempt_cost import MAX_SHARE, TYPICAL_REPLIES, likely_cost
from branchwise.agents.external.base import AgentProgram, Report, Spent
from branchwise.engine.budget import NOTHING, Quote, Usage
from branchwise.engine.budget_notes import note_likely_attempt
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Hold, Scope
from branchwise.models.prices import Pricing, Tokens

log = logging.getLogger("branchwise")
_MIN_USD = 0.005
_SIDE_TASK_REPLIES = 3  # to read, to write a file, and to end
_NEXT_EXPERIMENT = 1.5  # times the cost of the last one: the prompt grows, and notes follow
_OPENING = 20_000  # tokens, about those of a maker's own instructions and tools, with our prompt
_ROUNDING = 1e-14  # the fraction of a budget held back, so that float error cannot exceed it
_SHORT_PROMPT = 100_000  # tokens, below which no vendor charges its rate for long prompts


class Work(StrEnum):
    """A kind of run. Its value is the journal's key for the total usage of those that reported."""

    ATTEMPT = "agent runs"
    CONVERSATION = "agent experiments"  # each as far as its first experiment
    SIDE_TASK = "agent side tasks"

    def totals(self, state: RunState) -> Usage:
        return Usage(**state.learned.get(self.value, {}))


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
    async def share(
        self, scope: Scope, has_fallback: bool, work: Work = Work.ATTEMPT
    ) -> AsyncIterator[tuple[Hold, bool]]:
        """Reserve one run's share. It stays charged until the hold says otherwise.

        Also say whether the share was capped, to leave dollars for the attempt that can follow.
        """
        likely = NOTHING
        if self._program.reports:
            likely = self.likely(TYPICAL_REPLIES)
            note_likely_attempt(scope.state, replace(likely, calls=1))
        while self._running and not self._can_start_another(scope.state, work):
            await asyncio.sleep(0.02)
        tokens, usd = self._next_share(scope.state, work)
        cap = self._cap(scope.state, likely) if has_fallback else math.inf
        if is_capped := usd is not None and cap < usd:
            usd = cap
        self._running += 1
        try:
            with await _reserve(scope, tokens, usd) as hold:
                yield hold, is_capped
        finally:
            self._running -= 1

    def likely(self, replies: int) -> Usage:
        pricing = self._pricing("") or Pricing(self._program.usual_model)
        return likely_cost(_OPENING, replies, pricing, reasons=True)

    def _cap(self, state: RunState, likely: Usage) -> float:
        """Return the dollars at which a run is stopped, if the rest would pay for another."""
        budget, runs = state.ledger.budget, Work.ATTEMPT.totals(state)
        if budget.usd is None or not self._program.counts_dollars:
            return math.inf
        usual = runs.known_usd / runs.calls if runs.calls else likely.known_usd
        cap = MAX_SHARE * budget.usd
        return cap if budget.usd - state.ledger.spent.known_usd - cap >= usual else math.inf

    def _can_start_another(self, state: RunState, work: Work) -> bool:
        """Tell whether the budget allows another run beside those in progress."""
        budget, spent = state.ledger.budget, state.ledger.spent
        is_uncapped = budget.tokens is not None or (
            budget.usd is not None and not self._program.counts_dollars
        )
        if self._program.reports and is_uncapped and not _knows_a_cost(state):
            return False  # wait until the first run or experiment shows what one costs
        tokens, usd = self._next_share(state, work)
        lacks_tokens = budget.tokens is not None and spent.tokens + tokens > budget.tokens
        lacks_usd = budget.usd is not None and spent.known_usd + (usd or 0) > budget.usd
        return not (lacks_tokens or lacks_usd)

    def _next_share(self, state: RunState, work: Work) -> tuple[int, float | None]:
        """Return the next run's tokens and dollars: at least its need, even if unaffordable."""
        if not self._program.reports:
            return 0, None
        budget, spent = state.ledger.budget, state.ledger.spent
        is_alone = work is Work.SIDE_TASK and not self._running
        free = 1 if is_alone else max(1, self._workers - self._running)
        (least_tokens, least_usd), tokens, usd = self._need(state, work), 0, None
        if budget.tokens is not None:
            tokens = max((budget.tokens - spent.tokens) // free, least_tokens, 1)
        if budget.usd is not None:
            usd = max((budget.usd - spent.known_usd) / free, least_usd, _MIN_USD)
            usd -= budget.usd * _ROUNDING
        return tokens, usd

    def _need(self, state: RunState, work: Work) -> tuple[int, float]:
        """Return the average tokens and dollars of such a run, or else of any that edits.

        Conversations say nothing of a side task, which then needs only a few replies.
        """
        runs = work.totals(state)
        if not runs.calls:
            runs = Work.ATTEMPT.totals(state) + Work.CONVERSATION.totals(state)
        tokens, usd = runs.tokens // max(1, runs.calls), runs.known_usd / max(1, runs.calls)
        if not (work is Work.SIDE_TASK and Work.CONVERSATION.totals(state).calls):
            return tokens, usd
        short = self.likely(_SIDE_TASK_REPLIES)
        return min(tokens, short.tokens), min(usd, short.known_usd or usd)

    def learn(self, state: RunState, usage: Usage, work: Work = Work.ATTEMPT) -> None:
        """Add a fully reported run to the totals from which the average cost is taken."""
        if usage.tokens and not usage.estimated:
            state.learn(work.value, (work.totals(state) + usage).record())

    def so_far(self, report: Report) -> Usage:
        """Return what a run in progress has spent, by its logs or else by its events."""
        return sum(map(self._at_worst, report.unlogged), self._reported(report))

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


class ShareWatch:
    """Follow what one run spends of its share."""

    def __init__(self, budget: AgentBudget, state: RunState, hold: Hold) -> None:
        self._budget, self._state, self._hold = budget, state, hold
        self._report, self._at_last_experiment = Report(), NOTHING
        self._has_learned = False

    def tell(self, report: Report) -> None:
        self._report = report
        self._budget.revise(self._hold, report)

    def learn(self, usage: Usage, work: Work) -> None:
        """Count the run towards the average of its kind, unless its first experiment has been."""
        if not self._has_learned:
            self._budget.learn(self._state, usage, work)
        self._has_learned = True

    def allows_another(self) -> bool:
        """Take in that an experiment has ended, and say whether the share pays for one more."""
        spent, share = self._budget.so_far(self._report), self._hold.reserved
        last, self._at_last_experiment = spent - self._at_last_experiment, spent
        if spent.tokens and not self._report.unlogged:
            self.learn(replace(spent, estimated=0), Work.CONVERSATION)
        lacks_tokens = 0 < share.tokens < spent.tokens + _NEXT_EXPERIMENT * last.tokens
        lacks_usd = 0 < share.known_usd < spent.known_usd + _NEXT_EXPERIMENT * last.known_usd
        return not (lacks_tokens or lacks_usd)


def _knows_a_cost(state: RunState) -> bool:
    return bool(Work.ATTEMPT.totals(state).calls or Work.CONVERSATION.totals(state).calls)


async def _reserve(scope: Scope, tokens: int, usd: float | None) -> Hold:
    try:
        return await scope.reserve(Quote(tokens, 0, 0, lambda read, written: usd))
    except Exhausted as stop:
        needs = {"budget_tokens": f"{tokens:,} tokens", "budget_usd": f"${usd or 0:.3f}"}
        if stop.reason in needs and _knows_a_cost(scope.state):
            log.info("A run of the agent takes about %s, but less is left.", needs[stop.reason])
        raise
