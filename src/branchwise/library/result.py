"""Build a search's `Result`, from a live run or from a stored one."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Generic, Literal

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError, unknown
from branchwise.engine.journal.history import History
from branchwise.engine.node import Node
from branchwise.engine.objective import Objective, front
from branchwise.engine.run import Run
from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Tree
from branchwise.engine.values import State
from branchwise.library.arguments import Folder, SearchSpec
from branchwise.library.diagnostics import first_error
from branchwise.library.typed import codec
from branchwise.library.view import figures, state_line
from branchwise.report.format import number
from branchwise.runs import folders
from branchwise.runs.stored import Stored


@dataclass(frozen=True, repr=False)
class Result(Generic[State]):
    """Hold what a search found, why it stopped, and what it cost.

    In Jupyter, it displays its summary and its tree.
    """

    solved: bool
    stop_reason: str
    best: Node[State] | None  # None if no feasible state could be scored
    tree: Tree[State]
    usage: Usage
    error: str | None  # the first traceback from a callback, or else why a node has no score
    run_dir: Path | None

    def top(self, count: int = 5) -> list[Node[State]]:
        """Return the best distinct states, best first."""
        return self.tree.top(count)

    def front(self, /, **directions: Literal["max", "min"]) -> list[Node[State]]:
        """Return the feasible nodes on the Pareto front of these metrics, or of `score`.

        A node that lacks one of the metrics is left out.
        """
        if not directions:
            raise InputError('Name the metrics, as in front(accuracy="max", cost="min").')
        known = {"score"}.union(*(node.metrics or () for node in self.tree))
        for name, direction in directions.items():
            if name not in known and self.best:
                raise unknown("metric", name, known)
            if direction not in ("max", "min"):
                raise InputError(f'{name} must be "max" or "min", not {direction!r}.')
        return front(self.tree.contenders(), directions)

    def __repr__(self) -> str:
        nodes, usage = plural(max(0, len(self.tree) - 1), "node"), self.usage
        outcome = "Stopped" if self.tree.objective.goal is None else "Not solved"
        lines = [f"{'Solved' if self.solved else outcome} after {nodes} ({self.stop_reason})."]
        if best := self.best:
            lines.append(f"Best: {number(best.score)}, at depth {best.depth}: {state_line(best)}")
            lines += [f"Metrics: {one_line(figures(best.metrics), 200)}"] if best.metrics else []
        elif any(node.score is not None for node in self.tree):
            lines.append("No state was feasible.")
        if usage.calls:
            price = "" if usage.usd is None else f", ${usage.usd:.4f}"
            lines.append(f"Spent: {plural(usage.calls, 'call')}, {usage.tokens:,} tokens{price}")
        if self.error:
            last = one_line(self.error.strip().splitlines()[-1], 200)
            lines.append(f"First error (see .error): {last}")
        if self.error and self.run_dir and not self.solved:
            lines.append("A resume tries failures again only with retry_failed=True.")
        if self.run_dir:
            folder = shlex.quote(str(self.run_dir))
            lines.append(f"Report: branchwise show {folder} --html report.html")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from branchwise.library.notebook import as_html

        return as_html(repr(self), self.tree, self.best)


def result_of(run: Run, spec: SearchSpec, stop_reason: str) -> Result:
    tree, best = run.tree, run.tree.best
    goals = [] if tree.objective.goal is None else [node for node in tree if node.goal]
    if stop_reason == "exhausted":
        own = getattr(spec.policy, "stop_reason", None)
        stop_reason = "goal" if goals else own or _why_exhausted(run)
    if goals:
        best = min(goals, key=lambda node: node.cost)
    elif best is not None and spec.space.path_cost and tree.merge_equal:
        best = min((node for node in tree if node.text == best.text), key=lambda node: node.cost)
    usage, error = run.state.ledger.spent, first_error(run.state.learned)
    return Result(stop_reason == "goal", stop_reason, best, tree, usage, error, run.plan.folder)


def _why_exhausted(run: Run) -> str:
    nodes, outcomes = run.tree.nodes, run.outcomes - {""}
    if len(nodes) > 1 and all(node.score is None for node in nodes[1:]):
        return "evaluator_failed"
    if len(outcomes) == 1 and (len(nodes) == 1 or outcomes != {"no_proposals"}):
        return outcomes.pop()
    return "exhausted"


def conclude(run: Run, result: Result) -> None:
    """Record the result as the end of the run."""
    status = "solved" if result.solved else "unsolved"
    run.end(status, result.stop_reason, best=result.best and result.best.id)


def load(run_dir: Folder, *, state_type: type[State] | UnionType | None = None) -> Result[State]:
    """Read a stored run, finished or not, without changing it."""
    folder = folders.find(os.path.expanduser(run_dir))
    run = Stored.read(folder, History(Tree(reader=codec(None, state_type)[1])))
    tree = run.history.tree
    if run.job == "search":
        tree.objective = Objective(tree.maximize, run.identity.get("goal"))
        tree.merge_equal = not run.identity.get("merge_equal_off")
    learned = {n["name"]: n["value"] for n in run.history.notes if n["topic"] == "learned"}
    solved, reason = run.status in ("solved", "self_tested", "improved"), run.end["stop_reason"]
    return Result(solved, reason, run.best, tree, run.usage, first_error(learned), folder)
