"""One call that has no receipt yet: fitted, reserved, sent and settled."""

import logging
import math
from dataclasses import dataclass

from branchwise.engine.budget import Quote, Usage
from branchwise.engine.errors import Exhausted
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Hold, Scope
from branchwise.models import limits
from branchwise.models.cache import Cache
from branchwise.models.connection import Connection
from branchwise.models.fitting import Fit, Fitted, Prompt
from branchwise.models.prices import Tokens
from branchwise.models.protocols import quirks as server_quirks
from branchwise.models.protocols.quirks import Overflow, Quirks
from branchwise.models.protocols.wire import Answer, Refusal
from branchwise.models.request import Reply
from branchwise.models.retry import Retries
from branchwise.models.token_estimate import TEMPLATE, TokenEstimator, spelt

log = logging.getLogger("branchwise")
_LONG = 4000  # bytes of prompt, from which a server's context may be what went wrong
_MOST_EMPTY = 3  # replies to a long prompt, after each of which it is halved


@dataclass(frozen=True)
class Line:
    """What all the calls of one model share within a run."""

    connection: Connection
    retries: Retries
    estimator: TokenEstimator
    cache: Cache | None


class Call:
    def __init__(self, line: Line, scope: Scope, key: str, what: str, prompt: Prompt) -> None:
        self._line, self._scope, self._key, self._what = line, scope, key, what
        self._name, self._run_state, self._prompt = line.connection.name, scope.state, prompt
        self._fit = Fit(prompt, what, line.connection, scope.state.ledger, line.estimator)
        self._empty = 0

    @property
    def _quirks(self) -> Quirks:
        return dict(self._run_state.learned.get(self._name, {}))

    def _learn(self, lesson: Quirks) -> None:
        for name, value in lesson.items():
            if value == "dropped" and name not in self._quirks and name != "opening":
                log.warning("%s does not take %s, so it is left out.", self._name, name)
        self._run_state.learn(self._name, self._quirks | lesson)

    async def attempt(self) -> Reply:
        """Ask, and ask again at once for as long as the outcome shows how to ask better."""
        while True:
            fitted = await self._fit.fitted(self._quirks)
            if self._run_state.ledger.budget.usd is not None:
                self._line.connection.tariff.require(self._name)
            await self._line.retries.turn()
            if hold := await self._reserve(fitted.quote):
                with hold:
                    if reply := await self._exchange(fitted, hold):
                        return reply

    async def _reserve(self, quote: Quote) -> Hold | None:
        """None if the budget may yet afford a shorter draft."""
        try:
            return await self._scope.reserve(quote)
        except Exhausted as stop:
            if stop.reason not in ("budget_tokens", "budget_usd"):
                raise
            if await self._prompt.redraft():
                return None
            say_what_is_needed(self._run_state, quote.worst(quote.least_output))
            raise

    async def _exchange(self, fitted: Fitted, hold: Hold) -> Reply | None:
        sent, limit, cache = fitted.request, hold.reserved.output_tokens, self._line.cache
        question = [self._name, sent.opening, sent.temperature, *sent.identity()]
        slot = cache and cache.slot(self._run_state, question)
        if not (answer := slot and slot.get(limit)):
            if not (answer := await self._send(fitted, hold)):
                return None
            if slot:
                slot.put(answer, limit)
        usage = self._usage(answer, hold.reserved)
        if await self._was_cut(fitted, answer, usage):
            hold.release(usage)
            return None
        echoed = answer.text.startswith(sent.opening.rstrip())
        reply = Reply(
            answer.text if echoed else sent.opening + answer.text, answer.cut_off, limit,
            calls=() if answer.cut_off else answer.calls,
            native=None if answer.cut_off else answer.native,
            thought=max(answer.thought, (answer.output_tokens or 0) - answer.written_bytes),
            filtered=answer.filtered, context_budget=self._prompt.context_budget,
            fillings=answer.fillings,
        )  # fmt: skip
        asked = {"model": self._name, "prompt": sent.news()}
        hold.settle(self._key, self._what, asked, reply.record(), usage)
        if slot:
            slot.used()
        self._learn(limits.lesson(reply, sent, self._what, fitted.profile, self._quirks))
        if answer.input_tokens:
            self._compare(spelt(sent), fitted.quote.input_tokens, answer.input_tokens)
        return reply

    async def _send(self, fitted: Fitted, hold: Hold) -> Answer | None:
        """None after a refusal from which something was learned."""
        await self._line.retries.turn()  # a 429 may have come while this call waited for room
        sent, limit, quirks = fitted.request, hold.reserved.output_tokens, self._quirks
        try:
            return await self._line.connection.send(sent, limit, server_quirks.limit_name(quirks))
        except Refusal as refusal:
            if answer := server_quirks.verdict(refusal, sent, limit):
                return answer
            if not refusal.served:
                hold.release()
            if lesson := server_quirks.lesson(refusal, sent, limit, quirks):
                self._learn(lesson)
            elif overflow := server_quirks.overflow(refusal):
                self._learn({"context": overflow.context} if overflow.context else {})
                await self._fit.overflowed(overflow, fitted, limit)
            else:
                raise
        return None

    async def _was_cut(self, fitted: Fitted, answer: Answer, usage: Usage) -> bool:
        """Whether the server lost some of the prompt without saying so. It is then shortened."""
        context, read = fitted.profile.context or 2**31, answer.input_tokens
        if fitted.profile.cuts_silently and read and usage.tokens > context:
            # A count that fills the context is of what was left, and says nothing of the rest.
            overflow = Overflow(context, read) if read < context - TEMPLATE else Overflow()
            await self._fit.overflowed(overflow, fitted, limit=0)
            return True
        is_continued = fitted.request.opening or fitted.request.suffix is not None
        is_empty = not (usage.output_tokens or is_continued or answer.filtered)
        self._empty += is_empty
        is_suspect = is_empty and self._prompt.size > _LONG and self._empty <= _MOST_EMPTY
        return is_suspect and await self._prompt.halve()

    def _usage(self, answer: Answer, worst: Usage) -> Usage:
        """As the server reports it, and estimated high where it does not."""
        wrote = answer.output_tokens
        if wrote is None:
            limit = worst.output_tokens
            wrote = limit if answer.cut_off else min(limit, answer.written_bytes)
        read = answer.input_tokens or worst.input_tokens
        tokens = Tokens(read, wrote, min(read, answer.cached_tokens), answer.stored_tokens)
        usd = self._line.connection.tariff.cost(tokens) if answer.usd is None else answer.usd
        return tokens.usage(usd, None in (answer.input_tokens, answer.output_tokens))

    def _compare(self, prompt: bytes, expected: int, read: int) -> None:
        """Learn from a server that read more of a prompt than it was sent, or far less."""
        self._line.estimator.remember(prompt, read)
        if read > max(expected, len(prompt)):
            self._learn({"template": read - len(prompt) + TEMPLATE})
        read_little = len(prompt) > _LONG and read < len(prompt) / 10
        if read_little and "truncates" not in self._quirks:
            self._learn({"truncates": True})
            log.warning(
                "%s read only %d tokens of a prompt of %d bytes. It may be cutting prompts short: "
                "raise the server's context size, or give it with --context.",
                self._name, read, len(prompt),
            )  # fmt: skip


def say_what_is_needed(run_state: RunState, least: Usage, fix: str = "") -> None:
    """For a run that could afford no call at all."""
    if run_state.ledger.spent.calls:
        return
    budget, needed = run_state.ledger.budget, dict[str, float]()
    if least.tokens > (math.inf if budget.tokens is None else budget.tokens):
        needed["tokens"] = least.tokens
    if least.known_usd > (math.inf if budget.usd is None else budget.usd):
        needed["usd"] = math.ceil(least.known_usd * 1e4) / 1e4
    if run_state.learned.get("needed") != needed:
        run_state.learn("needed", needed)
        amounts = (f"{n:,} tokens" if name == "tokens" else f"${n}" for name, n in needed.items())
        cause = f"The budget affords no call. The first needs {' and '.join(amounts)}."
        log.warning("%s", f"{cause} {fix}".rstrip())
