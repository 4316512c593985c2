"""Edit code with the built-in agent, which needs only a model.

A model that can call tools explores the worktree. Any other model is shown the files in one prompt,
and replies with edits.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from branchwise import edits
from branchwise.agents import named_command, tools
from branchwise.agents.attempt_cost import TYPICAL_REPLIES, Admission, likely_cost
from branchwise.agents.base import OWN_IDEA, PromptContext, Turn, files_for, shared_prefix
from branchwise.agents.context import locations
from branchwise.agents.context.files import FileContext, ShownFile
from branchwise.agents.context.instructions import Instructions
from branchwise.agents.conversation import Conversation, Finished, Stopped
from branchwise.agents.terminal import Terminal
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.budget_notes import note_likely_attempt
from branchwise.engine.errors import Outage
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.models.client import Client
from branchwise.models.profile import BYTES_PER_TOKEN, SMALL_CONTEXT_BUDGET, Profile
from branchwise.models.replies import without_reasoning
from branchwise.models.request import Reply, Request, min_tokens_to_return, prompted
from branchwise.models.token_estimate import prompt_bytes
from branchwise.repo import summaries

log = logging.getLogger("branchwise")
_MIN_EDIT, _SMALL_EDIT, _MAX_EDIT = 200, 700, 6000  # tokens
_TINY_PROJECT = 8000  # characters, which cost less to show than to ask for
_TINY_REPLIES = 3  # in a typical conversation about such a project
_MAX_INSTRUCTIONS, _SMALL_INSTRUCTIONS = 24_000, 600  # characters
# Without these first words, a small model mostly returns the file unchanged.
_ANOTHER_WAY = "Here is a better {}, which works in a different way:"
_NOT_APPLIED, _NO_EDIT = "None of the reply was applied.", "The reply holds no edit."


class Builtin:
    def __init__(
        self,
        project: Project,
        terminal: Terminal,
        clients: Sequence[Client],
        debugger: Client | None = None,
    ) -> None:
        self._project, self._terminal = project, terminal
        self.benchmark_lock = terminal.benchmark_lock
        self._clients, self._debugger = clients, debugger
        self._admission, self._instructions = Admission(), Instructions({})
        self._has_read_instructions = False

    async def work(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Turn:
        next_up = self._clients[((scope.step.number if scope.step else 1) - 1) % len(self._clients)]
        client = next((c for c in self._clients if c.name == context.model), next_up)
        client = self._debugger if context.error and self._debugger else client
        working_copy = WorkingCopy(scope, workspace, self._project.policy)
        profile, project = await client.profile(scope), self._project
        if not self._has_read_instructions:
            found = await Instructions.load(project.repository, project.policy, project.base)
            self._instructions, self._has_read_instructions = found, True
        turn = None

        async def has_tools() -> bool:
            return profile.tools and profile.context_budget > SMALL_CONTEXT_BUDGET

        # This is recorded, since what the run learns of the model may change it before a resume.
        if await scope.once("has tools", client.name, has_tools):
            turn = await self._converse(scope, client, working_copy, context, profile)
        turn = turn or await self._ask_once(scope, client, working_copy, context, profile.small)
        return replace(turn, may_retry=False) if context.reviewed else turn

    async def _converse(
        self,
        scope: Scope,
        client: Client,
        working_copy: WorkingCopy,
        context: PromptContext,
        profile: Profile,
    ) -> Turn | None:
        """Let the model edit with tools. Return None if it cannot use them, and made no edit."""
        project, offered = self._project, tools.offered(self._terminal, context.asks_for_test)
        view = await files_for(project, working_copy.workspace.head, context.subject, _TINY_PROJECT)
        is_all_shown = not view.others and all(file.whole for file in view.files)
        view = replace(view, files=view.files if is_all_shown else [], others=[])
        pointers = ""
        if not is_all_shown:
            worktree = await working_copy.open()
            pointers = await locations.describe(
                worktree, project.policy, view.sizes, context.subject
            )

        async def opening(context_budget: int) -> Request:
            budget = _instructions_budget(context_budget)
            shown = replace(view, instructions=self._common_instructions(budget))
            prompt = self._prompt(
                context, shown, context_budget, budget, tools=True, leads=pointers
            )
            return Request(
                prompted(prompt), tools=offered, min_answer=_MIN_EDIT, max_answer=_MAX_EDIT,
                temperature=0.6, shared=shared_prefix(project, context.goal, shown),
            )  # fmt: skip

        size, replies = profile.context_budget, _TINY_REPLIES if is_all_shown else TYPICAL_REPLIES
        tokens = len(prompt_bytes(await opening(size))) // BYTES_PER_TOKEN
        likely = likely_cost(tokens, replies, client.connection.pricing, bool(profile.reasons))
        note_likely_attempt(scope.state, likely)
        toolbox = tools.Toolbox(
            working_copy, self._terminal, size, self._instructions, context.asks_for_test
        )
        conversation = Conversation(scope, client, working_copy, toolbox, context)
        async with self._admission.admitted(scope.state.ledger, likely):
            ending = await conversation.run(opening, context.purpose)
        if conversation.has_real_calls:
            scope.state.learn(f"{client.name} uses tools", True)
        await working_copy.open()
        if isinstance(ending, Finished):
            summary, command = _split(ending.summary, context)
            return Turn(
                working_copy.before, summary=summary, test_command=ending.test_command or command
            )
        if isinstance(ending, Stopped):
            if working_copy.is_changed or context.reviewed or not ending.is_garbled:
                return Turn(working_copy.before, ending.remark)
            log.warning("%s is asked for edits without tools. %s", client.name, ending.remark)
            return None
        turn = await self._apply_edits(ending, view, working_copy, context)
        if context.reviewed:
            return turn
        has_declined = turn.remark.startswith(f"{_NOT_APPLIED} {_NO_EDIT}")
        if f"{client.name} uses tools" not in scope.state.learned:
            # It may have tried a tool in a form that nobody reads, or lacked a file.
            is_stuck = has_declined or (turn.remark and not is_all_shown)
            return None if is_stuck and not working_copy.is_changed else turn
        # It could look around, and chose to change nothing. Asking again would cost as much.
        return replace(turn, may_retry=False) if has_declined else turn

    async def _ask_once(
        self,
        scope: Scope,
        client: Client,
        working_copy: WorkingCopy,
        context: PromptContext,
        is_small: bool,
    ) -> Turn:
        """Show the model the files in one prompt, and apply the edits in its reply."""
        project, head, views = self._project, working_copy.workspace.head, dict[int, FileContext]()
        must_invent = is_small and context.idea.startswith(OWN_IDEA) and not context.error
        context = _simplified(context) if is_small else context

        async def shown(context_budget: int) -> FileContext:
            if context_budget not in views:
                common = self._common_instructions(_instructions_budget(context_budget, is_small))
                budget = context_budget * 2 // 3 - len(common)
                view = await files_for(project, head, context.subject, budget)
                views[context_budget] = replace(view, instructions=common)
            return views[context_budget]

        async def draft(context_budget: int) -> Request:
            view, opening = await shown(context_budget), ""
            small = None if context.asks_for_test else _to_rewrite(view)
            if small and "```" not in small.text and not small.path.endswith(".md"):
                title = _ANOTHER_WAY.format(small.path) if must_invent else small.path
                opening = f"{title}\n```{PurePosixPath(small.path).suffix[1:]}\n"
            rewrite = len(small.text) // 3 if small else 0  # tokens
            nested_budget = _instructions_budget(context_budget, is_small) // 2
            return Request(
                prompted(self._prompt(context, view, context_budget, nested_budget, small=small)),
                min_answer=min_tokens_to_return(small.text) if small else _MIN_EDIT,
                max_answer=(_SMALL_EDIT * (1 + context.wants_test) if is_small else _MAX_EDIT) + rewrite,
                temperature=0.8 if must_invent else 0.6, opening=opening, stop="\n```",
                shared=shared_prefix(project, context.goal, view),
            )  # fmt: skip

        reply = await client.complete(scope, draft, context.purpose)
        turn = await self._apply_edits(
            reply, await shown(reply.context_budget), working_copy, context
        )
        return replace(turn, summary="") if must_invent else turn  # we wrote the opening

    def _common_instructions(self, budget: int) -> str:
        """Quote the instructions for the working folder, which are the same in every attempt."""
        return self._instructions.quoted([self._project.policy.folder], budget)

    def _prompt(
        self,
        context: PromptContext,
        view: FileContext,
        context_budget: int,
        nested_budget: int,
        **more: object,
    ) -> str:
        """Word the opening. `nested_budget` is for the instructions of shown and cited files."""
        project = self._project
        cited = locations.citations(project.policy.folder, view.sizes, context.subject)
        paths = [*(file.path for file in view.files), *(path for path, _ in cited)]
        nested = self._instructions.quoted(paths, nested_budget, seen=view.instructions)
        variables = {"tools": False, "leads": "", "small": None, "nested_instructions": nested}
        return project.prompts(
            "edit", goal=context.goal, assignment=context, view=view, room=context_budget,
            shown=view.files, commands=project.commands, folder=project.policy.folder,
            edit=project.policy.edit, editable_tests=project.policy.editable_tests(),
            **variables | more,
        )  # fmt: skip

    async def _apply_edits(
        self, reply: Reply, view: FileContext, working_copy: WorkingCopy, context: PromptContext
    ) -> Turn:
        """Apply the edits in the model's last reply."""
        text, command = _split(reply.text, context)
        reply = replace(reply, text=text)
        root, words = (await working_copy.open()).path, without_reasoning(reply.text).strip()
        edited = await working_copy.changed_paths()
        try:
            found = _edits_in(reply, view, edited, bool(context.reviewed))
            edits.apply(root, found, self._project.policy.objection)
        except edits.Rejected as why:
            return Turn(working_copy.before, f"{_NOT_APPLIED} {why}", test_command=command)
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None
        summary = summaries.beside_code(words) if found else words
        return Turn(working_copy.before, summary=summary, test_command=command)


