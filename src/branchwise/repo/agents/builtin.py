"""The built-in agent, which needs only a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from branchwise.engine.errors import Outage
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.models.client import Client
from branchwise.models.request import Reply, Request, least_to_return, prompted
from branchwise.repo import edits
from branchwise.repo.agents.base import OWN_IDEA, Assignment, Project, Turn
from branchwise.repo.checkout import Checkout
from branchwise.repo.file_selection import Shown, View

_LEAST_EDIT = 200  # tokens


class Builtin:
    def __init__(
        self, project: Project, clients: Sequence[Client], debugger: Client | None = None
    ) -> None:
        self._project, self._clients, self._debugger = project, clients, debugger

    async def work(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Turn:
        turn = self._clients[((scope.step.number if scope.step else 1) - 1) % len(self._clients)]
        client = next((c for c in self._clients if c.name == assignment.model), turn)
        client = self._debugger if assignment.error and self._debugger else client
        is_small = (await client.profile(scope)).small
        if is_small and assignment.idea.startswith(OWN_IDEA):
            # A small model would copy the earlier diffs that come with it.
            assignment = replace(assignment, idea=clip(assignment.goal, 600))
        project, views = self._project, dict[int, View]()

        async def shown(room: int) -> View:
            if room not in views:
                views[room] = await project.view(checkout.head, assignment.subject, room * 2 // 3)
            return views[room]

        async def draft(room: int) -> Request:
            return self._request(assignment, await shown(room), room, is_small)

        reply = await client.complete(scope, draft, "debug" if assignment.error else "edit")
        view = await shown(reply.room)
        before = await checkout.dirt()
        try:
            found = _edits_in(reply, view)
            edits.apply(await checkout.used(), found, project.rules.objection)
        except edits.Rejected as why:
            return Turn(before, f"None of the reply was applied. {why}")
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None
        return Turn(before)

    def _request(self, assignment: Assignment, view: View, room: int, is_small: bool) -> Request:
        project, small, opening = self._project, _to_rewrite(view), ""
        facts = {"goal": assignment.goal, "assignment": assignment, "view": view, "small": small}
        if small and "```" not in small.text:
            opening = f"{small.path}\n```{PurePosixPath(small.path).suffix[1:]}\n"
        return Request(
            prompted(project.prompts("edit", room=room, **facts)),
            least=least_to_return(small.text) if small else _LEAST_EDIT,
            most=(700 if is_small else 6000) + (len(small.text) // 3 if small else 0),
            temperature=0.6, opening=opening, stop="\n```",
            shared=project.shared(assignment.goal, view),
        )  # fmt: skip


def _to_rewrite(view: View) -> Shown | None:
    """The only file, if it is short enough to be returned whole."""
    only = view.files[0] if len(view.files) == 1 else None
    return only if only and only.whole and len(only.text) <= edits.SMALL_FILE else None


def _edits_in(reply: Reply, view: View) -> list[edits.Edit]:
    if reply.cut_off:
        raise edits.Rejected("The reply was cut off at its limit. Make a shorter edit.")
    if reply.filtered:
        raise edits.Rejected("The model's content filter stopped the call.")
    shown = [file.path for file in view.files]
    known = [*shown, *view.others]
    if not (found := edits.parse(reply.text, known, shown[0] if len(shown) == 1 else None)):
        wanted = [path for path in known if path in reply.text]  # shown on the next try
        names = f" It names {', '.join(wanted)}." if wanted else ""
        raise edits.Rejected(f"The reply holds no edit.{names}")
    rewritten = {edit.path for edit in found if edit.search is None}
    for file in view.files:
        if file.path in rewritten and not file.whole:
            raise edits.Rejected(f"Only parts of {file.path} were shown. Edit it with blocks.")
    return found
