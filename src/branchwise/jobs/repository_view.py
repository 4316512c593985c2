"""What the reports of runs on a repository have in common."""

import contextlib

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, some
from branchwise.repo import file_notes
from branchwise.repo.git.branches import locate
from branchwise.runs.stored import Stored

_MOST_PATCH = 5_000_000  # characters that a page holds


def agent(run: Stored) -> list[tuple[str, str]]:
    """The outside agent that made the edits, if one did, as a report's fact."""
    identity = run.identity
    name = identity.get("agent_command") or identity.get("agent") or "builtin"
    if model := identity.get("agent_model"):
        name += f", with {model}"
    return [] if name == "builtin" else [("Agent", one_line(name, 200))]


def left_out(node: Node | None) -> list[tuple[str, str]]:
    """What was taken out of a node's change, as a report's fact."""
    paths = file_notes.of(node)["left_out"]
    why = "which the result does not need, or which your own commands write"
    return [("Left out", f"{one_line(some(paths), 1000)}, {why}")] if paths else []


async def patch(run: Stored, node: Node, most: float = _MOST_PATCH) -> str:
    """From the start to this node. Empty if the repository or the commit is gone, or it is huge."""
    with contextlib.suppress(InputError, Outage):
        repository, commits = await locate(run), (run.identity["base"], node.state["commit"])
        if not await repository.lacking(commits):
            whole = await repository.patch(*commits)
            return whole if len(whole) <= most else ""
    return ""
