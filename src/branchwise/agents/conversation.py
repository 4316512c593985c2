"""Alternate between a model and its tools, and journal every reply and tool result."""

import contextlib
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from branchwise.agents import named_command, text_calls
from branchwise.agents.base import Experiments, PromptContext, Turn
from branchwise.agents.progress import (
    MAX_ATTEMPT_REPLIES,
    MAX_READING_REPLIES,
    Progress,
)
from branchwise.agents.tools import FINISH, MEASURE, Toolbox, arguments_of, has_failed
from branchwise.agents.transcript import Transcript
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.errors import Exhausted
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.models.client import Client
from branchwise.models.fitting import TooLong
from branchwise.models.request import Draft, Message, Reply, Tool, ToolCall
from branchwise.runs.answers import Answer, reply_id

_MAX_CALLS = 50  # in one reply
_MAX_UNUSABLE = 3  # replies in a row
_CUT_OFF = "it was cut off at its limit"
_BUDGETS_OF_SIZE = ("budget_tokens", "budget_usd")
_NO_REPLY = "(No reply.)"


class Finished(NamedTuple):
    """Hold what the model said in its call of `finish`."""

    summary: str
    test_command: str
    reply: Reply | None = None  # if no tool changed a file, since its text may hold edits


class Stopped(NamedTuple):
    """Say why a conversation ended before the model had finished."""

    remark: str
    is_garbled: bool = False
    is_capped: bool = False  # to leave the budget to another attempt


Ending = Reply | Finished | Stopped  # A reply may hold edits as text.


