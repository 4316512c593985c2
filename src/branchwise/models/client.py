"""A model, for a run: its calls are recorded, kept within the budget, and retried if that helps."""

import asyncio
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from branchwise.engine.errors import Outage
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.engine.values import digest
from branchwise.models import loop
from branchwise.models.cache import Cache
from branchwise.models.call import Call, Line
from branchwise.models.connection import Connection
from branchwise.models.endpoint import Endpoint
from branchwise.models.fitting import Prompt
from branchwise.models.profile import Profile
from branchwise.models.protocols import quirks
from branchwise.models.protocols.wire import Refusal
from branchwise.models.replies import json_values
from branchwise.models.request import Draft, Reply, Request, schema_request
from branchwise.models.retry import Retries
from branchwise.models.token_estimate import TokenEstimator, spelt

T = TypeVar("T")
# The purpose of a user's own call, which a resume knows by its words. Ours can be reworded, and
# follow one another within a scope, so they are known by their purpose and order too.
USERS = "model"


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
        self.connection = Connection(endpoint, call_timeout)
        self.server = self.connection.server
        self._retries, self._cache = Retries(endpoint, retry_time), cache
        self._estimators: weakref.WeakKeyDictionary[RunState, TokenEstimator] = (
            weakref.WeakKeyDictionary()
        )

    async def profile(self, scope: Scope) -> Profile:
        """With what this run's refusals have taught."""
        self._hold(scope.state)
        return quirks.as_learned(await self.described(), scope.state.learned.get(self.name, {}))

    async def described(self) -> Profile:
        """As its server, the table and the user describe it."""
        try:
            return await loop.call(self.connection.profile())
        except Refusal:  # a replay needs no server, and a call will wait for it
            return Profile()

    async def complete(self, scope: Scope, asked: Request | Draft, what: str = USERS) -> Reply:
        """Raises `TooLong` if no form of the request fits the model's context."""
        self._hold(run_state := scope.state)
        if isinstance(asked, Request):
            request, draft, context_budget = asked, None, 0
        else:
            context_budget = (await self.described()).context_budget
            request, draft = await asked(context_budget), loop.from_here(asked)
        # The key is taken here, in the caller's order, so that a resume finds the same one.
        key, estimator = scope.key([self.name, *request.identity()]), self._estimator(run_state)
        receipt = run_state.recall(key)
        if (
            receipt
            and request.is_conversation
            and receipt["result"].get("room", 0) == context_budget
        ):
            estimator.remember(spelt(request), receipt["usage"].get("input_tokens", 0))
        if receipt is None and (what != USERS or scope.replaying):
            receipt = run_state.recall_next(scope.path, what)
        if receipt is not None:
            return Reply.from_record(receipt["result"], context_budget)
        if run_state.ended.is_set():
            raise Outage("The run has ended, so its budget covers no more calls.")
        prompt = Prompt(request, draft, context_budget, **self._options(run_state, key, request))
        line = Line(self.connection, self._retries, estimator, self._cache)
        future = loop.submit(self._retries(Call(line, scope, key, what, prompt).attempt))
        run_state.calls.add(future)
        future.add_done_callback(run_state.calls.discard)
        return await asyncio.wrap_future(future)

    async def structured(
        self, scope: Scope, asked: Request | Draft, validate: Callable[[Any], T], what: str = USERS
    ) -> T:
        """The reply's JSON, through `validate`, which raises ValueError. Asks again once."""
        for _ in range(2):
            reply, problem = await self.complete(scope, asked, what), "it holds no JSON"
            if reply.filtered:
                raise UnusableReply(f"The content filter of {self.name} stopped the call")
            for value in json_values(reply.text):
                try:
                    return validate(value)
                except ValueError as error:
                    problem = clip(str(error), 300)
            asked = _again(asked, problem)
        raise UnusableReply(f"{self.name} twice gave an unusable reply: {problem}")

    def _hold(self, run_state: RunState) -> None:
        """An embedded server, once started, lives as long as the runs that use it."""
        if self.server and not run_state.ended.is_set():
            self.server.hold(run_state.cleanup)

    def _estimator(self, run_state: RunState) -> TokenEstimator:
        with run_state.ledger.lock:
            return self._estimators.setdefault(run_state, TokenEstimator())

    def _options(self, run_state: RunState, key: str, request: Request) -> dict[str, Any]:
        """What the user gave beats what a caller asks for, but a filling stays short."""
        given = {"most": self.endpoint.reply, "reasoning_effort": self.endpoint.effort}
        given = given if request.suffix is None else {}
        seed = int(digest(f"{run_state.seed}/{key}"), 16) % 2**31
        return {"seed": seed} | {name: value for name, value in given.items() if value}


def _again(asked: Request | Draft, problem: str) -> Request | Draft:
    def told(request: Request) -> Request:
        wish = schema_request(request.schema or {})
        return request.adding(f"\n\nAn earlier reply was unusable: {problem}{wish}")

    if isinstance(asked, Request):
        return told(asked)

    async def draft(context_budget: int) -> Request:
        return told(await asked(context_budget))

    return draft
