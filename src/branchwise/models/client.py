"""A model call from start to end: recorded, within the budget, and retried where that helps."""

import asyncio
import contextlib
import json
import logging
import random
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import tenacity

from branchwise.engine.budget import Quote, Usage
from branchwise.engine.errors import Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.values import digest
from branchwise.models import dialect, embedded, loop, wire
from branchwise.models.cache import Cache
from branchwise.models.dialect import Quirks, Request
from branchwise.models.endpoint import Endpoint
from branchwise.models.replies import json_values
from branchwise.text import clip

T = TypeVar("T")
log = logging.getLogger("branchwise")
_TEMPLATE_TOKENS = 64  # allowed for a chat template, until a server shows that it needs more
_LEAST_REPLY = 48  # tokens; with less room than this, a call is not worth its prompt
_LONGEST_DELAY = 900  # seconds of Retry-After that are waited out
_HINTS = {
    0: "Check that it runs, and its address.",
    401: "Check the key.",
    402: "Check the key and the account's credit.",
    403: "Check the key's rights.",
    404: "Check the model's name and the address.",
}
_jitter = random.SystemRandom()  # the global generator is the user's
_paused_until: dict[str, float] = {}  # by server: after a 429, all its callers wait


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
        self.server = None if endpoint.weights is None else embedded.server(endpoint.weights)
        self.prompt_room = 12_000 if self.server else 60_000  # characters that callers aim for
        self._call_timeout, self._retry_time, self._cache = call_timeout, retry_time, cache
        self._reached = False

    def submit(self, scope: Scope, request: Request, what: str = "model") -> Future[Reply]:
        # The key is taken here, in the caller's order, so that a resume finds the same one.
        key = scope.key([self.name, request.prompt, request.schema])
        future = loop.submit(self._complete(scope, key, request, what))
        scope.run.calls.add(future)
        future.add_done_callback(scope.run.calls.discard)
        return future

    async def complete(self, scope: Scope, request: Request, what: str = "model") -> Reply:
        return await asyncio.wrap_future(self.submit(scope, request, what))

    async def structured(
        self, scope: Scope, request: Request, validate: Callable[[Any], T], what: str = "model"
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

    def _quirks(self, run: Run) -> Quirks:
        known: Quirks = run.learned.get(self.name, {})
        return known if self.server else known | {"opening": "unknown"}

    def _learn(self, run: Run, lesson: Quirks) -> None:
        for name, value in lesson.items():
            if value == "dropped" and name not in self._quirks(run) and name != "opening":
                log.warning("%s does not take %s, so it is left out.", self.name, name)
        run.learn(self.name, run.learned.get(self.name, {}) | lesson)

    async def _complete(self, scope: Scope, key: str, request: Request, what: str) -> Reply:
        run = scope.run
        usual = request.max_tokens or (768 if self.server else 4096)
        if (receipt := run.receipts.get(key)) is not None:
            reply = Reply(**receipt["result"])
        else:
            if run.ended:
                raise Outage("The run has ended, so its budget covers no more calls.")
            if run.plan.budget.usd is not None:
                self.endpoint.require_price()
            if self.server:
                self.server.hold(run.cleanup)
            reply = await self._retried(scope, key, request, what, usual)
        if reply.cut_off and reply.limit >= usual:
            # A small model that runs on is mostly repeating itself; a large one is reasoning.
            room = min(2 * reply.limit, max(usual, 1536 if self.server else 32_768))
            if room > self._quirks(run).get(f"room:{what}", usual):
                self._learn(run, {f"room:{what}": room})
        return reply

    async def _retried(
        self, scope: Scope, key: str, request: Request, what: str, usual: int
    ) -> Reply:
        def refusal(state: tenacity.RetryCallState) -> Any:
            return state.outcome and state.outcome.exception()

        def wait(state: tenacity.RetryCallState) -> float:
            error = refusal(state)
            delay: float = min(15, 0.125 * 2 ** min(state.attempt_number, 9)) * _jitter.uniform(
                0.7, 1.3
            )
            if error.delay is not None:
                delay = error.delay + _jitter.uniform(0.01, 0.25)
            if error.status == 429 and delay <= _LONGEST_DELAY:
                url = self.endpoint.url
                _paused_until[url] = max(_paused_until.get(url, 0), time.monotonic() + delay)
            return delay

        def hopeless(state: tenacity.RetryCallState) -> bool:
            error, tries = refusal(state), state.attempt_number
            if not self._reached and not error.status and not error.served:
                return tries >= 3  # a wrong address should not take a minute to say so
            late = (state.seconds_since_start or 0) + state.upcoming_sleep > self._retry_time
            return state.upcoming_sleep > _LONGEST_DELAY or (late and tries > 1)

        def tell(state: tenacity.RetryCallState) -> None:
            if state.upcoming_sleep > 3:
                cause = refusal(state).cause
                log.warning("%s: %s. Retrying in %.0f s.", self.name, cause, state.upcoming_sleep)

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, wire.Refusal) and e.passing),
            wait=wait,
            stop=hopeless,
            before_sleep=tell,
            reraise=True,
        )
        try:
            return await retrying(self._adapted, scope, key, request, what, usual)
        except wire.Refusal as error:
            where = "" if self.server else f" at {self.endpoint.url}"
            hint = _HINTS.get(error.status, "")
            raise Outage(
                f"{self.name}{where} failed: {error.cause.rstrip('.')}. {hint}".strip()
            ) from None

    async def _adapted(
        self, scope: Scope, key: str, request: Request, what: str, usual: int
    ) -> Reply:
        """Ask, and ask again at once for as long as a refusal shows how to ask better."""
        run, shortened = scope.run, 0
        seed = int(digest(f"{run.plan.seed}/{key}"), 16) % 2**31
        while True:
            quirks = self._quirks(run)
            sent = dialect.body(request, self.endpoint.model, seed, quirks)
            most = min(max(usual, quirks.get(f"room:{what}", 0)), quirks.get("most_tokens", 2**31))
            try:
                return await self._exchange(scope, key, what, sent, most, may_be_long=shortened < 3)
            except wire.Refusal as refusal:
                self._reached = self._reached or bool(refusal.status)
                if lesson := dialect.lesson(refusal, {dialect.limit_name(quirks): most} | sent):
                    self._learn(run, lesson)
                elif dialect.too_long(refusal) and shortened < 5:
                    shortened += 1
                    request = _halved(request)
                    log.warning("A prompt was too long for %s, and was shortened.", self.name)
                else:
                    raise

    async def _exchange(
        self, scope: Scope, key: str, what: str, sent: dict[str, Any], most: int, may_be_long: bool
    ) -> Reply:
        run, cost = scope.run, self.endpoint.cost
        prompt, opening = (
            sent["messages"][0]["content"],
            "".join(m["content"] for m in sent["messages"][1:]),
        )
        size = len((prompt + opening + json.dumps(sent.get("response_format", ""))).encode())
        url, secret = (self.endpoint.url, self.endpoint.key)
        if self.server:
            url, secret = await self.server.start()
            reads = await self.server.count(sent["messages"])
        else:  # no token is shorter than a byte
            reads = size + self._quirks(run).get("template", _TEMPLATE_TOKENS)
        await self._turn()
        with await scope.reserve(Quote(reads, min(_LEAST_REPLY, most), most, cost)) as hold:
            limit = hold.reserved.output_tokens
            question = [self.name, prompt, opening, sent.get("response_format")]
            slot = self._cache and self._cache.slot(run, question)
            answer = slot and slot.get(limit)
            if not answer:
                try:
                    await self._turn()  # a 429 may have come while this call waited for room
                    sent = sent | {dialect.limit_name(self._quirks(run)): limit}
                    async with (
                        self.server.generating() if self.server else contextlib.nullcontext()
                    ):
                        data = await wire.exchange(
                            f"{url}/chat/completions", secret, sent, self._call_timeout
                        )
                    answer = wire.answer(data)
                except wire.Refusal as refusal:
                    if not refusal.served:
                        hold.release()
                    raise
                self._reached = True
                if slot:
                    slot.put(answer, limit)
            read = answer.input_tokens or reads
            wrote = answer.output_tokens
            if wrote is None:
                wrote = limit if answer.cut_off else min(limit, answer.written_bytes)
            usd = cost(read, wrote) if answer.usd is None else answer.usd
            usage = Usage.of_call(
                read, wrote, usd, None in (answer.input_tokens, answer.output_tokens)
            )
            if may_be_long and size > 4000 and not (answer.written_bytes or wrote or opening):
                hold.release(usage)
                raise wire.Refusal("an empty reply to a long prompt", 413)
            echoed = answer.text.startswith(opening.rstrip())
            reply = Reply(answer.text if echoed else opening + answer.text, answer.cut_off, limit)
            hold.settle(key, what, {"model": self.name, "prompt": prompt}, asdict(reply), usage)
        if slot:
            slot.used()
        if read > reads:
            self._learn(run, {"template": read - size + _TEMPLATE_TOKENS})
        if size > 4000 and read < size / 10 and "truncates" not in self._quirks(run):
            self._learn(run, {"truncates": True})
            log.warning(
                "%s read only %d tokens of a prompt of %d bytes. It may be cutting prompts short: "
                "raise the server's context size.", self.name, read, size,
            )  # fmt: skip
        return reply

    async def _turn(self) -> None:
        while (delay := _paused_until.get(self.endpoint.url, 0) - time.monotonic()) > 0:
            await asyncio.sleep(delay)


def _halved(request: Request) -> Request:
    """Cut logs and history first, and the task itself only when little else is left."""
    keep = request.keep if len(request.prompt) - request.keep > 1000 else 0
    rest = request.prompt[keep:]
    return replace(request, prompt=request.prompt[:keep] + clip(rest, len(rest) // 2), keep=keep)
