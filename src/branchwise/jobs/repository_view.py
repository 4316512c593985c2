"""Provide the parts of a report that `solve --check` and `improve` share."""

import contextlib

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, some
from branchwise.repo import file_notes
from branchwise.repo.git.branches import locate
from branchwise.runs.stored import Stored

_MAX_PATCH = 5_000_000  # characters that a page holds


def agent(run: Stored) -> list[tuple[str, str]]:
    """Make the report's line on the external agent that made the edits, if one did."""
    identity = run.identity
    name = identity.get("agent_command") or identity.get("agent") or "builtin"
    if model := identity.get("agent_model"):
        name += f", with {model}"
    return [] if name == "builtin" else [("Agent", one_line(name, 200))]


def left_out(node: Node | None) -> list[tuple[str, str]]:
    """Make the report's line on the files that were left out of a node's change."""
    paths = file_notes.of(node)["left_out"]
    why = "which the result does not need, or which your own commands write"
    return [("Left out", f"{one_line(some(paths), 1000)}, {why}")] if paths else []


async def patch(run: Stored, node: Node, most: float = _MAX_PATCH) -> str:
    """Read the diff from the start to this node. Returns "" if git lacks it, or it is too long."""
    with contextlib.suppress(InputError, Outage):
        repository, commits = await locate(run), (run.identity["base"], node.state["commit"])
        if not await repository.lacking(commits):
            whole = await repository.patch(*commits)
            return whole if len(whole) <= most else ""
    return ""
