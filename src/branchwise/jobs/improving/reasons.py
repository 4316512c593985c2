"""Explain in words why a run of `improve` has its status, with the measured figures."""

from pathlib import Path
from typing import Any

from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.engine.text import one_line
from branchwise.evaluators.metric.significance import LEVEL, tolerated
from branchwise.report.format import Scale, nothing_scored, number, pair
from branchwise.runs.attempt import attempt
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

_MAX_VALUES = 8


def comparison(facts: dict[str, Any], objective: Objective) -> str:
    """Work the gain out from the figures as they are shown, so that a reader gets the same."""
    if facts["deterministic"]:
        return f"{pair(facts['baseline'], facts['best'])}, the same every time"
    scale = Scale(facts["baseline"], facts["best"], *facts["interval"])
    old, new, low, high = map(scale.rounded, [facts["baseline"], facts["best"], *facts["interval"]])
    gain = new - old if objective.maximize else old - new
    spread = "range" if tolerated(facts["repeats"], LEVEL) < 0 else "99% interval"
    return (
        f"{scale(old)} → {scale(new)}, a gain of {scale(gain)} ({spread} {scale(min(low, gain))} to"
        f" {scale(max(high, gain))}; {facts['repeats']} interleaved measurements a side)"
    )


def _factor(facts: dict[str, Any]) -> str:
    scale = Scale(facts["baseline"], facts["best"], *facts["interval"])
    low, high = sorted(float(scale.rounded(facts[side])) for side in ("baseline", "best"))
    return f" That is a factor of {high / low:,.1f}." if 0 < 1.5 * low <= high else ""


def explained(run: Stored, view: View) -> list[str]:
    tree, best, check = run.history.tree, run.best, run.end.get("verification") or {}
    is_unbeaten = tree.best is tree[0] and run.status != "improved" if len(tree) else True
    if best is None or not best.id or is_unbeaten:
        return [_no_gain(run, view)]
    reasons = []
    if metric := check.get("metric"):
        reasons.append(f"Measured again: {comparison(metric, tree.objective)}.")
        if run.status == "improved":
            reasons[-1] += _factor(metric)
        searched = pair(tree[0].score, best.score)
        if pair(metric["baseline"], metric["best"]) != searched:
            reasons.append(
                f"During the search it measured {searched}. A search favours lucky readings, so"
                " only the fresh ones count."
            )
    else:
        scores = pair(best.score, tree[0].score, " against ")
        reasons.append(f"Experiment {best.id} scored {scores}, unconfirmed.")
    for bound in metric.get("mended", ()) if metric and check["confirmed"] else ():
        reasons.insert(0, f"The baseline breaks the bound {bound}, and the winner meets it.")
    if metric and (values := list(metric.get("metrics", {}).items())[:_MAX_VALUES]):
        changes = (f"{one_line(n)} {pair(v['baseline'], v['best'])}" for n, v in values)
        hidden = len(metric["metrics"]) - len(values)
        more = f", and {hidden:,} more" if hidden else ""
        reasons.append(f"Beside the score: {', '.join(changes)}{more}.")
    if holdout := check.get("holdout"):
        reasons.append(f"On the holdout: {comparison(holdout, tree.objective)}.")
    elif metric and metric["deterministic"]:
        reasons.append("It was not checked on other data; --holdout does that.")
    if check.get("final_check"):
        reasons.append("It passed the final check.")
    if check.get("doubt"):
        reasons.append(check["doubt"])
    reasons += _rivals(run, best, check)
    if files := run.end.get("kept"):
        place, here = run.folder / "kept", Path.cwd()
        place = place.relative_to(here) if place.is_relative_to(here) else place
        reasons.append(f"Kept in {place}: {one_line(', '.join(files), 200)}")
    if size := run.end.get("earlier", {}).get("size") or attempt(best).get("size"):
        reasons.append(f"The change: {size}.")
    return reasons


def _no_gain(run: Stored, view: View) -> str:
    tree = run.history.tree
    if all(node.score is None for node in tree.nodes[1:]):
        return nothing_scored(run, view)
    if not tree[0].feasible:
        return f"Neither the baseline nor any experiment is within bounds. {tree[0].feedback}"
    beyond = (n for n in tree if not n.feasible and tree.objective.better(n.score, tree[0]))
    if node := max(beyond, key=lambda node: tree.objective.merit(node.score), default=None):
        scored = f"Experiment {node.id} scored {number(node.score)}. {node.feedback}"
        return f"No experiment within bounds beat the baseline, {number(tree[0].score)}. {scored}"
    return f"No experiment beat the baseline, {number(tree[0].score)}."


def _rivals(run: Stored, best: Node, check: dict[str, Any]) -> list[str]:
    """Explain why the experiment with the best score is not the winner."""
    rejected = {each["id"]: each["doubt"] for each in check.get("rejected", ())}
    top = run.history.tree.best or best
    known = best.id, attempt(best).get("replaces"), *rejected
    lines = [
        f"Experiment {node} was not confirmed. {one_line(doubt, 300)}"
        for node, doubt in rejected.items()
        if node != best.id
    ]
    if check.get("simpler_than") is not None:
        rival = run.history.tree[check["simpler_than"]]
        lines.append(
            f"Experiment {rival.id} scored {number(rival.score)}, which is no better beyond noise,"
            " with a larger change."
        )
    elif check.get("confirmed") and top.id not in known:
        scored = f"Experiment {top.id} scored {number(top.score)} in the search"
        lines.append(f"{scored}, and was not shown to be better than the winner.")
    return lines
