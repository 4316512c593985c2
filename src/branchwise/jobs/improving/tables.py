"""Compare the baseline with the best experiment in tables. Each first row holds the headings."""

from typing import Any

from branchwise.engine.text import one_line
from branchwise.evaluators.metric.constraints import Constraints, bound_of
from branchwise.evaluators.metric.schema import Figures, unit_of
from branchwise.report.format import Scale, percent
from branchwise.runs.stored import Stored

_MAX_CASES = 30


def _measured_again(run: Stored) -> dict[str, Any]:
    return dict((run.end.get("verification") or {}).get("metric", {}))


def _heading(run: Stored) -> str:
    """Head the column of the experiment, which is the best only if it was confirmed."""
    return f"Experiment {run.best.id}" if run.best and run.status != "improved" else "Best"


def cases(run: Stored) -> list[list[str]]:
    """Tabulate the cases as measured again. If there are too many, the worse ones come first."""
    measured = _measured_again(run).get("cases", {})
    if list(measured) in ([], ["1"]):
        return []
    names = list(measured)
    if len(names) > _MAX_CASES:
        names = sorted(names, key=lambda name: not measured[name]["worse"])[:_MAX_CASES]
    table = [["Case", "Baseline", _heading(run), "Change"]]
    for name in names:
        sides = measured[name]["baseline"], measured[name]["best"]
        scale = Scale(*sides)
        old, new = map(scale.rounded, sides)
        change = percent(old, new) + (" worse" if measured[name]["worse"] else "")
        table.append([one_line(name, 60), scale(old), scale(new), change.strip()])
    hidden = len(measured) - len(names)
    return [*table, [f"{hidden:,} more in --json", "", "", ""]] if hidden else table


def bounds(run: Stored) -> list[list[str]]:
    """Tabulate the bounds as measured again, or else as the search measured them."""
    tree, required = run.history.tree, run.identity.get("require")
    if not (required and len(tree)):
        return []
    sides = {"Baseline": Figures.of(tree[0])}
    if again := _measured_again(run):
        sides = {"Baseline": _figures(again, "baseline"), _heading(run): _figures(again, "best")}
    elif run.best and run.best.id:
        sides[_heading(run)] = Figures.of(run.best)
    table, baseline = [["Bound", *sides]], sides["Baseline"]
    for text in required:
        bound = bound_of(text, run.identity.get("metric_name") or "score")
        constraints, unit = Constraints(tree.objective, (bound,)), unit_of(tree, bound.name)
        table.append([one_line(bound.text, 60)])
        for side in sides.values():
            outcome = (
                "broken" if constraints.breaches(side, baseline, {bound.name: unit}) else "met"
            )
            value = bound.value(side)
            shown = "–" if value is None else Scale(value, bound.amount(baseline, unit))(value)
            table[-1].append(f"{shown} {unit}".strip() + f", {outcome}")
    return table


def _figures(again: dict[str, Any], side: str) -> Figures:
    values = {name: both[side] for name, both in again.get("metrics", {}).items()}
    return Figures(again[side], {n: value for n, value in values.items() if value is not None}, {})
