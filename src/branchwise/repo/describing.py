"""What the reports of runs on a repository have in common."""

import contextlib

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line
from branchwise.engine.tree import Node
from branchwise.repo.git.branches import locate
from branchwise.runs.stored import Stored

_MOST_PATCH = 5_000_000  # characters


def agent(run: Stored) -> list[tuple[str, str]]:
    """The outside agent that made the edits, if one did, as a report's fact."""
    identity = run.identity
    name = identity.get("agent_command") or identity.get("agent") or "builtin"
    if model := identity.get("agent_model"):
        name += f", with {model}"
    return [] if name == "builtin" else [("Agent", one_line(name, 200))]


async def patch(run: Stored, node: Node) -> str:
    """From the start to this node. Empty if the repository or the commit is gone, or it is huge."""
    with contextlib.suppress(InputError, Outage):
        repository, commits = await locate(run), (run.identity["base"], node.state["commit"])
        if not await repository.lacking(commits):
            whole = await repository.patch(*commits)
            return whole if len(whole) <= _MOST_PATCH else ""
    return ""
