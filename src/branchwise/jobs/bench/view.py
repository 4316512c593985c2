"""Describe a `bench` run in reports: its table, its chart, and which strategy won."""

from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.text import dollars, one_line, plural
from branchwise.jobs.bench import grades, table
from branchwise.library.view import SearchView
from branchwise.report.format import columns, duration
from branchwise.runs.stored import Stored
from branchwise.runs.view import Verdict

CHART = "chart.svg"
_HEADINGS = [
    "Strategy", "Right (95%)", "Points over sample (95%)", "Solved but wrong",
    "Tokens", "Calls", "Dollars", "Seconds",
]  # fmt: skip
_Row = dict[str, Any]


class BenchView(SearchView):
    has_tree, extras = False, ("rows", "left_out")

    def usage(self, run: Stored) -> Usage:
        return run.usage if "usage" in run.end else grades.spent(run)

    def verdict(self, run: Stored) -> Verdict:
        outcomes, plan, is_whole = grades.outcomes(run), grades.plan(run), "rows" in run.end
        facts = [("Budget", _budget(run.identity["budget per task"]))]
        if not outcomes:
            return Verdict(["No task has been graded."], facts=facts)
        rows = run.end["rows"] if is_whole else table.rows(outcomes)
        rows = sorted(rows, key=lambda row: (-row["right"] / row["tasks"], row["tokens_per_task"]))
        reasons = _who_won(rows) if is_whole else [_so_far(rows, plan["tasks"])]
        cells = [_HEADINGS, *map(_cells, rows)]
        notes = ["Costs are means for a task. A cached reply costs its tokens, but no time."]
        if left_out := plan["left_out"]:
            names = ", ".join(map(one_line, left_out))
            notes.append(f"Left out, since their own reference solutions fail here: {names}")
        chart = [f"Chart: {run.folder / CHART}"] if is_whole else []
        return Verdict(
            reasons,
            product="\n".join([*columns(cells), *notes, *chart, ""]),
            facts=facts,
            table=cells,
            footnotes=notes,
            chart=table.chart(outcomes, plan["cost"]),
        )


VIEW = BenchView()


def _budget(limits: dict[str, float]) -> str:
    def limit(name: str, amount: float) -> str:
        nouns = {"nodes": "attempt", "calls": "call", "tokens": "token"}
        if name in nouns:
            return plural(int(amount), nouns[name])
        return dollars(amount) if name == "usd" else duration(amount)

    return f"{', '.join(limit(*each) for each in limits.items())} for each task and strategy"


def _listed(rows: list[_Row]) -> str:
    *others, last = (str(row["strategy"]) for row in rows)
    return f"{', '.join(others)} and {last}" if others else last


def _who_won(rows: list[_Row]) -> list[str]:
    """Name the winner, if any. A lead counts only if its paired interval excludes zero."""
    first, *rest = rows
    tied = [row for row in rows if row["right"] == first["right"]]
    beaten = [row for row in rest if first["versus"][row["strategy"]]["interval"][0] > 0]
    close = [row for row in rest if row not in tied and row not in beaten]
    right = f"{first['right']} of {first['tasks']} right on hidden tests"
    if beaten == rest:
        return [f"{first['strategy']} won, with {right}. Each of its leads is beyond chance."]
    if len(tied) > 1:
        reasons = [f"No winner: {_listed(tied)} each got {right}."]
    else:
        reasons = [f"No clear winner: {first['strategy']} did best, with {right}."]
    for others, judgement in ((close, "may be chance"), (beaten, "is beyond chance")):
        if others:
            reasons.append(f"The lead of {first['strategy']} over {_listed(others)} {judgement}.")
    return reasons


def _so_far(rows: list[_Row], tasks: int | None) -> str:
    counts = ", ".join(f"{row['strategy']} {row['tasks']}" for row in rows)
    of_all = "" if tasks is None else f", of {tasks:,}"
    return f"These results are partial, and name no winner. Tasks graded{of_all}: {counts}."


def _cells(row: _Row) -> list[str]:
    def span(interval: list[float], sign: str = "") -> str:
        return " to ".join(f"{100 * value:{sign}.0f}" for value in interval)

    right, tasks, versus = row["right"], row["tasks"], row["versus"].get("sample")
    return [
        row["strategy"],
        f"{right}/{tasks} = {right / tasks:.0%} ({span(row['interval'])})",
        f"{100 * versus['difference']:+.1f} ({span(versus['interval'], '+')})" if versus else "",
        f"{row['solved_but_wrong']} of {row['solved']}",
        f"{row['tokens_per_task']:,.0f}",
        f"{row['calls_per_task']:.1f}",
        "?" if row["usd_per_task"] is None else f"{row['usd_per_task']:.4f}",
        f"{row['seconds_per_task']:.1f}",
    ]