def _simplified(context: PromptContext) -> PromptContext:
    """Simplify the context for a small model, which copies earlier tries and has no ideas."""
    is_open = context.idea.startswith(OWN_IDEA)
    idea = clip(context.goal, 600) if is_open else context.idea
    return replace(context, idea=idea, digest="", so_far="")


def _instructions_budget(context_budget: int, is_small: bool = False) -> int:
    return min(context_budget // 6, _SMALL_INSTRUCTIONS if is_small else _MAX_INSTRUCTIONS)


def _split(text: str, context: PromptContext) -> tuple[str, str]:
    return named_command.split(text) if context.asks_for_test else (text, "")


def _to_rewrite(view: FileContext) -> ShownFile | None:
    """Return the only shown file, if it is short enough for the model to rewrite whole."""
    only = view.files[0] if len(view.files) == 1 else None
    return only if only and only.whole and len(only.text) <= edits.SMALL_FILE else None


def _edits_in(
    reply: Reply, view: FileContext, edited: list[str], is_review: bool
) -> list[edits.Change]:
    if reply.cut_off:
        raise edits.Rejected("The reply was cut off at its limit. Make a shorter edit.")
    if reply.garbled:
        raise edits.Rejected(f"The server could not read the reply: {reply.garbled}")
    if reply.filtered:
        raise edits.Rejected("The model's content filter stopped the call.")
    only = view.files[0].path if len(view.files) == 1 and not is_review else None
    found = edits.parse(reply.text, view.sizes, only)
    if edited:
        return [edit for edit in found if not edit.is_quotation(edited)]
    if not (found or is_review):  # the next try is shown the files that this one names
        text = clip(without_reasoning(reply.text).strip(), 500)
        raise edits.Rejected(f"{_NO_EDIT} It says: {text}")
    # Python's definitions are merged into the file. Any other file would be replaced.
    rewritten = {edit.path for edit in found if edit.is_whole_file}
    for file in view.files:
        if file.path in rewritten and not file.whole and not file.path.endswith(".py"):
            raise edits.Rejected(f"Only parts of {file.path} were shown. Edit it with blocks.")
    return found
