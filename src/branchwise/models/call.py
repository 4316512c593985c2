"""Make one model call that has no receipt yet: fit it, reserve its cost, send it and settle."""

import logging
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from branchwise.engine.budget import NOTHING, Quote, Usage
from branchwise.engine.budget_notes import note_refused_call, note_retry
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Hold, Scope
from branchwise.models import limits, loop
from branchwise.models.cache import Cache
from branchwise.models.connection import Connection
from branchwise.models.fitting import Fitted, Fitter, Prompt
from branchwise.models.prices import Tokens
from branchwise.models.protocols import quirks
from branchwise.models.protocols.quirks import Overflow, Quirks
from branchwise.models.protocols.wire import Answer, Refusal
from branchwise.models.request import Reply, Request, prompted
from branchwise.models.retry import Retries
from branchwise.models.token_estimate import TEMPLATE_TOKENS, TokenEstimator, prompt_bytes

T = TypeVar("T")
log = logging.getLogger("branchwise")
_LONG_PROMPT = 4000  # bytes; a longer prompt may have overflowed a server's context
_MAX_EMPTY_REPLIES = 3  # to a long prompt, which is halved after each
# A server that cannot parse its model's output answers with one of these, in its own words. They
# map to how often one call may meet them before the server is asked whether it works at all.
_SUSPECT_STATUSES = {400: 1, 422: 1, 500: 3, 502: 3}
_PROBE, _PROBE_LIMIT = "Reply with OK.", 16


