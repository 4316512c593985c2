"""One request of a user's SDK: replayed, or else reserved, sent and settled."""

import logging
import re
from concurrent.futures import Future

import httpx2

from branchwise.engine.budget import Quote, Usage
from branchwise.engine.errors import Exhausted, InputError, Outage, Unanswered
from branchwise.engine.masking import without_secrets
from branchwise.engine.scope import Hold, Scope
from branchwise.engine.text import clip
from branchwise.models import loop
from branchwise.models.call import say_what_is_needed
from branchwise.models.metered.reading import Answered, Asked
from branchwise.models.prices import Tariff, Tokens, seller_at
from branchwise.models.protocols import wire
from branchwise.models.usage import parse_usage

log = logging.getLogger("branchwise")
_MOST_SHOWN = 20_000  # characters of a prompt or a reply that are kept for reports
_SECRET = re.compile(r"(?i)auth|key|token|secret|cookie")
_OF_THE_WIRE = ("content-encoding", "content-length", "transfer-encoding")


class Exchange:
    def __init__(
        self, scope: Scope, request: httpx2.Request, price: tuple[float, float] | None
    ) -> None:
        self._scope, self._request, self._asked = scope, request, Asked(request)
        self._run_state, model = scope.state, self._asked.model
        self._tariff = Tariff(model, seller_at(str(request.url), model), price)
        self._has_ceiling = bool(scope.state.ledger.budget.limits().keys() & {"tokens", "usd"})
        self._key = scope.key(self._asked.identity())

    def start(self) -> Future[httpx2.Response]:
        """It runs on the models' thread, so a blocked caller never holds up another's settling."""
        future = loop.submit(self._answer())
        self._run_state.calls.add(future)
        future.add_done_callback(self._over)
        return future

    def _over(self, future: Future[httpx2.Response]) -> None:
        self._run_state.calls.discard(future)
        if future.cancelled():
            self._scope.give_back(self._key)

    async def _answer(self) -> httpx2.Response:
        if receipt := self._run_state.recall(self._key):
            stored = receipt["result"]
            content = stored["body"].encode(errors="surrogateescape")
            return httpx2.Response(200, headers={"content-type": stored["type"]}, content=content)
        try:
            with await self._reserve() as hold:
                return await self._send(hold)
        except (Exhausted, InputError, Outage) as stop:
            self._scope.halt(stop)
            raise

    async def _reserve(self) -> Hold:
        if self._run_state.ended.is_set():
            raise Outage("The run has ended, so its budget covers no more calls.")
        quote = self._quote()
        try:
            return await self._scope.reserve(quote)
        except Exhausted as stop:
            if stop.reason in ("budget_tokens", "budget_usd"):
                fix = "A smaller max_tokens needs less." if quote.most_output else ""
                say_what_is_needed(self._run_state, quote.worst(quote.most_output), fix)
            raise

    def _quote(self) -> Quote:
        asked, budget = self._asked, self._run_state.ledger.budget
        limit = self._tariff.context() if asked.limit() is None else asked.limit()
        if self._has_ceiling:
            if not asked.is_bounded:
                raise InputError(
                    f"The cost of a call to {self._request.url.path} cannot be bounded, so a "
                    "budget of tokens or dollars could not be kept. Use a budget of calls."
                )
            if limit is None:
                raise InputError(
                    f"A call to {asked.model} has no reply limit, and that model's own is unknown, "
                    "so a budget of tokens or dollars could not be kept. Pass max_tokens."
                )
        if budget.usd is not None:
            self._tariff.require(asked.model, "http_client(price=(IN, OUT))")
        if not asked.is_bounded:
            return Quote(0, 0, 0, lambda read, written: None, takes_a_worker=False)
        most = (limit or 0) * asked.replies()
        return Quote(
            asked.most_read(), most, most, self._tariff.most_expensive, takes_a_worker=False
        )

    async def _send(self, hold: Hold) -> httpx2.Response:
        """A stream is read to its end, so that it is on record before anything acts on it."""
        try:
            got = await wire.http_client(str(self._request.url)).send(self._request)
        except httpx2.HTTPError as error:
            if isinstance(error, wire.UNREACHABLE):
                hold.release()
            # A timeout is the user's own, and may be the candidate's fault.
            self._failed(None if isinstance(error, httpx2.ReadTimeout) else wire.broken(error, 0))
            raise
        body = self._without_keys(got.content.decode(errors="surrogateescape"))
        answered = Answered(body, kind := got.headers.get("content-type", ""))
        if not got.is_success:
            hold.release()
        if answered.error or not got.is_success:
            self._failed(wire.refusal(got.status_code, body, answered.error))
        elif answered.is_cut():
            self._failed(wire.Refusal("the stream ended before the reply did", passing=True))
        else:
            shown = {"model": self._asked.model, "prompt": self._shown(self._asked.prompt())}
            result = {"text": self._shown(answered.text()), "type": kind, "body": body}
            hold.settle(self._key, "http", shown, result, self._usage(answered, hold.reserved))
            if isinstance(stop := self._scope.stop, Unanswered) and stop.key == self._key:
                self._scope.stop = None
        headers = [(k, v) for k, v in got.headers.multi_items() if k not in _OF_THE_WIRE]
        # An error that quotes the key would reach the journal in the SDK's exception.
        content = body.encode(errors="surrogateescape")
        return httpx2.Response(got.status_code, headers=headers, content=content)

    def _failed(self, refusal: wire.Refusal | None) -> None:
        """Trying again is the SDK's business. If it gives up on an outage, no state is to blame."""
        self._scope.give_back(self._key)
        if refusal and (refusal.passing or refusal.status in (401, 402)):
            cause = f"{self._asked.model} at {self._request.url.host} gave out: {refusal.cause}."
            self._scope.halt(Unanswered(f"{cause} Resume once that is mended.", self._key))

    def _usage(self, answered: Answered, worst: Usage) -> Usage:
        reported = parse_usage(answered.usage)
        if not (read := reported.input_tokens) or not self._asked.is_bounded:
            return worst
        cached = min(read, reported.cache_read_tokens)
        tokens = Tokens(read, reported.output_tokens or 0, cached, reported.cache_write_tokens)
        usage = tokens.usage(self._tariff.cost(tokens) if reported.usd is None else reported.usd)
        if usage.tokens > worst.tokens and self._has_ceiling:
            self._mention_overrun(usage, worst)
        return usage

    def _mention_overrun(self, usage: Usage, worst: Usage) -> None:
        if "overrun" not in self._run_state.learned:
            self._run_state.learn("overrun", True)
            log.warning(
                "A call to %s took %d tokens, of which only %d were reserved, so the budget may be "
                "passed. What a server fetches or keeps for a call cannot be seen beforehand.",
                self._asked.model, usage.tokens, worst.tokens,
            )  # fmt: skip

    def _keys(self) -> list[str]:
        sent = [*self._request.headers.items(), *self._request.url.params.items()]
        return [value.split()[-1] for name, value in sent if _SECRET.search(name) and value.strip()]

    def _without_keys(self, text: str) -> str:
        """Only this request's, since a replay must otherwise be the same text."""
        for key in self._keys():
            text = wire.Address(key=key).hiding_key(text)
        return text

    def _shown(self, text: str) -> str:
        return clip(without_secrets(text, self._keys()), _MOST_SHOWN)
