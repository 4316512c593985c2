"""Alternate between a model and its tools, and journal every reply and tool result."""

from collections.abc import Sequence
from dataclasses import replace

from branchwise.agents.tools import Toolbox, arguments_of
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.errors import Exhausted
from branchwise.engine.scope import Scope
from branchwise.models.client import Client
from branchwise.models.fitting import TooLong
from branchwise.models.request import Draft, Message, Reply, Request, ToolCall

MAX_TURNS, _MAX_CALLS = 30, 20  # replies, and tool calls in each
_WARNING_TURNS = 3
_DROPPED = "[This answer was removed to make room.]"
_DROPPED_AT_ONCE = 6  # so that the start of the prompt stays the same for some turns


class Conversation:
    def __init__(
        self, scope: Scope, client: Client, working_copy: WorkingCopy, toolbox: Toolbox
    ) -> None:
        self._scope, self._client, self._working_copy, self._toolbox = (
            scope,
            client,
            working_copy,
            toolbox,
        )
        self._messages: list[Message] = []  # all but the opening
        self.turns = 0

    async def run(self, opening: Draft, purpose: str) -> Reply | None:
        """Run tools until a reply calls none, and return that reply.

        Return None if the turns, the budget or the context run out first.
        """
        reply = await self._client.complete(self._scope, opening, purpose)
        first = await opening(reply.context_budget)

        async def so_far(context_budget: int) -> Request:
            return replace(
                first, messages=_within(context_budget, [*first.messages, *self._messages])
            )

        while reply.calls:
            self.turns += 1
            await self._answer(reply)
            if self.turns == MAX_TURNS:
                return None
            try:
                reply = await self._client.complete(self._scope, so_far, purpose)
            except TooLong:
                return None
            except Exhausted:
                if (
                    self._working_copy.is_changed
                ):  # the change so far may do, and is free to evaluate
                    return None
                raise
        return reply

    async def _answer(self, reply: Reply) -> None:
        calls, answers = reply.calls[:_MAX_CALLS], list[str]()
        for call in calls:
            answers.append(await self._use(call))
        answers += ["Error: too many calls at once."] * (len(reply.calls) - len(calls))
        if (left := MAX_TURNS - self.turns) <= _WARNING_TURNS:
            answers[-1] += f"\n[Replies left: {left}. Finish your change.]"
        # Some servers refuse a conversation that holds broken arguments, even their own model's.
        valid = [c if arguments_of(c) else c | {"arguments": "{}"} for c in reply.calls]
        self._messages.append(replace(reply.message, calls=tuple(valid)))
        self._messages += [Message("tool", a, [c]) for c, a in zip(valid, answers, strict=True)]

    async def _use(self, call: ToolCall) -> str:
        working_copy = self._working_copy

        async def use() -> dict[str, str]:
            return {"text": await self._toolbox.use(call), "commit": working_copy.saved}

        request, repository = [call["name"], call["arguments"]], working_copy.workspace.repository
        used = await self._scope.once("tool", request, use)
        # If git has garbage-collected a recorded call's commit, make the call again.
        if used["commit"] != working_copy.saved and await repository.lacking([used["commit"]]):
            await use()
        else:
            working_copy.saved = used["commit"]
        return used["text"]


def _within(context_budget: int, messages: Sequence[Message]) -> list[Message]:
    """Drop the oldest tool results until the messages fit. Those of the last reply stay."""
    kept = list(messages)
    last = max(i for i, message in enumerate(kept) if message.role == "assistant")
    old = [i for i in range(last) if kept[i].role == "tool" and len(kept[i].text) > len(_DROPPED)]
    while old and sum(len(message.as_text()) for message in kept) > context_budget:
        for i in old[:_DROPPED_AT_ONCE]:
            kept[i] = replace(kept[i], text=_DROPPED)
        del old[:_DROPPED_AT_ONCE]
    return kept
