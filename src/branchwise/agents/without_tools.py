"""Make an attempt in one call: show a model the files, and apply the edits in its reply."""

from dataclasses import replace
from pathlib import PurePosixPath

from branchwise import edits
from branchwise.agents import reply_edits
from branchwise.agents.base import OWN_IDEA, PromptContext, Turn, files_for, shared_prefix
from branchwise.agents.context.files import FileContext, ShownFile
from branchwise.agents.prompting import MAX_EDIT, MIN_EDIT, Prompter, instructions_budget
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.models.client import Client
from branchwise.models.request import Request, min_tokens_to_return, prompted

_SMALL_EDIT = 700  # tokens that a small model gets for an edit, and again for a test
# Without these first words, a small model mostly returns the file unchanged.
_ANOTHER_WAY = "Here is a better {}, which works in a different way:"


async def ask_once(
    scope: Scope,
    client: Client,
    prompter: Prompter,
    working_copy: WorkingCopy,
    context: PromptContext,
    is_small: bool,
) -> Turn:
    project, head, views = prompter.project, working_copy.workspace.head, dict[int, FileContext]()
    is_open = context.idea.startswith(OWN_IDEA) and not (context.error or context.asks_for_test)
    must_invent = is_small and is_open
    context = _simplified(context) if is_small else context
    most = _SMALL_EDIT * (1 + context.wants_test) if is_small else MAX_EDIT

    async def shown(context_budget: int) -> FileContext:
        if context_budget not in views:
            common = prompter.common_instructions(instructions_budget(context_budget, is_small))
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
        nested_budget = instructions_budget(context_budget, is_small) // 2
        return Request(
            prompted(prompter.opening(context, view, context_budget, nested_budget, small=small)),
            min_answer=min_tokens_to_return(small.text) if small else MIN_EDIT,
            max_answer=most + rewrite,
            temperature=0.8 if must_invent else 0.6, opening=opening, stop="\n```",
            shared=shared_prefix(project, context.goal, view),
        )  # fmt: skip

    reply = await client.complete(scope, draft, context.purpose)
    turn = await reply_edits.apply(reply, await shown(reply.context_budget), working_copy, context)
    return replace(turn, summary="") if must_invent else turn  # we wrote the opening


def _simplified(context: PromptContext) -> PromptContext:
    """Simplify the context for a small model, which copies earlier tries and has no ideas."""
    is_open = context.idea.startswith(OWN_IDEA)
    idea = clip(context.goal, 600) if is_open else context.idea
    return replace(context, idea=idea, digest="", so_far="")


def _to_rewrite(view: FileContext) -> ShownFile | None:
    """Return the only shown file, if it is short enough for the model to rewrite whole."""
    only = view.files[0] if len(view.files) == 1 else None
    return only if only and only.whole and len(only.text) <= edits.SMALL_FILE else None
