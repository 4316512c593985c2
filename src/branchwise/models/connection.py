"""Connect to one model: find its server, choose the protocol, and work out its profile."""

import asyncio
import functools
import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from branchwise.models.embedded.server import server_of
from branchwise.models.endpoint import Endpoint
from branchwise.models.prices import UNLISTED, Pricing
from branchwise.models.probe import probe
from branchwise.models.profile import Profile
from branchwise.models.protocols.chat import Chat
from branchwise.models.protocols.infill import Infill
from branchwise.models.protocols.quirks import Quirks
from branchwise.models.protocols.wire import Address, Answer, Refusal
from branchwise.models.request import Request

if TYPE_CHECKING:
    from branchwise.models.protocols.hosted import Hosted

log = logging.getLogger("branchwise")


class Connection:
    """Send requests to one endpoint. Use it only on the model loop."""

    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        self.name, self._endpoint, self._deadline = endpoint.name, endpoint, deadline
        weights = endpoint.weights
        self.server = server_of(weights, endpoint.context, os.getpid()) if weights else None
        self._profile: Profile | None = None
        self._hosted: Hosted | None = None
        self._probing, self._can_count = asyncio.Lock(), True

    async def address(self) -> Address:
        return await self.server.start() if self.server else self._endpoint.address

    async def profile(self) -> Profile:
        async with self._probing:
            self._profile = self._profile or self._with_settings(await self._discover_profile())
        return self._profile

    @property
    def pricing(self) -> Pricing:
        """Return the model's prices. On the user's own server, no name has a list price."""
        if self._profile and self._profile.software:
            return replace(self._endpoint.pricing, seller=UNLISTED)
        return self._endpoint.pricing

    async def _discover_profile(self) -> Profile:
        """Build a profile from the server's answers, the vendor's SDK and the price table."""
        endpoint, profile = self._endpoint, Profile()
        if endpoint.has_custom_url or not endpoint.protocol:
            is_ollama = endpoint.name.startswith("ollama/")
            profile = await probe(await self.address(), endpoint.model, is_ollama, self._deadline)
        if profile.software:
            return profile
        self._hosted = _hosted(endpoint, self._deadline)
        known = self._hosted.profile() if self._hosted else Profile()
        return replace(
            profile,
            context=profile.context or known.context or endpoint.pricing.context(),
            reply=profile.reply or known.reply,
            reasons=known.reasons,
        )

    def _with_settings(self, profile: Profile) -> Profile:
        """Override a profile with the user's settings."""
        given = self._endpoint
        context = given.context or profile.context
        is_overstated = profile.context and profile.context < (given.context or 0)
        if profile.truncates_silently and is_overstated:
            context = profile.context
            log.warning(
                "Ollama gives %s a context of %d tokens, whatever --context says. Raise it with "
                "OLLAMA_CONTEXT_LENGTH where Ollama starts.", given.model, context,
            )  # fmt: skip
        has_effort = profile.reasons is None and given.effort not in (None, "none")
        reply, reasons = given.reply or profile.reply, has_effort or profile.reasons
        return replace(profile, context=context, reply=reply, reasons=reasons)

    async def _protocol(self, request: Request, address: Address) -> "Chat | Infill | Hosted":
        software, model = (await self.profile()).software, self._endpoint.model
        if request.suffix is not None:
            return Infill(address, model, software, self._deadline)
        return self._hosted or Chat(address, model, software, self._deadline)

    async def send(self, request: Request, limit: int, quirks: Quirks) -> Answer:
        """Send one request. Fall back to Chat Completions if a proxy lacks the vendor's API."""
        if self.server:
            async with self.server.slot_for(request) as address:
                protocol = await self._protocol(request, address)
                return await protocol.send(request, limit, quirks)
        endpoint = self._endpoint
        protocol = await self._protocol(request, endpoint.address)
        try:
            return await protocol.send(request, limit, quirks)
        except Refusal as refusal:
            is_absent = refusal.status in (404, 405) and not refusal.served
            if isinstance(protocol, Chat | Infill) or not (is_absent and endpoint.has_custom_url):
                raise
            chat = Chat(endpoint.address, endpoint.model, "", self._deadline)
            try:
                self._hosted = None
                return await chat.send(request, limit, quirks)
            except Refusal as second:
                if second.status not in (404, 405):
                    raise
                self._hosted = protocol  # both paths gave 404, so the model is what is missing
                raise refusal from None

    async def count(self, request: Request) -> int | None:
        """Count a prompt's tokens on the server, which is free. Return None if it cannot."""
        if not self._can_count:
            return None
        try:
            protocol = await self._protocol(request, await self.address())
            counted = await protocol.count(request)
        except Refusal as refusal:
            # A 400 is about this request, and does not mean that the server cannot count.
            self._can_count = refusal.is_transient or refusal.status == 400
            return None
        self._can_count = bool(counted)
        return counted or None


def _hosted(endpoint: Endpoint, deadline: float) -> "Hosted | None":
    if not endpoint.protocol:
        return None
    try:
        from branchwise.models.protocols.hosted import Hosted

        return Hosted(endpoint.protocol, endpoint.address, endpoint.model, deadline)
    except ImportError:
        _warn_of_missing_extra()
        return None


@functools.cache
def _warn_of_missing_extra() -> None:
    log.warning(
        "Without the extra `hosted`, calls go through the vendor's OpenAI-compatible layer: no "
        "prompt caching at Anthropic, and no reasoning between the tool calls of OpenAI's models. "
        'Install branchwise again with it, as in pip install ".[hosted]".'
    )
