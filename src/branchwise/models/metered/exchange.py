"""Handle one request from a user's SDK: replay it, or reserve its cost, send it and settle."""

import logging
import re
from concurrent.futures import Future

import httpx2

from branchwise.engine.budget import Quote, Usage
from branchwise.engine.budget_notes import note_refused_call
from branchwise.engine.errors import Exhausted, InputError, Outage, Unanswered
from branchwise.engine.masking import without_secrets
from branchwise.engine.scope import Hold, Scope
from branchwise.engine.text import clip
from branchwise.models.call import require_running, start_call
from branchwise.models.metered.parsing import ParsedRequest, ParsedResponse
from branchwise.models.prices import Pricing, Tokens, seller_at
from branchwise.models.protocols import wire
from branchwise.models.protocols.usage import parse_usage

log = logging.getLogger("branchwise")
_MAX_REPORT_TEXT = 20_000  # characters of a prompt or a reply that are kept for reports
_SECRET = re.compile(r"(?i)auth|key|token|secret|cookie")
_TRANSPORT_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class Exchange:
    """Meter one HTTP request within a scope."""

    def __init__(
        self, scope: Scope, request: httpx2.Request, price: tuple[float, float] | None
    ) -> None:
        self._scope, self._request, self._parsed = scope, request, ParsedRequest(request)
        self._run_state, model = scope.state, self._parsed.model
        self._pricing = Pricing(model, seller_at(str(request.url), model), price)
        self._has_ceiling = bool(scope.state.ledger.budget.limits().keys() & {"tokens", "usd"})
        self._key = scope.key(self._parsed.identity())

    def start(self) -> Future[httpx2.Response]:
        """Run the request on the model loop, so that a blocked caller delays no other call."""
        future = start_call(self._run_state, self._respond())
        future.add_done_callback(self._on_done)
        return future

    def _on_done(self, future: Future[httpx2.Response]) -> None:
        if future.cancelled():
            self._scope.give_back(self._key)

    async def _respond(self) -> httpx2.Response:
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
        require_running(self._run_state)
        quote = self._quote()
        try:
            return await self._scope.reserve(quote)
        except Exhausted as stop:
            if stop.reason in ("budget_tokens", "budget_usd"):
                fix = "A smaller max_tokens needs less." if quote.max_output else ""
                note_refused_call(self._run_state, quote.worst(quote.max_output), fix)
            raise

    def _quote(self) -> Quote:
        """Bound the request's cost. Raise InputError if the budget needs a bound and has none."""
        parsed, budget = self._parsed, self._run_state.ledger.budget
        limit = self._pricing.context() if parsed.limit() is None else parsed.limit()
        if self._has_ceiling:
            if not parsed.is_bounded:
                raise InputError(
                    f"The cost of a call to {self._request.url.path} cannot be bounded, so a "
                    "budget of tokens or dollars could not be kept. Use a budget of calls."
                )
            if limit is None:
                raise InputError(
                    f"A call to {parsed.model} sets no reply limit, and the model's is unknown, "
                    "so a budget of tokens or dollars could not be kept. Pass max_tokens."
                )
        if budget.usd is not None:
            self._pricing.require(parsed.model, "http_client(price=(IN, OUT))")
        if not parsed.is_bounded:
            return Quote(0, 0, 0, lambda read, written: None, takes_a_worker=False)
        most = (limit or 0) * parsed.reply_count()
        read = parsed.max_input_tokens()
        return Quote(read, most, most, self._pricing.most_expensive, takes_a_worker=False)

    async def _send(self, hold: Hold) -> httpx2.Response:
        """Send the request. Read a stream to its end, so it is recorded before anyone uses it."""
        try:
            response = await wire.http_client(str(self._request.url)).send(self._request)
        except httpx2.HTTPError as error:
            if isinstance(error, wire.UNREACHABLE):
                hold.release()
            # The user set the read timeout, so hitting it may be the candidate's fault.
            is_timeout = isinstance(error, httpx2.ReadTimeout)
            self._failed(None if is_timeout else wire.connection_error(error, 0))
            raise
        body = self._without_keys(response.content.decode(errors="surrogateescape"))
        reply = ParsedResponse(body, kind := response.headers.get("content-type", ""))
        if not response.is_success or (reply.error and not reply.has_output()):
            hold.release()
        if reply.error or not response.is_success:
            self._failed(wire.refusal(response.status_code, body, reply.error))
        elif reply.is_truncated():
            self._failed(wire.ended_early())
        else:
            prompt, text = map(self._for_report, (self._parsed.prompt(), reply.text()))
            request = {"model": self._parsed.model, "prompt": prompt}
            result = {"text": text, "type": kind, "body": body}
            hold.settle(self._key, "http", request, result, self._usage(reply, hold.reserved))
            if isinstance(stop := self._scope.stop, Unanswered) and stop.key == self._key:
                self._scope.stop = None
        headers = [(k, v) for k, v in response.headers.multi_items() if k not in _TRANSPORT_HEADERS]
        # An error that quotes the key would reach the journal in the SDK's exception.
        content = body.encode(errors="surrogateescape")
        return httpx2.Response(response.status_code, headers=headers, content=content)

    def _failed(self, refusal: wire.Refusal | None) -> None:
        """Free the key for the SDK's retry. Note an outage, so that no candidate is blamed."""
        self._scope.give_back(self._key)
        if refusal and (refusal.is_transient or refusal.status in (401, 402)):
            cause = f"{self._parsed.model} at {self._request.url.host} failed: {refusal.cause}."
            self._scope.halt(Unanswered(f"{cause} Fix that, then resume.", self._key))

    def _usage(self, reply: ParsedResponse, worst: Usage) -> Usage:
        reported = parse_usage(reply.usage)
        if not (read := reported.input_tokens) or not self._parsed.is_bounded:
            return worst
        cached = min(read, reported.cache_read_tokens)
        tokens = Tokens(read, reported.output_tokens or 0, cached, reported.cache_write_tokens)
        usage = tokens.usage(self._pricing.cost(tokens) if reported.usd is None else reported.usd)
        if usage.tokens > worst.tokens and self._has_ceiling:
            self._warn_of_overrun(usage, worst)
        return usage

    def _warn_of_overrun(self, usage: Usage, worst: Usage) -> None:
        if "overrun" not in self._run_state.learned:
            self._run_state.learn("overrun", True)
            log.warning(
                "A call to %s took %d tokens, of which only %d were reserved, so the budget may be "
                "exceeded. Input that the server fetches or stores cannot be counted in advance.",
                self._parsed.model, usage.tokens, worst.tokens,
            )  # fmt: skip

    def _keys(self) -> list[str]:
        sent = [*self._request.headers.items(), *self._request.url.params.items()]
        return [value.split()[-1] for name, value in sent if _SECRET.search(name) and value.strip()]

    def _without_keys(self, text: str) -> str:
        """Mask only this request's keys, since a replay must otherwise return the same text."""
        for key in self._keys():
            text = wire.Address(key=key).mask_key(text)
        return text

    def _for_report(self, text: str) -> str:
        return clip(without_secrets(text, self._keys()), _MAX_REPORT_TEXT)
