"""Make an attempt with a model that calls tools, in a new conversation or an earlier one."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from branchwise.agents import checkpoint, named_command, reply_edits, tools
from branchwise.agents.attempt_cost import (
    TYPICAL_REPLIES,
    Admission,
    has_used_share,
    likely_cost,
)
from branchwise.agents.base import PromptContext, Turn, files_for, shared_prefix
from branchwise.agents.checkpoint import Checkpoint
from branchwise.agents.context import locations
from branchwise.agents.context.files import FileContext
from branchwise.agents.conversation import Conversation, Ending, Finished, Stopped
from branchwise.agents.open_files import OpenFiles
from branchwise.agents.prompting import MAX_EDIT, MIN_EDIT, Prompter, instructions_budget
from branchwise.agents.terminal import Terminal
from branchwise.agents.transcript import Transcript
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.budget_notes import note_likely_attempt
from branchwise.engine.scope import Scope
from branchwise.models.client import Client
from branchwise.models.profile import BYTES_PER_TOKEN, Profile
from branchwise.models.replies import without_reasoning
from branchwise.models.request import Draft, Request, prompted
from branchwise.models.token_estimate import prompt_bytes
from branchwise.repo.policy import EditPolicy

log = logging.getLogger("branchwise")
_TINY_PROJECT = 8000  # characters, which cost less to show than to ask for
_TINY_REPLIES = 3  # in a typical conversation about such a project
_SAMPLING = Request((), min_answer=MIN_EDIT, max_answer=MAX_EDIT, temperature=0.6)


@dataclass(frozen=True)
class ToolAttempt:
    scope: Scope
    client: Client
    prompter: Prompter
    working_copy: WorkingCopy
    context: PromptContext

    async def run(self, profile: Profile, terminal: Terminal, admission: Admission) -> Turn | None:
        """Let the model edit with tools. Return None if it cannot use them, and made no edit."""
        scope, context, working_copy = self.scope, self.context, self.working_copy
        project, size = self.prompter.project, profile.context_budget
        view = await files_for(project, working_copy.workspace.head, context.subject, _TINY_PROJECT)
        is_all_shown = not view.others and all(file.whole for file in view.files)
        view = replace(view, files=view.files if is_all_shown else [], others=[])
        instructions, asks_for_test = self.prompter.instructions, context.asks_for_test
        measures = context.experiments is not None
        toolbox = tools.Toolbox(working_copy, terminal, size, instructions, asks_for_test, measures)
        opening = await self._opening(view, is_all_shown, toolbox)

        tokens = len(prompt_bytes(await opening(size))) // BYTES_PER_TOKEN
        replies = _TINY_REPLIES if is_all_shown else TYPICAL_REPLIES
        likely = likely_cost(tokens, replies, self.client.connection.pricing, bool(profile.reasons))
        if not context.side_task:
            note_likely_attempt(scope.state, likely)
        is_costly = partial(has_used_share, scope, likely)
        conversation = Conversation(scope, self.client, working_copy, toolbox, context, is_costly)
        async with admission.admitted(scope.state.ledger, likely):
            if earlier := await self._earlier():
                conversation.turns = earlier["turns"]
                conversation.has_real_calls = earlier["has_real_calls"]
                ending = await conversation.go_on(await self._with_news(earlier))
            else:
                ending = await conversation.start(opening)
        if conversation.has_real_calls:
            scope.state.learn(f"{self.client.name} uses tools", True)
        turn = await self._turn(ending, view, is_all_shown)
        return turn and replace(turn, conversation=await self._store(conversation))

    async def _opening(
        self, view: FileContext, is_all_shown: bool, toolbox: tools.Toolbox
    ) -> Draft:
        prompter, context, project, pointers = (
            self.prompter,
            self.context,
            self.prompter.project,
            "",
        )
        if not is_all_shown:
            subject = replace(context, measured=None).subject  # A profile brings its own source.
            cited = {
                path for path, _ in locations.citations(project.policy.folder, view.sizes, subject)
            }
            editable = project.policy.with_existing(())
            pointers = await self.working_copy.do(partial(_leads, editable, cited, subject))

        async def opening(context_budget: int) -> Request:
            budget = instructions_budget(context_budget)
            shown = replace(view, instructions=prompter.common_instructions(budget))
            prompt = prompter.opening(
                context, shown, context_budget, budget, tools=True, leads=pointers
            )
            shared = shared_prefix(project, context.goal, shown)
            return replace(_SAMPLING, messages=prompted(prompt), tools=toolbox.tools, shared=shared)

        return opening

    async def _earlier(self) -> Checkpoint | None:
        """Find the conversation to go on from, unless it does not suit this attempt."""
        context = self.context
        earlier = (
            None if context.side_task else await checkpoint.load(self.scope, context.conversation)
        )
        if earlier is None or earlier["model"] != self.client.name:
            return None
        return None if context.wants_test and not earlier["wants_test"] else earlier

    async def _with_news(self, earlier: Checkpoint) -> Transcript:
        transcript = Transcript.from_record(earlier["transcript"], _SAMPLING)
        news = self.prompter.project.prompts(
            "go_on", assignment=self.context, room=transcript.context_budget,
            hints=[hint for hint in self.context.hints if hint not in earlier["hints"]],
            has_same_files=earlier["tree"] == await self.working_copy.tree(),
        )  # fmt: skip
        transcript.tell(news)
        return transcript

    async def _store(self, conversation: Conversation) -> str:
        """Return the key of the conversation's end. Reviews and experiments are never continued."""
        context = self.context
        if conversation.transcript is None or context.side_task or context.measured:
            return ""
        end = Checkpoint(
            model=self.client.name, wants_test=context.wants_test, hints=list(context.hints),
            tree=await self.working_copy.tree(), transcript=conversation.transcript.record(),
            turns=conversation.turns, has_real_calls=conversation.has_real_calls,
        )  # fmt: skip
        return checkpoint.store(self.scope, end)

    async def _turn(self, ending: Ending, view: FileContext, is_all_shown: bool) -> Turn | None:
        working_copy, context, name = self.working_copy, self.context, self.client.name
        if isinstance(ending, Finished) and ending.reply:
            turn = await self._turn(ending.reply, view, is_all_shown)
            return turn and replace(turn, test_command=ending.test_command or turn.test_command)
        if isinstance(ending, Finished):
            summary, command = ending.summary, ""
            if context.asks_for_test:
                summary, command = named_command.split(summary)
            command = ending.test_command or command
            return Turn(summary=summary, test_command=command)
        if context.experiments and context.experiments.count:
            notes = "" if isinstance(ending, Stopped) else without_reasoning(ending.text)
            return Turn(summary=notes)
        if isinstance(ending, Stopped):
            if working_copy.is_changed or context.side_task or not ending.is_garbled:
                return Turn(remark=ending.remark, may_retry=not ending.is_capped)
            log.warning("%s is asked for edits without tools. %s", name, ending.remark)
            return None
        turn = await reply_edits.apply(ending, view, working_copy, context)
        has_declined = reply_edits.has_declined(turn)
        if f"{name} uses tools" not in self.scope.state.learned and not context.side_task:
            # It may have tried a tool in a form that nobody reads, or lacked a file.
            is_stuck = has_declined or (turn.remark and not is_all_shown)
            return None if is_stuck and not working_copy.is_changed else turn
        # It could look around, and chose to change nothing. Asking again would cost as much.
        return replace(turn, may_retry=False) if has_declined else turn


async def _leads(policy: EditPolicy, cited: set[str], subject: str, files: OpenFiles) -> str:
    """`policy` is the project's, which a side task's own may narrow."""
    policy = policy.with_existing(files.policy.existing)
    return await locations.describe(files.worktree, policy, cited, subject)
