"""A model call from start to end: recorded, within the budget, and retried where that helps."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, TypeVar

from branchwise.engine.account import Account
from branchwise.engine.budget import Quote, Usage
from branchwise.engine.errors import Outage
from branchwise.engine.journal.records import Call
from branchwise.engine.scope import Hold, Scope
from branchwise.engine.text import clip
from branchwise.engine.values import digest
from branchwise.models import loop
from branchwise.models.cache import Cache
from branchwise.models.embedded.server import server_of
from branchwise.models.endpoint import Endpoint
from branchwise.models.protocols import dialect, wire
from branchwise.models.protocols.dialect import Quirks, Request
from branchwise.models.replies import json_values
from branchwise.models.retry import Retries

T = TypeVar("T")
log = logging.getLogger("branchwise")
# The purpose of a user's own call, which a resume knows by its words. Ours can be reworded, and
# follow one another within a scope, so they are known by their purpose and order too.
USERS = "model"
_TEMPLATE_TOKENS = 64  # allowed for a chat template, until a server shows that it needs more
_LONG = 4000  # bytes of prompt, from which a server's context may be what went wrong
_LEAST_REPLY = 48  # tokens; with less room than this, a call is not worth its prompt


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    limit: int


class UnusableReply(ValueError):
    """The model's reply did not match the schema, twice."""


