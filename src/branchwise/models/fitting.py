"""Fit a call's prompt and reply limit into the model's context and the run's budget."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

from branchwise.engine.budget import Ledger, Quote, Usage
from branchwise.engine.errors import InputError
from branchwise.engine.text import clip
from branchwise.models import fences, limits
from branchwise.models.connection import Connection
from branchwise.models.profile import BYTES_PER_TOKEN, SMALL_CONTEXT_BUDGET, Profile
from branchwise.models.protocols import quirks
from branchwise.models.protocols.quirks import Overflow, Quirks
from branchwise.models.request import Draft, Request, prompted
from branchwise.models.token_estimate import TEMPLATE_TOKENS, TokenEstimator, prompt_bytes

log = logging.getLogger("branchwise")
_MIN_CONTEXT_BUDGET = 3200  # characters; a smaller prompt shows too little code to be useful
_CONTEXT_HINTS = {
    "ollama": "Raise OLLAMA_CONTEXT_LENGTH where Ollama starts",
    "llamacpp": "Raise it with --context, or where your own server starts",
}


class TooLong(InputError):
    """Report that even the shortest form of a prompt does not fit the model's context."""


class Prompt:
    """Hold a request that can be shortened. `options` are applied to each of its forms."""

    def __init__(
        self, first: Request, draft: Draft | None, context_budget: int, **options: Any
    ) -> None:
        self.request, self.context_budget = replace(first, **options), context_budget
        self._draft, self._options = draft, options

    @property
    def size(self) -> int:
        return len(prompt_bytes(self.request))

    async def redraft(self) -> bool:
        """Switch to the next shorter draft. Return False if there is none."""
        context_budget = self.context_budget
        while self._draft and context_budget > _MIN_CONTEXT_BUDGET:
            context_budget = max(_MIN_CONTEXT_BUDGET, int(context_budget * 0.7))
            if len(prompt_bytes(request := await self._draft(context_budget))) < self.size:
                self.request = replace(request, **self._options)
                self.context_budget = context_budget
                return True
        self._draft = None
        return False

    def shorten(self) -> bool:
        """Halve the longest text outside code fences, if the prompt has no drafts."""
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
        """Shorten the prompt to about half its size. Return False if it cannot shrink at all."""
        before = self.size
        while self.size > before * 0.6 and (await self.redraft() or self.shorten()):
            pass
        return self.size < before


@dataclass(frozen=True)
class Fitted:
    """Hold a request that is ready to send, with the quote to reserve for it."""

    request: Request  # as it is sent
    profile: Profile
    quote: Quote
    likely_tokens: int  # the prompt's estimated size; the quote holds an upper bound
    quirks: Quirks  # those that it was adapted to


class Fitter:
    """Choose the form of one call's prompt, and the range of its reply limit."""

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
        # Learned from this call's overflow errors:
        self._tokens_per_byte = 0.0
        self._max_reply = 2**31

    async def fitted(self, known: Quirks) -> Fitted:
        """Return the longest form that leaves context for a reply and budget for other calls."""
        profile = quirks.as_learned(await self._connection.profile(), known)
        while True:
            fitted = await self._measure(profile, known)
            quote, context = fitted.quote, profile.context or 2**31
            spare = context - fitted.likely_tokens
            wanted = min(quote.max_output, max(quote.min_output, context // 4))
            if fitted.request.can_summarise and (spare < wanted or self._needs_summary(fitted)):
                raise self._too_long(fitted)
            if (spare < wanted or self._is_too_expensive(fitted)) and await self._prompt.redraft():
                continue
            # Let the server judge the length: it counts exactly, and its rejection is free.
            if not (profile.software or self._tokens_per_byte):
                spare = max(spare, wanted)
            if spare >= min(fitted.request.min_answer, quote.max_output):
                least, most = min(quote.min_output, spare), min(quote.max_output, spare)
                return replace(fitted, quote=replace(quote, min_output=least, max_output=most))
            if not self._prompt.shorten():
                raise self._too_long(fitted)

    async def overflowed(self, overflow: Overflow, fitted: Fitted, limit: int) -> None:
        """Make the next form smaller after an overflow. The caller records any stated context."""
        if overflow.context:
            is_smaller = overflow.context < (fitted.profile.context or math.inf)
            stated = None if self._tokens_per_byte else overflow.read
            tokens = stated or fitted.likely_tokens * (1 if is_smaller else 1.3)
            self._tokens_per_byte = tokens / max(1, len(prompt_bytes(fitted.request)))
        elif limit > max(fitted.likely_tokens, 2 * fitted.quote.min_output):
            self._max_reply = limit // 2
        elif not await self._prompt.halve():
            raise self._too_long(replace(fitted, profile=replace(fitted.profile, context=None)))

    async def _measure(self, profile: Profile, known: Quirks) -> Fitted:
        """Count or estimate the tokens of the prompt's current form, and price it."""
        request = quirks.adapted(self._prompt.request, profile, known)
        text, template = prompt_bytes(request), known.get("template", TEMPLATE_TOKENS)
        bound = self._estimator.bound(text, template)

        def is_cheap(limit: int) -> bool:
            return self._ledger.covers(self._worst_case(8 * bound, 8 * limit))

        least, most = limits.reply_range(request, self._what, profile, known, is_cheap)
        most = min(most, self._max_reply)
        is_affordable = self._ledger.covers(self._ledger.spent + self._worst_case(bound, most))
        is_tight = bound + most > (profile.context or math.inf) or not is_affordable
        counted = await self._connection.count(request) if is_tight or profile.software else None
        if self._tokens_per_byte:
            likely_tokens = max(counted or 0, math.ceil(len(text) * self._tokens_per_byte))
        elif profile.truncates_silently and request.is_conversation:
            likely_tokens = bound  # the server would drop old messages without reporting it
        else:
            likely_tokens = counted or min(bound, len(text) // BYTES_PER_TOKEN + template)
        price = self._connection.pricing.most_expensive
        quote = Quote(counted or bound, min(least, most), most, price)
        return Fitted(request, profile, quote, likely_tokens, known)

    def _worst_case(self, read: int, written: int) -> Usage:
        return Quote(read, written, written, self._connection.pricing.most_expensive).worst(written)

    def _is_too_expensive(self, fitted: Fitted) -> bool:
        """Tell whether a long prompt would cost more than a quarter of the whole budget."""
        is_long = self._prompt.size > SMALL_CONTEXT_BUDGET
        return is_long and not self._ledger.covers(self._worst_case(4 * fitted.likely_tokens, 0))

    def _needs_summary(self, fitted: Fitted) -> bool:
        """Tell whether a conversation is over its size, or would reserve half of what is left."""
        twice = self._worst_case(2 * fitted.likely_tokens, 0)
        is_expensive = not self._ledger.covers(self._ledger.settled + twice)
        return is_expensive or self._prompt.size > fitted.profile.conversation_budget

    def _too_long(self, fitted: Fitted) -> TooLong:
        profile, needed = fitted.profile, fitted.likely_tokens + fitted.request.min_answer
        size = (
            f"a context of {profile.context:,} tokens" if profile.context else "too little context"
        )
        fix = _CONTEXT_HINTS.get(profile.software, "Raise the server's context, or --context")
        return TooLong(
            f"{self._connection.name} has {size}, and this prompt and its reply need about "
            f"{needed:,}. {fix}, or shorten the task."
        )
