"""The built-in agent, which needs only a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from branchwise.engine.errors import Outage
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip
from branchwise.models.client import Client
from branchwise.models.protocols.dialect import Request
from branchwise.repo import edits
from branchwise.repo.agents.base import OWN_IDEA, Assignment, Project, Turn
from branchwise.repo.checkout import Checkout


class Builtin:
    def __init__(
        self, project: Project, clients: Sequence[Client], debugger: Client | None = None
    ) -> None:
        self._project, self._clients, self._debugger = project, clients, debugger

    async def work(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Turn:
        turn = self._clients[((scope.step.number if scope.step else 1) - 1) % len(self._clients)]
        client = next((c for c in self._clients if c.name == assignment.model), turn)
        client = self._debugger if assignment.error and self._debugger else client
        if client.server and assignment.idea.startswith(OWN_IDEA):
            # A small model would copy the earlier diffs that come with it.
            assignment = replace(assignment, idea=clip(assignment.goal, 600))
        project, room = self._project, client.prompt_room
        view = await project.view(checkout.head, assignment.subject, room * 2 // 3)
        only = view.files[0] if len(view.files) == 1 else None
        small = only if only and only.whole and len(only.text) <= edits.SMALL_FILE else None
        facts = {"goal": assignment.goal, "assignment": assignment, "view": view, "small": small}
        prompt, opening = project.prompts("edit", room=room, **facts), ""
        if small and "```" not in small.text:
            opening = f"{small.path}\n```{PurePosixPath(small.path).suffix[1:]}\n"
        limit = (700 if client.server else 6000) + (len(small.text) // 3 if small else 0)
        request = Request(prompt, max_tokens=limit, temperature=0.6, opening=opening, stop="\n```")
        reply = await client.complete(scope, request, "debug" if assignment.error else "edit")
        before = await checkout.dirt()
        try:
            if reply.cut_off:
                raise edits.Rejected("The reply was cut off at its limit. Make a shorter edit.")
            known = [*(file.path for file in view.files), *view.others]
            found = edits.parse(reply.text, known, only.path if only else None)
            if not found:
                wanted = [path for path in known if path in reply.text]  # shown on the next try
                names = f" It names {', '.join(wanted)}." if wanted else ""
                raise edits.Rejected(f"The reply holds no edit.{names}")
            edits.apply(await checkout.used(), found, project.rules.objection)
        except edits.Rejected as why:
            return Turn(before, f"None of the reply was applied. {why}")
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None
        return Turn(before)
