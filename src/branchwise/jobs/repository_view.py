"""Show a run on a repository in reports. `solve --check` and `improve` add their own verdicts."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.node import Node
from branchwise.engine.tasks import block_on
from branchwise.engine.text import one_line, some
from branchwise.repo.git.branches import locate
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import within
from branchwise.runs.attempt import file_notes
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

_MAX_PATCH = 5_000_000  # characters that a page holds
_T = TypeVar("_T")


class RepositoryView(View):
    measured = True

    def fields(self, node: Node) -> dict[str, Any]:
        state, left_out = node.state, file_notes(node)["left_out"]
        return {"branch": state["branch"], "commit": state["commit"], "left_out": left_out}

    def best_result(self, run: Stored) -> Node | None:
        """Without a success, only a node that beats the starting code is a result."""
        best, tree = super().best_result(run), run.history.tree
        if best is None or run.is_success:
            return best
        is_ahead = tree.objective.better(best.score, tree[0]) or not tree[0].feasible
        return best if best.id and best.feasible and is_ahead else None

    def gone_branches(self, run: Stored) -> list[str]:
        prefix = run.identity.get("prefix", "")
        existing = from_git(run, lambda repository: repository.branches(prefix)) if prefix else None
        if existing is None:
            return []
        named = {node.state["branch"] for node in run.history.tree} - existing.keys()
        return sorted(name for name in named if name and within(name, prefix))

    def start_of_change(self, run: Stored, node: Node) -> str:
        """Return the commit from which reports show the node's diff."""
        return str(run.identity["base"])

    def whole_change(self, run: Stored, node: Node) -> str:
        patch = patch_from_git(run, node, self.start_of_change(run, node))
        return patch if 0 < len(patch) <= _MAX_PATCH else self.node(node).patch

    def result(self, run: Stored) -> dict[str, Any]:
        return super().result(run) | {"warnings": run.end.get("warnings", [])}


def agent(run: Stored) -> list[tuple[str, str]]:
    """Name the external agent that made the edits, if one did, as a line of a report."""
    identity = run.identity
    name = identity.get("agent_command") or identity.get("agent") or "builtin"
    if model := identity.get("agent_model"):
        name += f", with {model}"
    return [] if name == "builtin" else [("Agent", one_line(name, 200))]


def left_out(node: Node | None) -> list[tuple[str, str]]:
    """Say what was taken out of a node's change, as a line of a report."""
    paths = file_notes(node)["left_out"]
    why = "which the result does not need, or which your own commands write"
    return [("Left out", f"{one_line(some(paths), 1000)}, {why}")] if paths else []


def patch_from_git(run: Stored, node: Node, start: str = "") -> str:
    """Read the patch from the start to a node. It is empty if git no longer has the commits."""
    return _compared(run, node, start, Repository.patch) or ""


def files_changed(run: Stored, node: Node, start: str = "") -> list[str]:
    return _compared(run, node, start, Repository.paths_changed) or []


def _compared(
    run: Stored, node: Node, start: str, compare: Callable[[Repository, str, str], Awaitable[_T]]
) -> _T | None:
    async def read(repository: Repository) -> _T | None:
        commits = start or run.identity["base"], node.state["commit"]
        return None if await repository.lacking(commits) else await compare(repository, *commits)

    return from_git(run, read) if node.id else None


def from_git(run: Stored, read: Callable[[Repository], Awaitable[_T]]) -> _T | None:
    """Read from the run's repository. Return None if it is gone, or if git fails."""

    async def located() -> _T | None:
        with contextlib.suppress(InputError, Outage):
            return await read(await locate(run))
        return None

    return block_on(located())
