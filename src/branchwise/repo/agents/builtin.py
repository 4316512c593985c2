"""The built-in agent, which needs only a model. Without tools, it is shown files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from branchwise.engine.errors import Outage
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.models.client import Client
from branchwise.models.profile import SMALL_ROOM
from branchwise.models.replies import without_reasoning
from branchwise.models.request import Reply, Request, least_to_return, prompted
from branchwise.repo import accounts, edits
from branchwise.repo.agents import leads, tools
from branchwise.repo.agents.base import OWN_IDEA, Assignment, Project, Turn
from branchwise.repo.agents.conversation import Conversation
from branchwise.repo.agents.terminal import Terminal
from branchwise.repo.agents.workbench import Workbench
from branchwise.repo.checkout import Checkout
from branchwise.repo.file_selection import Shown, View

_LEAST_EDIT, _MOST_EDIT = 200, 6000  # tokens
_TINY_PROJECT = 8000  # characters, which cost less to show than to ask for
# Without these first words, a small model mostly hands the file back.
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
        self._project, self._terminal, self.lull = project, terminal, terminal.lull
        self._clients, self._debugger = clients, debugger

    async def work(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Turn:
        turn = self._clients[((scope.step.number if scope.step else 1) - 1) % len(self._clients)]
        client = next((c for c in self._clients if c.name == assignment.model), turn)
        client = self._debugger if assignment.error and self._debugger else client
        bench, profile = (
            Workbench(scope, checkout, self._project.rules),
            await client.profile(scope),
        )
        talked = None
        if profile.tools and profile.room > SMALL_ROOM:
            talked = await self._converse(scope, client, bench, assignment, profile.room)
        return talked or await self._ask_once(scope, client, bench, assignment, profile.small)

    async def _converse(
        self, scope: Scope, client: Client, bench: Workbench, assignment: Assignment, room: int
    ) -> Turn | None:
        """None if the model has never used a tool, and for want of the files has made no edit."""
        project, offered = self._project, await tools.offered(self._terminal)
        view = await project.view(bench.checkout.head, assignment.subject, _TINY_PROJECT)
        is_all_shown = not view.others and all(file.whole for file in view.files)
        view = replace(view, files=view.files if is_all_shown else [], others=[])
        pointers = ""
        if not is_all_shown:
            worktree = await bench.open()
            pointers = await leads.found(worktree, project.rules, view.sizes, assignment.subject)

        async def opening(room: int) -> Request:
            prompt = self._prompt(assignment, view, room, tools=True, leads=pointers)
            return Request(
                prompted(prompt), tools=offered, least=_LEAST_EDIT, most=_MOST_EDIT,
                temperature=0.6, shared=project.shared(assignment.goal, view),
            )  # fmt: skip

        talk = Conversation(scope, client, bench, tools.Toolbox(bench, self._terminal, room))
        if (reply := await talk.hold(opening, _purpose(assignment))) is None:
            await bench.open()
            return Turn(bench.before, "It ran out of turns, or of room.")
        if talk.turns:
            scope.account.learn(f"{client.name} uses tools", True)
        turn = await self._applied(reply, view, bench)
        if f"{client.name} uses tools" not in scope.account.learned:
            return turn if is_all_shown or not turn.remark else None
        # It could look around, and chose to change nothing. Asking again would cost as much.
        has_declined = turn.remark.startswith(f"{_NOT_APPLIED} {_NO_EDIT}")
        return replace(turn, may_retry=False) if has_declined else turn

    async def _ask_once(
        self, scope: Scope, client: Client, bench: Workbench, assignment: Assignment, is_small: bool
    ) -> Turn:
        project, head, views = self._project, bench.checkout.head, dict[int, View]()
        must_invent = is_small and assignment.idea.startswith(OWN_IDEA) and not assignment.error
        assignment = _simplified(assignment) if is_small else assignment

        async def shown(room: int) -> View:
            if room not in views:
                views[room] = await project.view(head, assignment.subject, room * 2 // 3)
            return views[room]

        async def draft(room: int) -> Request:
            small, opening = _to_rewrite(view := await shown(room)), ""
            if small and "```" not in small.text and not small.path.endswith(".md"):
                title = _ANOTHER_WAY.format(small.path) if must_invent else small.path
                opening = f"{title}\n```{PurePosixPath(small.path).suffix[1:]}\n"
            return Request(
                prompted(self._prompt(assignment, view, room, small=small)),
                least=least_to_return(small.text) if small else _LEAST_EDIT,
                most=(700 if is_small else _MOST_EDIT) + (len(small.text) // 3 if small else 0),
                temperature=0.8 if must_invent else 0.6, opening=opening, stop="\n```",
                shared=project.shared(assignment.goal, view),
            )  # fmt: skip

        reply = await client.complete(scope, draft, _purpose(assignment))
        turn = await self._applied(reply, await shown(reply.room), bench)
        return replace(turn, account="") if must_invent else turn  # those words were ours

    def _prompt(self, assignment: Assignment, view: View, room: int, **more: object) -> str:
        project = self._project
        facts = {"tools": False, "leads": "", "small": None} | more
        return project.prompts(
            "edit", goal=assignment.goal, assignment=assignment, view=view, room=room,
            shown=view.files, commands=project.commands, folder=project.rules.folder,
            edit=project.rules.edit, **facts,
        )  # fmt: skip

    async def _applied(self, reply: Reply, view: View, bench: Workbench) -> Turn:
        """With the edits in its last reply."""
        root, words = (await bench.open()).path, without_reasoning(reply.text).strip()
        try:
            found = _edits_in(reply, view, has_edited=bench.is_changed)
            edits.apply(root, found, self._project.rules.objection)
        except edits.Rejected as why:
            return Turn(bench.before, f"{_NOT_APPLIED} {why}")
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None
        return Turn(bench.before, account=accounts.beside_code(words) if found else words)


def _simplified(assignment: Assignment) -> Assignment:
    """A small model would copy the code of earlier tries, and cannot find an idea on request."""
    is_open = assignment.idea.startswith(OWN_IDEA)
    idea = clip(assignment.goal, 600) if is_open else assignment.idea
    return replace(assignment, idea=idea, digest="", so_far="")


def _purpose(assignment: Assignment) -> str:
    return "debug" if assignment.error else "edit"


def _to_rewrite(view: View) -> Shown | None:
    """The only file, if it is short enough to be returned whole."""
    only = view.files[0] if len(view.files) == 1 else None
    return only if only and only.whole and len(only.text) <= edits.SMALL_FILE else None


def _edits_in(reply: Reply, view: View, has_edited: bool) -> list[edits.Edit]:
    if reply.cut_off:
        raise edits.Rejected("The reply was cut off at its limit. Make a shorter edit.")
    if reply.filtered:
        raise edits.Rejected("The model's content filter stopped the call.")
    only = view.files[0].path if len(view.files) == 1 else None
    found = edits.parse(reply.text, view.sizes, only)
    if has_edited:  # other code in its account is a quotation, and no new file
        return [edit for edit in found if edit.search is not None]
    if not found:  # the next try is shown the files that this one names
        said = clip(without_reasoning(reply.text).strip(), 500)
        raise edits.Rejected(f"{_NO_EDIT} It says: {said}")
    # Python's definitions are merged into the file. Any other file would be replaced.
    rewritten = {edit.path for edit in found if edit.search is None}
    for file in view.files:
        if file.path in rewritten and not file.whole and not file.path.endswith(".py"):
            raise edits.Rejected(f"Only parts of {file.path} were shown. Edit it with blocks.")
    return found