class Client:
    def __init__(
        self,
        endpoint: Endpoint,
        call_timeout: float = 600,
        retry_time: float = 60,
        cache: Cache | None = None,
    ) -> None:
        self.endpoint, self.name = endpoint, endpoint.name
        self.server = server_of(endpoint.weights, os.getpid()) if endpoint.weights else None
        self.prompt_room = 12_000 if self.server else 60_000  # characters that callers aim for
        self._call_timeout, self._cache = call_timeout, cache
        self._retries = Retries(endpoint, retry_time)

    async def complete(self, scope: Scope, request: Request, what: str = USERS) -> Reply:
        # The key is taken here, in the caller's order, so that a resume finds the same one.
        account, key = scope.account, scope.key([self.name, request.prompt, request.schema])
        receipt = account.recall(key)
        if receipt is None and (what != USERS or scope.replaying):
            receipt = account.recall_next(scope.path, what)
        future = loop.submit(self._complete(scope, key, request, what, receipt))
        account.calls.add(future)
        future.add_done_callback(account.calls.discard)
        return await asyncio.wrap_future(future)

    async def structured(
        self, scope: Scope, request: Request, validate: Callable[[Any], T], what: str = USERS
    ) -> T:
        """The reply's JSON, through `validate`, which raises ValueError. Asks again once."""
        for _ in range(2):
            reply, problem = await self.complete(scope, request, what), "it holds no JSON"
            for value in json_values(reply.text):
                try:
                    return validate(value)
                except ValueError as error:
                    problem = clip(str(error), 300)
            again = f"\n\nAn earlier reply was unusable: {problem}"
            again += dialect.schema_request(request.schema or {})
            request = replace(request, prompt=request.prompt + again)
        raise UnusableReply(f"{self.name} twice gave an unusable reply: {problem}")

    def _quirks(self, account: Account) -> Quirks:
        known: Quirks = account.learned.get(self.name, {})
        return known if self.server else known | {"opening": "unknown"}

    def _learn(self, account: Account, lesson: Quirks) -> None:
        for name, value in lesson.items():
            if value == "dropped" and name not in self._quirks(account) and name != "opening":
                log.warning("%s does not take %s, so it is left out.", self.name, name)
        account.learn(self.name, account.learned.get(self.name, {}) | lesson)

    async def _complete(
        self, scope: Scope, key: str, request: Request, what: str, receipt: Call | None
    ) -> Reply:
        account = scope.account
        usual = request.max_tokens or (768 if self.server else 4096)
        if receipt is not None:
            reply = Reply(**receipt["result"])
        else:
            if account.ended.is_set():
                raise Outage("The run has ended, so its budget covers no more calls.")
            if account.ledger.budget.usd is not None:
                self.endpoint.require_price()
            if self.server:
                self.server.hold(account.cleanup)
            reply = await self._retries(partial(self._adapted, scope, key, request, what, usual))
        if reply.cut_off and reply.limit >= usual:
            # A small model that runs on is mostly repeating itself; a large one is reasoning.
            room = min(2 * reply.limit, max(usual, 1536 if self.server else 32_768))
            if room > self._quirks(account).get(f"room:{what}", usual):
                self._learn(account, {f"room:{what}": room})
        return reply

    async def _adapted(
        self, scope: Scope, key: str, request: Request, what: str, usual: int
    ) -> Reply:
        """Ask, and ask again at once for as long as a refusal shows how to ask better."""
        account, shortened = scope.account, 0
        seed = int(digest(f"{account.seed}/{key}"), 16) % 2**31
        while True:
            quirks = self._quirks(account)
            sent = dialect.body(request, self.endpoint.model, seed, quirks)
            most = min(max(usual, quirks.get(f"room:{what}", 0)), quirks.get("most_tokens", 2**31))
            try:
                return await self._exchange(scope, key, what, sent, most, may_be_long=shortened < 3)
            except wire.Refusal as refusal:
                if lesson := dialect.lesson(refusal, {dialect.limit_name(quirks): most} | sent):
                    self._learn(account, lesson)
                elif dialect.too_long(refusal) and shortened < 5:
                    shortened += 1
                    request = _halved(request)
                    log.warning("A prompt was too long for %s, and was shortened.", self.name)
                else:
                    raise

    async def _exchange(
        self, scope: Scope, key: str, what: str, sent: dict[str, Any], most: int, may_be_long: bool
    ) -> Reply:
        account = scope.account
        prompt, *opened = (message["content"] for message in sent["messages"])
        opening, schema = "".join(opened), sent.get("response_format")
        size = len((prompt + opening + json.dumps(schema or "")).encode())
        if self.server:
            reads = await self.server.count(sent["messages"])
        else:  # no token is shorter than a byte
            reads = size + self._quirks(account).get("template", _TEMPLATE_TOKENS)
        await self._retries.turn()
        quote = Quote(reads, min(_LEAST_REPLY, most), most, self.endpoint.cost)
        with await scope.reserve(quote) as hold:
            limit = hold.reserved.output_tokens
            slot = self._cache and self._cache.slot(account, [self.name, prompt, opening, schema])
            if not (answer := slot and slot.get(limit)):
                limited = sent | {dialect.limit_name(self._quirks(account)): limit}
                answer = await self._post(limited, hold)
                if slot:
                    slot.put(answer, limit)
            usage = self._usage(answer, hold.reserved)
            if may_be_long and size > _LONG and not (usage.output_tokens or opening):
                hold.release(usage)
                raise wire.Refusal("an empty reply to a long prompt", 413)
            echoed = answer.text.startswith(opening.rstrip())
            reply = Reply(answer.text if echoed else opening + answer.text, answer.cut_off, limit)
            hold.settle(key, what, {"model": self.name, "prompt": prompt}, asdict(reply), usage)
        if slot:
            slot.used()
        self._compare(account, size, reads, usage.input_tokens)
        return reply

    async def address(self) -> tuple[str, str]:
        """Its server's URL and key."""
        return await self.server.start() if self.server else (self.endpoint.url, self.endpoint.key)

    async def _post(self, sent: dict[str, Any], hold: Hold) -> wire.Answer:
        await self._retries.turn()  # a 429 may have come while this call waited for room
        server, (url, secret) = self.server, await self.address()
        try:
            async with server.generating() if server else contextlib.nullcontext():
                url += "/chat/completions"
                return wire.answer(await wire.exchange(url, secret, sent, self._call_timeout))
        except wire.Refusal as refusal:
            if not refusal.served:
                hold.release()
            raise

    def _usage(self, answer: wire.Answer, worst: Usage) -> Usage:
        """As the server reports it, and estimated high where it does not."""
        read, wrote = answer.input_tokens or worst.input_tokens, answer.output_tokens
        if wrote is None:
            limit = worst.output_tokens
            wrote = limit if answer.cut_off else min(limit, answer.written_bytes)
        usd = self.endpoint.cost(read, wrote) if answer.usd is None else answer.usd
        return Usage.of_call(read, wrote, usd, None in (answer.input_tokens, answer.output_tokens))

    def _compare(self, account: Account, size: int, expected: int, read: int) -> None:
        """Learn from a server that read more of a prompt than it was sent, or far less."""
        if read > expected:
            self._learn(account, {"template": read - size + _TEMPLATE_TOKENS})
        if size > _LONG and read < size / 10 and "truncates" not in self._quirks(account):
            self._learn(account, {"truncates": True})
            log.warning(
                "%s read only %d tokens of a prompt of %d bytes. It may be cutting prompts short: "
                "raise the server's context size.", self.name, read, size,
            )  # fmt: skip


def _halved(request: Request) -> Request:
    """Cut logs and history first, and the task itself only when little else is left."""
    keep = request.keep if len(request.prompt) - request.keep > 1000 else 0
    rest = request.prompt[keep:]
    return replace(request, prompt=request.prompt[:keep] + clip(rest, len(rest) // 2), keep=keep)
