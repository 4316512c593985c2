"""Fits one call's prompt and reply limit into the model's context, and into the budget."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

from branchwise.engine.budget import Ledger, Quote, Usage
from branchwise.engine.errors import InputError
from branchwise.engine.text import clip
from branchwise.models import fences, limits
from branchwise.models.connection import Connection
from branchwise.models.profile import BYTES_A_TOKEN, SMALL_CONTEXT_BUDGET, Profile
from branchwise.models.protocols import quirks as server_quirks
from branchwise.models.protocols.quirks import Overflow, Quirks
from branchwise.models.request import Draft, Request, prompted
from branchwise.models.token_estimate import TEMPLATE, TokenEstimator, spelt

log = logging.getLogger("branchwise")
_LEAST_ROOM = 3200  # characters; less shows too little of any code
_MORE_CONTEXT = {
    "ollama": "Raise OLLAMA_CONTEXT_LENGTH where Ollama starts",
    "llamacpp": "Raise it with --context, or where your own server starts",
}


class TooLong(InputError):
    """The shortest form of a prompt does not fit the model's context."""


class Prompt:
    """A request that may have shorter forms. `options` hold for all of them."""

    def __init__(
        self, first: Request, draft: Draft | None, context_budget: int, **options: Any
    ) -> None:
        self.request, self.context_budget = replace(first, **options), context_budget
        self._draft, self._options = draft, options

    @property
    def size(self) -> int:
        return len(spelt(self.request))

    async def redraft(self) -> bool:
        """Go on to the next shorter draft, if there is one."""
        context_budget = self.context_budget
        while self._draft and context_budget > _LEAST_ROOM:
            context_budget = max(_LEAST_ROOM, int(context_budget * 0.7))
            if len(spelt(request := await self._draft(context_budget))) < self.size:
                self.request, self.context_budget = (
                    replace(request, **self._options),
                    context_budget,
                )
                return True
        self._draft = None
        return False

    def shorten(self) -> bool:
        """For a prompt that came without drafts: halve its longest stretch that is no code."""
        if self.context_budget or self.request.is_conversation or self.request.suffix is not None:
            return False
        parts = fences.pieces(self.request.messages[0].text)
        longest = max(range(0, len(parts), 2), key=lambda i: len(parts[i]))
        if len(parts[longest]) < 1000:
            return False
        parts[longest] = clip(parts[longest], len(parts[longest]) // 2)
        self.request = replace(self.request, messages=prompted("".join(parts)))
        log.warning("A prompt was too long for the model, and was shortened.")
        return True

    async def halve(self) -> bool:
        """Whether it could be made any shorter."""
        before = self.size
        while self.size > before * 0.6 and (await self.redraft() or self.shorten()):
            pass
        return self.size < before


@dataclass(frozen=True)
class Fitted:
    request: Request  # as it is sent
    profile: Profile
    quote: Quote
    likely: int  # tokens of the prompt, of which the quote has a bound


class Fit:
    def __init__(
        self,
        prompt: Prompt,
        what: str,
        connection: Connection,
        ledger: Ledger,
        estimator: TokenEstimator,
    ) -> None:
        self._prompt, self._what = prompt, what
        self._connection, self._ledger, self._estimator = connection, ledger, estimator
        # What this call's refusals have shown:
        self._tokens_a_byte = 0.0
        self._most_reply = 2**31

    async def fitted(self, quirks: Quirks) -> Fitted:
        """The longest form that leaves room for a reply, and takes its share of the budget."""
        profile = server_quirks.as_learned(await self._connection.profile(), quirks)
        while True:
            fitted = await self._sized(profile, quirks)
            quote, context = fitted.quote, profile.context or 2**31
            spare = context - fitted.likely
            wanted = min(quote.most_output, max(quote.least_output, context // 4))
            if (spare < wanted or self._is_greedy(fitted)) and await self._prompt.redraft():
                continue
            # A server that refuses what is too long does so for free, and knows better.
            if not (profile.software or self._tokens_a_byte):
                spare = max(spare, wanted)
            if spare >= min(fitted.request.least, quote.most_output):
                least, most = min(quote.least_output, spare), min(quote.most_output, spare)
                return replace(fitted, quote=replace(quote, least_output=least, most_output=most))
            if not self._prompt.shorten():
                raise self._too_long(fitted)

    async def overflowed(self, overflow: Overflow, fitted: Fitted, limit: int) -> None:
        """The next form must be smaller. A context that the server stated is learned elsewhere."""
        if overflow.context:
            is_news = overflow.context < (fitted.profile.context or math.inf)
            stated = None if self._tokens_a_byte else overflow.read
            tokens = stated or fitted.likely * (1 if is_news else 1.3)
            self._tokens_a_byte = tokens / max(1, len(spelt(fitted.request)))
        elif limit > max(fitted.likely, 2 * fitted.quote.least_output):
            self._most_reply = limit // 2
        elif not await self._prompt.halve():
            raise self._too_long(replace(fitted, profile=replace(fitted.profile, context=None)))

    async def _sized(self, profile: Profile, quirks: Quirks) -> Fitted:
        request = server_quirks.adapted(self._prompt.request, profile, quirks)
        text, template = spelt(request), quirks.get("template", TEMPLATE)
        bound = self._estimator.bound(text, template)

        def is_cheap(limit: int) -> bool:
            return self._ledger.covers(self._worst(8 * bound, 8 * limit))

        least, most = limits.reply_range(request, self._what, profile, quirks, is_cheap)
        most = min(most, self._most_reply)
        is_affordable = self._ledger.covers(self._ledger.spent + self._worst(bound, most))
        is_tight = bound + most > (profile.context or math.inf) or not is_affordable
        counted = await self._connection.count(request) if is_tight or profile.software else None
        if self._tokens_a_byte:
            likely = max(counted or 0, math.ceil(len(text) * self._tokens_a_byte))
        elif profile.cuts_silently and request.is_conversation:
            likely = bound  # old messages would go, and nothing in the reply would show it
        else:
            likely = counted or min(bound, len(text) // BYTES_A_TOKEN + template)
        quote = Quote(
            counted or bound, min(least, most), most, self._connection.tariff.most_expensive
        )
        return Fitted(request, profile, quote, likely)

    def _worst(self, read: int, written: int) -> Usage:
        return Quote(read, written, written, self._connection.tariff.most_expensive).worst(written)

    def _is_greedy(self, fitted: Fitted) -> bool:
        """Whether a long prompt would take over a quarter of the whole budget."""
        is_long = self._prompt.size > SMALL_CONTEXT_BUDGET
        return is_long and not self._ledger.covers(self._worst(4 * fitted.likely, 0))

    def _too_long(self, fitted: Fitted) -> TooLong:
        profile, needed = fitted.profile, fitted.likely + fitted.request.least
        has = (
            f"a context of {profile.context:,} tokens" if profile.context else "too little context"
        )
        fix = _MORE_CONTEXT.get(profile.software, "Raise the server's context, or --context")
        return TooLong(
            f"{self._connection.name} has {has}, and this prompt and its reply need about "
            f"{needed:,}. {fix}, or shorten the task."
        )