class Conversation:
    def __init__(
        self,
        scope: Scope,
        client: Client,
        working_copy: WorkingCopy,
        toolbox: Toolbox,
        context: PromptContext,
        has_used_share: Callable[[], Awaitable[bool]],
    ) -> None:
        self._scope, self._client, self._purpose = scope, client, context.purpose
        self._working_copy, self._toolbox = working_copy, toolbox
        self._is_side_task = bool(context.side_task)
        self._experiments = context.experiments
        self._is_capped = context.has_fallback and not self._is_side_task
        self._has_used_share, self._is_winding_up = has_used_share, False
        self._progress = Progress(scope.state.ledger)
        self._progress.max_replies = context.side_task.max_replies if context.side_task else None
        self._was_told_of_no_change = bool(context.experiments)  # It may have no idea left.
        self._reply_id = ""  # of the latest reply, as the model sent it
        self.turns = 0  # replies that called tools
        self.has_real_calls = False  # which the server parsed
        self.transcript: Transcript | None = None  # once it has ended, if it can be continued

    @property
    def _may_end(self) -> bool:
        """True if the model has done something, or need not."""
        has_measured = self._experiments and self._experiments.count
        return bool(self._working_copy.is_changed or self._is_side_task or has_measured)

    async def start(self, opening: Draft) -> Ending:
        reply = await self._client.complete(self._scope, opening, self._purpose)
        first = await opening(reply.context_budget)
        return await self._run(Transcript(first, reply.context_budget), reply)

    async def go_on(self, transcript: Transcript) -> Ending:
        return await self._run(transcript, None)

    async def _run(self, transcript: Transcript, reply: Reply | None) -> Ending:
        """Run tools until the model is done. Without a first reply, ask for one."""
        problems, tools = list[str](), transcript.request().tools
        ending: Ending | None = None
        while ending is None:
            try:
                reply = reply or await self._next_reply(transcript)
            except TooLong:
                return Stopped("It ran out of context.")
            except Exhausted:
                if not self._working_copy.is_changed:
                    raise
                ending = Stopped("It ran out of budget.")  # its change may do, and is free to judge
                break
            self._reply_id = reply_id(reply.text, reply.calls)
            if (reply := self._with_text_calls(reply, tools)).calls:
                problems.clear()
                ending = await self._answer(reply, transcript)
            elif problem := self._problem_with(reply):
                problems.append(problem)
                if len(problems) == _MAX_UNUSABLE or problems.count(_CUT_OFF) == 2:
                    return Stopped(f"Its replies were unusable: {problem}.", not reply.cut_off)
                transcript.add(*_correction(reply, problem))
            elif reply.filtered:
                return reply
            else:
                ending, has_text = reply, reply.text.strip()
                transcript.add(reply.message if has_text else Message("assistant", _NO_REPLY))
            reply = None
        self.transcript = transcript
        return ending

    async def _next_reply(self, transcript: Transcript) -> Reply:
        """Ask for the next reply, after a summary if the context is full."""
        scope = self._scope
        # Whether it is full depends on the budget and on the server, so a resume needs a record.
        if scope.state.recall(key := scope.key("full context")) is None:
            try:
                return await self._affordable_reply(transcript)
            except TooLong:
                scope.receipt(key, "full context", True, time.monotonic())
        notes = ""
        if request := transcript.summary_request():
            with contextlib.suppress(TooLong):
                reply = await self._client.complete(scope, request, "summary")
                notes = "" if reply.calls else reply.text
        transcript.start_again(notes)
        self._progress.forget()
        return await self._affordable_reply(transcript)

    async def _affordable_reply(self, transcript: Transcript) -> Reply:
        """New text is reserved at a token a byte, so long results alone can exceed the budget."""
        while True:
            try:
                return await self._client.complete(self._scope, transcript.request(), self._purpose)
            except Exhausted as stop:
                if stop.reason not in _BUDGETS_OF_SIZE or not transcript.halve_results():
                    raise

    def _with_text_calls(self, reply: Reply, tools: Sequence[Tool]) -> Reply:
        """Turn the calls that a reply has as text into real ones."""
        self.has_real_calls = self.has_real_calls or bool(reply.calls)
        if reply.calls or reply.cut_off:
            return reply
        if not (found := text_calls.find(reply.text, tools, needs_markup=self.has_real_calls)):
            return reply
        calls = [
            # Mistral takes only ids of nine letters and digits.
            ToolCall(id=f"t{self.turns:05}{n:03}", name=c.name, arguments=json.dumps(c.arguments))
            for n, c in enumerate(found)
        ]
        return replace(reply, text=text_calls.words_before(reply.text, found[0]), calls=calls)

    def _problem_with(self, reply: Reply) -> str:
        """Say why a reply without a tool call is no final answer either, if that is so."""
        if reply.garbled:
            return f"the server could not read it ({reply.garbled})"
        if reply.cut_off:
            return _CUT_OFF if self.turns else ""
        if text_calls.has_markup(reply.text):
            return "it holds a tool call that cannot be read"
        # After a change, an empty reply is an ending, unless a call may be lost in its reasoning.
        may_be_done = self._may_end and not reply.thought
        is_empty = not (reply.text.strip() or reply.filtered or may_be_done)
        return "it was empty" if is_empty and self.turns else ""

    async def _use_all(self, calls: Sequence[ToolCall], seen: str) -> list[str]:
        """Make a reply's calls, and return their results. `seen` is what the context holds."""
        self.turns += 1
        results, may_finish = list[str](), True
        for number, call in enumerate(calls):
            instructions, measured = "", None
            if number >= _MAX_CALLS:
                result = "Error: too many calls at once."
            elif call["name"] == FINISH and not (may_finish and call is calls[-1]):
                result = "Error: not finished. Read the other results first."
            elif call["name"] == MEASURE and self._experiments and not may_finish:
                result = "Error: not measured, since an earlier call needs a look."
            elif call["name"] == FINISH and self._must_tell_of_no_change():
                result = "Error: no file has changed. If that is right, finish again."
            else:
                result = await self._use(call)
                if call["name"] == MEASURE and self._experiments and not has_failed(call, result):
                    measured = self._experiments
                    result = await self._measure(measured, _summary_of(call))
                seen += (instructions := await self._toolbox.new_instructions(call, seen))
                may_finish = may_finish and not (instructions or has_failed(call, result))
            results.append(result + instructions)
            self._record(number, call["name"], results[-1], has_failed(call, result))
            if measured:
                measured.require_room()  # If there is none, a larger budget goes on from here.
        return results

    def _record(self, place: int, tool: str, text: str, failed: bool) -> None:
        """Keep a call's answer for reports, since no prompt follows a conversation's last one."""
        answer = Answer(reply=self._reply_id, place=place, tool=tool, text=text, failed=failed)
        if self._scope.state.recall(key := self._scope.key(["answer", answer])) is None:
            self._scope.receipt(key, "answer", answer, time.monotonic())

    def _must_tell_of_no_change(self) -> bool:
        """Say yes once if nothing has changed, since the model may think that it made an edit."""
        is_news = not (self._may_end or self._was_told_of_no_change)
        self._was_told_of_no_change = self._was_told_of_no_change or is_news
        return is_news

    async def _answer(self, reply: Reply, transcript: Transcript) -> Ending | None:
        """Make a reply's calls, and add it and their results. Return None if the work goes on."""
        results = await self._use_all(reply.calls, transcript.text)
        if summary := _summary_in(reply.calls, results):
            transcript.add(*_answered(reply, results))
            command = _test_command_in(reply.calls[-1])
            if self._may_end:
                return Finished(summary, command)
            text = f"{summary}\n\n{reply.text}".strip()
            return Finished(summary, command, replace(reply, text=text, calls=()))
        self._progress.add(reply.calls, results, await self._working_copy.tree())
        await self._cap()
        results[-1] += self._progress.warning
        transcript.add(*_answered(reply, results))
        remark = self._progress.why_over
        return Stopped(remark, is_capped=self._is_capped) if remark else None

    async def _measure(self, experiments: Experiments, summary: str) -> str:
        working_copy = self._working_copy
        feedback = await experiments.measure(Turn(summary=summary, working_copy=working_copy))
        if working_copy.is_changed:
            working_copy.saved = working_copy.workspace.head
            if feedback.should_stop:
                self._progress.wind_up()
            else:
                self._progress.start_again()
        return feedback.text

    async def _cap(self) -> None:
        """Limit the replies of an attempt that another can follow."""
        if not self._is_capped or self._is_winding_up:
            return
        is_changed = self._working_copy.is_changed
        limit = MAX_ATTEMPT_REPLIES if is_changed else MAX_READING_REPLIES
        self._progress.max_replies = max(limit, self._progress.max_replies or 0)
        if await self._has_used_share():
            self._is_winding_up = True
            self._progress.wind_up()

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


