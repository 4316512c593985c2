"""Call one model on behalf of a run. Calls are budgeted, retried, recorded and replayed."""

import asyncio
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.engine.values import digest
from branchwise.models import loop
from branchwise.models.cache import Cache
from branchwise.models.call import Call, require_running, start_call
from branchwise.models.connection import Connection
from branchwise.models.endpoint import Endpoint
from branchwise.models.fitting import Prompt
from branchwise.models.profile import Profile
from branchwise.models.protocols import quirks
from branchwise.models.protocols.wire import Refusal
from branchwise.models.replies import json_values
from branchwise.models.request import Draft, Reply, Request, schema_request
from branchwise.models.retry import Retries
from branchwise.models.token_estimate import TokenEstimator, prompt_bytes

T = TypeVar("T")
# Each receipt records what its call was for, such as "draft" or "edit". This purpose marks a call
# from the user's own code, which a resume replays only for the very same request. Our own prompts
# can be reworded between versions, so their receipts are also found by purpose and order.
_USER_CALL = "model"


class UnusableReply(ValueError):
    """Report a reply that was filtered, or that failed its schema twice."""


class Client:
    """Send requests to one model. Several runs may share a client."""

    def __init__(
        self,
        endpoint: Endpoint,
        call_timeout: float = 600,
        retry_time: float = 60,
        cache: Cache | None = None,
    ) -> None:
        self.endpoint, self.name = endpoint, endpoint.name
        self.connection = Connection(endpoint, call_timeout)
        self.server = self.connection.server
        self._retries, self._cache = Retries(endpoint, retry_time), cache
        self._estimators: weakref.WeakKeyDictionary[RunState, TokenEstimator] = (
            weakref.WeakKeyDictionary()
        )

    async def profile(self, scope: Scope) -> Profile:
        """Return the model's profile, corrected by what this run has learned from errors."""
        self._keep_server(scope.state)
        return quirks.as_learned(
            await self.stated_profile(), scope.state.learned.get(self.name, {})
        )

    async def stated_profile(self) -> Profile:
        """Return the profile that the server, the price table and the user's settings give."""
        try:
            return await loop.call(self.connection.profile())
        except Refusal:  # a replay needs no server, and a new call will wait for the server
            return Profile()

    async def complete(
        self, scope: Scope, source: Request | Draft, purpose: str = _USER_CALL
    ) -> Reply:
        """Return the model's reply, from the journal if it is recorded there.

        `source` is a request, or a function that drafts one to a size. `purpose` is stored in the
        receipt. Raises `TooLong` if no form of the request fits the model's context.
        """
        self._keep_server(run_state := scope.state)
        if isinstance(source, Request):
            request, draft, context_budget = source, None, 0
        else:
            context_budget = (await self.stated_profile()).context_budget
            request, draft = await source(context_budget), loop.on_current_loop(source)
        # The key is taken here, in the caller's order, so that a resume finds the same one.
        key, estimator = scope.key([self.name, *request.identity()]), self._estimator(run_state)
        receipt = run_state.recall(key)
        # A receipt stores the context budget under the key "room".
        is_same_draft = receipt is not None and receipt["result"].get("room", 0) == context_budget
        if receipt and is_same_draft and request.is_conversation:
            estimator.remember(prompt_bytes(request), receipt["usage"].get("input_tokens", 0))
        if receipt is None and (purpose != _USER_CALL or scope.replaying):
            receipt = run_state.recall_next(scope.path, purpose)
        if receipt is not None:
            return Reply.from_record(receipt["result"], context_budget)
        require_running(run_state)
        prompt = Prompt(request, draft, context_budget, **self._options(run_state, key, request))
        call = Call(
            scope, key, purpose, prompt, connection=self.connection,
            retries=self._retries, estimator=estimator, cache=self._cache,
        )  # fmt: skip
        return await asyncio.wrap_future(start_call(run_state, call.run()))

    async def structured(
        self,
        scope: Scope,
        source: Request | Draft,
        validate: Callable[[Any], T],
        purpose: str = _USER_CALL,
    ) -> T:
        """Return the reply's JSON as `validate` converts it. Ask once more on a ValueError."""
        for _ in range(2):
            reply = await self.complete(scope, source, purpose)
            problem = reply.garbled or "it holds no JSON"
            if reply.filtered:
                raise UnusableReply(f"The content filter of {self.name} stopped the call")
            for value in json_values(reply.text):
                try:
                    return validate(value)
                except ValueError as error:
                    problem = clip(str(error), 300)
            source = _with_correction(source, problem)
        raise UnusableReply(f"{self.name} twice gave an unusable reply: {problem}")

    def _keep_server(self, run_state: RunState) -> None:
        """Keep an embedded server alive until this run ends."""
        if self.server and not run_state.ended.is_set():
            self.server.hold(run_state.cleanup)

    def _estimator(self, run_state: RunState) -> TokenEstimator:
        with run_state.ledger.lock:
            return self._estimators.setdefault(run_state, TokenEstimator())

    def _options(self, run_state: RunState, key: str, request: Request) -> dict[str, Any]:
        """Return the seed, and the user's settings that override a request other than an infill."""
        given = {"max_answer": self.endpoint.reply, "reasoning_effort": self.endpoint.effort}
        given = given if request.suffix is None else {}
        seed = int(digest(f"{run_state.seed}/{key}"), 16) % 2**31
        return {"seed": seed} | {name: value for name, value in given.items() if value}


def _with_correction(source: Request | Draft, problem: str) -> Request | Draft:
    """Add to a prompt the reason why the last reply was unusable."""

    def corrected(request: Request) -> Request:
        instruction = schema_request(request.schema or {})
        return request.adding(f"\n\nAn earlier reply was unusable: {problem}{instruction}")

    if isinstance(source, Request):
        return corrected(source)

    async def draft(context_budget: int) -> Request:
        return corrected(await source(context_budget))

    return draft
