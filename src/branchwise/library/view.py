"""Describe a library search's nodes and verdict for reports."""

import json
from collections.abc import Mapping
from typing import Any

from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.engine.values import decode
from branchwise.report.format import error_cause, nothing_scored, number
from branchwise.runs.stored import Stored
from branchwise.runs.view import Shown, Verdict, View


def figures(metrics: Mapping[str, float] | None) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in (metrics or {}).items())


def state_line(node: Node, limit: int = 100) -> str:
    """Show a state as one line of JSON. The stored text escapes all that is not ASCII."""
    text = node.text
    if "\\u" in text:
        text = json.dumps(decode(text), ensure_ascii=False, separators=(",", ":"))
    return one_line(text, limit)


class SearchView(View):
    def node(self, node: Node) -> Shown:
        state, cause = decode(node.text), error_cause(node)
        if isinstance(state, str) or state is None:
            text = state or ""
        elif len(text := json.dumps(state, ensure_ascii=False)) >= 100:
            text = json.dumps(state, ensure_ascii=False, indent=1)
        if state is None and not node.id:
            return Shown("start", text)
        label = one_line(state, 70) if isinstance(state, str) else state_line(node, 70)
        remarks = [cause, one_line(figures(node.metrics), 70), not node.feasible and "infeasible"]
        remark = "; ".join(each for each in remarks if each)
        return Shown(f"{label} ({remark})" if remark else label, text, cause)

    def verdict(self, run: Stored) -> Verdict:
        best, goal = run.best, run.identity.get("goal")
        if best is None and any(node.score is not None for node in run.history.tree):
            return Verdict(["No state that was scored is feasible."], resumable=False)
        if best is None:
            return Verdict([nothing_scored(run, self)], resumable=False)
        aim = "No goal was set." if goal is None else f"The goal is {number(goal)}."
        reasons = [f"Your evaluator gave node {best.id} the score {number(best.score)}. {aim}"]
        if run.identity.get("judged_by_model"):
            reasons.append("That evaluator is a model, so the score is only its opinion.")
        return Verdict(reasons, self.node(best).text, resumable=False)

    def best_result(self, run: Stored) -> Node | None:
        """Return the best node, even if it is the root. Nobody can turn it down."""
        return run.best

    def fields(self, node: Node) -> dict[str, Any]:
        more = {"metrics": node.metrics, "cases": node.cases}
        return super().fields(node) | {name: values for name, values in more.items() if values}


VIEW = SearchView()
