"""The way to one model: its server, the protocol that it speaks, and its profile."""

import asyncio
import functools
import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from branchwise.models.embedded.server import server_of
from branchwise.models.endpoint import Endpoint
from branchwise.models.prices import UNLISTED, Tariff
from branchwise.models.profile import Profile
from branchwise.models.protocols.chat import Chat
from branchwise.models.protocols.infill import Infill
from branchwise.models.protocols.wire import Address, Answer, Refusal
from branchwise.models.request import Request
from branchwise.models.survey import survey

if TYPE_CHECKING:
    from branchwise.models.protocols.hosted import Hosted

log = logging.getLogger("branchwise")


class Connection:
    """Use it only on the models' own event loop."""

    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        self.name, self._endpoint, self._deadline = endpoint.name, endpoint, deadline
        weights = endpoint.weights
        self.server = server_of(weights, endpoint.context, os.getpid()) if weights else None
        self._profile: Profile | None = None
        self._hosted: Hosted | None = None
        self._surveying, self._has_counter = asyncio.Lock(), True

    async def address(self) -> Address:
        return await self.server.start() if self.server else self._endpoint.address

    async def profile(self) -> Profile:
        async with self._surveying:
            self._profile = self._profile or self._as_given(await self._surveyed())
        return self._profile

    @property
    def tariff(self) -> Tariff:
        """A model on the user's own server has no list price, whatever it is called."""
        if self._profile and self._profile.software:
            return replace(self._endpoint.tariff, seller=UNLISTED)
        return self._endpoint.tariff

    async def _surveyed(self) -> Profile:
        endpoint, profile = self._endpoint, Profile()
        if endpoint.is_moved or not endpoint.protocol:
            is_ollama = endpoint.name.startswith("ollama/")
            profile = await survey(await self.address(), endpoint.model, is_ollama, self._deadline)
        if profile.software:
            return profile
        self._hosted = _hosted(endpoint, self._deadline)
        known = self._hosted.profile() if self._hosted else Profile()
        return replace(
            profile,
            context=profile.context or known.context or endpoint.tariff.context(),
            reply=profile.reply or known.reply,
            reasons=known.reasons,
        )

    def _as_given(self, profile: Profile) -> Profile:
        given = self._endpoint
        context = given.context or profile.context
        if profile.cuts_silently and profile.context and profile.context < (given.context or 0):
            context = profile.context
            log.warning(
                "Ollama gives %s a context of %d tokens, whatever --context says. Raise it with "
                "OLLAMA_CONTEXT_LENGTH where Ollama starts.", given.model, context,
            )  # fmt: skip
        is_told_to = profile.reasons is None and given.effort not in (None, "none")
        reply, reasons = given.reply or profile.reply, is_told_to or profile.reasons
        return replace(profile, context=context, reply=reply, reasons=reasons)

    async def _protocol(self, request: Request, address: Address) -> "Chat | Infill | Hosted":
        software, model = (await self.profile()).software, self._endpoint.model
        if request.suffix is not None:
            return Infill(address, model, software, self._deadline)
        return self._hosted or Chat(address, model, software, self._deadline)

    async def send(self, request: Request, limit: int, limit_name: str) -> Answer:
        if self.server:
            async with self.server.slot_for(request) as address:
                protocol = await self._protocol(request, address)
                return await protocol.send(request, limit, limit_name)
        endpoint = self._endpoint
        protocol = await self._protocol(request, endpoint.address)
        try:
            return await protocol.send(request, limit, limit_name)
        except Refusal as refusal:
            is_absent = refusal.status in (404, 405) and not refusal.served
            if isinstance(protocol, Chat | Infill) or not (is_absent and endpoint.is_moved):
                raise
            chat = Chat(endpoint.address, endpoint.model, "", self._deadline)
            try:
                self._hosted = None
                return await chat.send(request, limit, limit_name)
            except Refusal as second:
                if second.status not in (404, 405):
                    raise
                self._hosted = protocol  # so it is the model that is not there
                raise refusal from None

    async def count(self, request: Request) -> int | None:
        """A prompt's tokens, if the server can count them. That is free."""
        if not self._has_counter:
            return None
        try:
            protocol = await self._protocol(request, await self.address())
            counted = await protocol.count(request)
        except Refusal as refusal:
            # It may have refused only this request, as the call will.
            self._has_counter = refusal.passing or refusal.status == 400
            return None
        self._has_counter = bool(counted)
        return counted or None


def _hosted(endpoint: Endpoint, deadline: float) -> "Hosted | None":
    if not endpoint.protocol:
        return None
    try:
        from branchwise.models.protocols.hosted import Hosted

        return Hosted(endpoint.protocol, endpoint.address, endpoint.model, deadline)
    except ImportError:
        _say_what_is_missing()
        return None


@functools.cache
def _say_what_is_missing() -> None:
    log.warning(
        "Without the extra `hosted`, calls go through the vendor's OpenAI-compatible layer: no "
        "streaming, no prompt caching at Anthropic, and no models of OpenAI's Responses API. "
        'Install branchwise again with it, as in pip install ".[hosted]".'
    )