class Call:
    """Hold the state of one call across its retries."""

    def __init__(
        self,
        scope: Scope,
        key: str,
        what: str,
        prompt: Prompt,
        *,
        connection: Connection,
        retries: Retries,
        estimator: TokenEstimator,
        cache: Cache | None,
    ) -> None:
        self._scope, self._key, self._what, self._prompt = scope, key, what, prompt
        self._connection, self._retries = connection, retries
        self._estimator, self._cache = estimator, cache
        self._name, self._run_state = connection.name, scope.state
        self._fitter = Fitter(prompt, what, connection, scope.state.ledger, estimator)
        self._empty_replies = self._suspect_errors = 0
        self._try_started, self._lost = time.monotonic(), NOTHING  # of the latest try

    @property
    def _quirks(self) -> Quirks:
        return dict(self._run_state.learned.get(self._name, {}))

    def _learn(self, new: Quirks) -> None:
        for name, value in new.items():
            if self._quirks.get(name) != value and (warning := quirks.warning(name, value)):
                log.warning("%s %s", self._name, warning)
        self._run_state.learn(self._name, self._quirks | new)

    async def run(self) -> Reply:
        return await self._retries(self._attempt, self._note_retry)

    def _note_retry(self, refusal: Refusal, delay: float) -> None:
        seconds = time.monotonic() - self._try_started + delay
        note_retry(self._run_state, refusal.cause, self._lost, seconds)

    async def _attempt(self) -> Reply:
        """Send the prompt, and resend it at once whenever a failure shows what to change."""
        self._try_started, self._lost = time.monotonic(), NOTHING
        while True:
            fitted = await self._fitter.fitted(self._quirks)
            if self._run_state.ledger.budget.usd is not None:
                self._connection.pricing.require(self._name)
            await self._retries.wait_for_rate_limit()
            if hold := await self._reserve(fitted.quote):
                try:
                    with hold:
                        reply = await self._exchange(fitted, hold)
                except Refusal as refusal:
                    if not (reply := await self._as_garbled(refusal, fitted)):
                        raise
                if reply:
                    return reply

    async def _reserve(self, quote: Quote) -> Hold | None:
        """Reserve the call's worst case. Return None if the prompt was shortened to cost less."""
        try:
            return await self._scope.reserve(quote)
        except Exhausted as stop:
            if stop.reason not in ("budget_tokens", "budget_usd"):
                raise
            if await self._prompt.redraft():
                return None
            note_refused_call(self._run_state, quote.worst(quote.min_output))
            raise

    async def _exchange(self, fitted: Fitted, hold: Hold) -> Reply | None:
        """Get a reply from the cache or the server, and record it. None means try again."""
        sent, limit = fitted.request, hold.reserved.output_tokens
        question = [self._name, sent.opening, sent.temperature, *sent.identity()]
        entry = self._cache and self._cache.entry(self._run_state, question)
        if not (answer := entry and entry.get(limit)):
            if not (answer := await self._send(fitted, hold)):
                return None
            if entry:
                entry.put(answer, limit)
        usage = self._usage(answer, hold.reserved)
        if await self._was_truncated(fitted, answer, usage):
            hold.release(usage)
            return None
        echoed = answer.text.startswith(sent.opening.rstrip())
        reply = Reply(
            answer.text if echoed else sent.opening + answer.text, answer.cut_off, limit,
            calls=() if answer.cut_off else answer.calls,
            native=None if answer.cut_off else answer.native,
            thought=max(answer.thought, (answer.output_tokens or 0) - answer.written_bytes),
            filtered=answer.filtered, context_budget=self._prompt.context_budget,
            fillings=answer.fillings, garbled=answer.garbled,
        )  # fmt: skip
        self._settle(hold, sent, reply, usage)
        if entry:
            entry.mark_used()
        self._learn(limits.learn_from_reply(reply, sent, self._what, fitted.profile, self._quirks))
        if read := answer.input_tokens:
            self._check_prompt_size(prompt_bytes(sent), fitted.quote.input_tokens, read)
        elif answer.text and self._run_state.ledger.budget.limits().keys() & {"usd", "tokens"}:
            self._learn({"stream": "has no usage"})  # A whole reply may have it.
        return reply

    def _settle(self, hold: Hold, sent: Request, reply: Reply, usage: Usage) -> None:
        request = {"model": self._name, "prompt": sent.news()}
        hold.settle(self._key, self._what, request, reply.record(), usage)

    async def _send(self, fitted: Fitted, hold: Hold) -> Answer | None:
        """Send the request. Return None after an error that a changed request may avoid."""
        # Another call may have hit a rate limit while this one waited for budget.
        await self._retries.wait_for_rate_limit()
        sent, limit, known = fitted.request, hold.reserved.output_tokens, fitted.quirks
        if sent.seed is not None:
            seed = sent.seed + self._run_state.learned.get(self._reseeds, 0)
            sent = replace(sent, seed=seed % 2**31)
        try:
            return await self._connection.send(sent, limit, known)
        except Refusal as refusal:
            if answer := quirks.as_answer(refusal, sent, limit):
                return answer
            self._lost = self._release(hold, refusal)
            new = quirks.learn_from_error(refusal, sent, limit, known)
            if known | new != known:
                self._learn(new)
            elif overflow := quirks.overflow(refusal):
                self._learn({"context": overflow.context} if overflow.context else {})
                await self._fitter.overflowed(overflow, fitted, limit)
            else:
                raise
        return None

    def _release(self, hold: Hold, refusal: Refusal) -> Usage:
        """Charge a failed request for what the server may have done, and return that."""
        usage = hold.reserved if refusal.served else NOTHING
        if refusal.partial:
            usage = self._usage(refusal.partial, hold.reserved)
        hold.release(usage)
        return usage

    @property
    def _reseeds(self) -> str:
        """Name the learned count of this call's changes of seed, which outlasts a resume."""
        return f"reseeds of {self._key}"

    async def _as_garbled(self, refusal: Refusal, fitted: Fitted) -> Reply | None:
        """Record a garbled reply if a request with tools keeps failing on a server that works.

        Otherwise return None. A server may repeat its error for a seed, so that is changed.
        """
        if refusal.status not in _SUSPECT_STATUSES:
            return None
        self._run_state.learn(self._reseeds, self._run_state.learned.get(self._reseeds, 0) + 1)
        self._suspect_errors += 1
        sent = fitted.request
        if not sent.tools or self._suspect_errors < _SUSPECT_STATUSES[refusal.status]:
            return None
        probe = replace(sent, messages=prompted(_PROBE), tools=(), shared=0)
        quote = Quote(len(_PROBE) + TEMPLATE_TOKENS, _PROBE_LIMIT, _PROBE_LIMIT, fitted.quote.price)
        with await self._scope.reserve(quote) as hold:
            try:
                answer = await self._connection.send(probe, _PROBE_LIMIT, fitted.quirks)
            except Refusal as second:
                self._lost += self._release(hold, second)
                raise (second if second.is_transient else refusal) from None
            size = self._prompt.context_budget
            reply = Reply("", False, _PROBE_LIMIT, context_budget=size, garbled=refusal.cause)
            self._settle(hold, sent, reply, self._usage(answer, hold.reserved))
        return reply

    async def _was_truncated(self, fitted: Fitted, answer: Answer, usage: Usage) -> bool:
        """Tell whether the server silently truncated the prompt, and shorten the prompt if so."""
        context, read = fitted.profile.context or 2**31, answer.input_tokens
        if fitted.profile.truncates_silently and read and usage.tokens > context:
            # A count that fills the context was taken after truncation, so it is too low.
            overflow = Overflow(context, read) if read < context - TEMPLATE_TOKENS else Overflow()
            await self._fitter.overflowed(overflow, fitted, limit=0)
            return True
        is_continued = fitted.request.opening or fitted.request.suffix is not None
        is_empty = not (usage.output_tokens or is_continued or answer.filtered or answer.garbled)
        self._empty_replies += is_empty
        may_overflow = is_empty and self._prompt.size > _LONG_PROMPT
        may_retry = self._empty_replies <= _MAX_EMPTY_REPLIES
        return may_overflow and may_retry and await self._prompt.halve()

    def _usage(self, answer: Answer, worst: Usage) -> Usage:
        """Return the reported usage, with a high estimate for any count that is missing."""
        written = answer.output_tokens
        if written is None:
            limit = worst.output_tokens
            written = limit if answer.cut_off else min(limit, answer.written_bytes)
        read = answer.input_tokens or worst.input_tokens
        tokens = Tokens(read, written, min(read, answer.cached_tokens), answer.stored_tokens)
        usd = self._connection.pricing.cost(tokens) if answer.usd is None else answer.usd
        return tokens.usage(usd, None in (answer.input_tokens, answer.output_tokens))

    def _check_prompt_size(self, prompt: bytes, expected: int, read: int) -> None:
        """Learn from a reported prompt size that is above the estimate, or far below it."""
        self._estimator.remember(prompt, read)
        if read > max(expected, len(prompt)):
            self._learn({"template": read - len(prompt) + TEMPLATE_TOKENS})
        read_little = len(prompt) > _LONG_PROMPT and read < len(prompt) / 10
        if read_little and "truncates" not in self._quirks:
            self._learn({"truncates": True})
            log.warning(
                "%s read only %d tokens of a prompt of %d bytes. It may be cutting prompts short: "
                "raise the server's context size, or give it with --context.",
                self._name, read, len(prompt),
            )  # fmt: skip


def require_running(run_state: RunState) -> None:
    if run_state.ended.is_set():
        raise Outage("The run has ended, so its budget covers no more calls.")


def start_call(run_state: RunState, call: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a call on the model loop, and list it among the run's calls until it ends."""
    future = loop.submit(call)
    run_state.calls.add(future)
    future.add_done_callback(run_state.calls.discard)
    return future
