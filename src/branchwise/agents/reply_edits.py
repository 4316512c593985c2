"""Apply the edits that a model wrote in the text of its reply, and read its test command."""

from dataclasses import replace
from functools import partial

from branchwise import edits
from branchwise.agents import named_command
from branchwise.agents.base import PromptContext, Turn
from branchwise.agents.context.files import FileContext
from branchwise.agents.open_files import OpenFiles
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.errors import Outage
from branchwise.engine.text import clip
from branchwise.models.replies import without_reasoning
from branchwise.models.request import Reply
from branchwise.repo import summaries

_NOT_APPLIED, _NO_EDIT = "None of the reply was applied.", "The reply holds no edit."


async def apply(
    reply: Reply, view: FileContext, working_copy: WorkingCopy, context: PromptContext
) -> Turn:
    """Apply the edits in the model's last reply."""
    command = ""
    if context.asks_for_test:
        text, command = named_command.split(without_reasoning(reply.text))
        reply = replace(reply, text=text)
    words = without_reasoning(reply.text).strip()
    edited = await working_copy.changed_paths()
    try:
        found = _edits_in(reply, view, edited, bool(context.side_task))
        if found:
            await working_copy.do(partial(_apply, found))
    except edits.Rejected as why:
        return Turn(remark=f"{_NOT_APPLIED} {why}", test_command=command)
    summary = summaries.beside_code(words) if found else words
    return Turn(summary=summary, test_command=command)


async def _apply(changes: list[edits.Change], files: OpenFiles) -> None:
    try:
        edits.apply(files.root, changes, files.policy.objection)
    except OSError as error:
        raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None
    files.state.unsaved = changes


def has_declined(turn: Turn) -> bool:
    """Say whether the reply held no edit at all."""
    return turn.remark.startswith(f"{_NOT_APPLIED} {_NO_EDIT}")


def _edits_in(
    reply: Reply, view: FileContext, edited: list[str], is_side_task: bool
) -> list[edits.Change]:
    if reply.cut_off:
        raise edits.Rejected("The reply was cut off at its limit. Make a shorter edit.")
    if reply.garbled:
        raise edits.Rejected(f"The server could not read the reply: {reply.garbled}")
    if reply.filtered:
        raise edits.Rejected("The model's content filter stopped the call.")
    only = view.files[0].path if len(view.files) == 1 and not is_side_task else None
    found = edits.parse(reply.text, view.sizes, only)
    if edited:
        return [edit for edit in found if not edit.is_quotation(edited)]
    if not (found or is_side_task):  # the next try is shown the files that this one names
        text = clip(without_reasoning(reply.text).strip(), 500)
        raise edits.Rejected(f"{_NO_EDIT} It says: {text}")
    # Python's definitions are merged into the file. Any other file would be replaced.
    rewritten = {edit.path for edit in found if edit.is_whole_file}
    for file in view.files:
        if file.path in rewritten and not file.whole and not file.path.endswith(".py"):
            raise edits.Rejected(f"Only parts of {file.path} were shown. Edit it with blocks.")
    return found