def _answered(reply: Reply, results: Sequence[str]) -> list[Message]:
    """Return a reply and the results of its calls, as the conversation keeps them."""
    # Some servers refuse a conversation that holds broken arguments, even their own model's.
    valid = [c if arguments_of(c) else c | {"arguments": "{}"} for c in reply.calls]
    answers = (Message("tool", text, [call]) for call, text in zip(valid, results, strict=True))
    return [replace(reply.message, calls=tuple(valid)), *answers]


def _summary_in(calls: Sequence[ToolCall], results: Sequence[str]) -> str:
    """Return the summary with which a reply's last call has finished the work, if it has."""
    if calls[-1]["name"] != FINISH or has_failed(calls[-1], results[-1]):
        return ""
    return _summary_of(calls[-1]) or "Done."


def _summary_of(call: ToolCall) -> str:
    return str((arguments_of(call) or {})["summary"]).strip()


def _test_command_in(finish: ToolCall) -> str:
    command = (arguments_of(finish) or {}).get("test_command")
    return named_command.tidied(command) if isinstance(command, str) else ""


def _correction(reply: Reply, problem: str) -> tuple[Message, Message]:
    """Return an unusable reply as the conversation keeps it, and what the model is told of it."""
    advice = "Send less at once." if reply.cut_off else "Make a valid tool call."
    return (
        Message("assistant", clip(reply.text.strip(), 1000) or _NO_REPLY),
        Message("user", f"Nothing in your last reply was done: {problem}. {advice}"),
    )
