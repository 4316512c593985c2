"""Describe a `bench` run in reports: its table, its chart, and which row won."""

from typing import Any

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.journal.records import Facts
from branchwise.engine.text import dollars, one_line, plural
from branchwise.jobs.bench import grades, table
from branchwise.jobs.bench.table import Cost
from branchwise.library.view import SearchView
from branchwise.report.format import columns, duration
from branchwise.runs.queue import TaskRun
from branchwise.runs.stored import Stored
from branchwise.runs.view import Verdict

CHART = "chart.svg"
_MAX_LISTED = 10  # commits that were passed over
_Row = dict[str, Any]


class BenchView(SearchView):
    has_tree, extras, table_title = False, ("rows", "left_out"), "Results on hidden tests"

    def of(self, identity: Facts) -> "BenchView":
        return HistoryView() if identity.get("history") else self

    def reference(self, run: Stored) -> str:
        """Name the row that the table compares the others with."""
        return "sample"

    def findings(self, rows: list[_Row], cost: Cost) -> list[str]:
        return _who_won(rows)

    def footnotes(self, run: Stored, left_out: list[str]) -> list[str]:
        notes = ["Costs are means for a task. A cached reply costs its tokens, but no time."]
        if names := ", ".join(map(one_line, left_out)):
            notes.append(f"Left out, since their own reference solutions fail here: {names}")
        return notes

    def usage(self, run: Stored) -> Usage:
        return run.usage if "usage" in run.end else grades.spent(run)

    def in_progress(self, run: Stored) -> Usage:
        if run.status != "running":
            return NOTHING
        outcomes = grades.outcomes(run).items()
        graded = {grades.folder_of(run.folder, n, row) for row, tasks in outcomes for n in tasks}
        others = (TaskRun.read("", f) for f in set(run.folder.glob("tasks/*")) - graded)
        return sum((task.in_progress for task in others), NOTHING)

    def verdict(self, run: Stored) -> Verdict:
        outcomes, plan, is_whole = grades.outcomes(run), grades.plan(run), "rows" in run.end
        facts = [("Budget", _budget(run.identity["budget per task"]))]
        if not outcomes:
            return Verdict(["No task has been graded."], facts=facts)
        rows = run.end["rows"] if is_whole else table.rows(outcomes)
        rows = sorted(rows, key=lambda row: (-row["right"] / row["tasks"], row["tokens_per_task"]))
        reference, cost = self.reference(run), plan["cost"] or table.common_cost(outcomes)
        reasons = self.findings(rows, cost) if is_whole else [_so_far(rows, plan["tasks"])]
        cells = [_headings(reference), *(_cells(row, reference, cost) for row in rows)]
        notes = self.footnotes(run, plan["left_out"])
        chart = [f"Chart: {run.folder / CHART}"] if is_whole else []
        return Verdict(
            reasons,
            product="\n".join([*columns(cells), *notes, *chart, ""]),
            facts=facts,
            table=cells,
            footnotes=notes,
            chart=table.chart(outcomes, cost),
        )


class HistoryView(BenchView):
    def reference(self, run: Stored) -> str:
        return str(run.identity["rows"][0])

    def findings(self, rows: list[_Row], cost: Cost) -> list[str]:
        if not (paying := [row for row in rows if row["right"]]):
            return ["No row got a task right on hidden tests."]
        cheapest = min(paying, key=lambda row: _per_right(row, cost))
        least = f"{cheapest['strategy']} spent least on each right one"
        return [*_who_won(rows), f"{least}: {_cost_of_right(cheapest, cost)}."]

    def footnotes(self, run: Stored, left_out: list[str]) -> list[str]:
        notes = ["Costs are means for a task. The last is all that was spent, over those right."]
        if len(commands := run.identity["agent_command"]) > 1:
            notes += [f"command {n}: {one_line(line)}" for n, line in enumerate(commands, 1)]
        more = len(left_out) - _MAX_LISTED
        notes += [f"Passed over {each}" for each in left_out[:_MAX_LISTED]]
        return notes + [f"And {more:,} more, which --json lists as left_out."] * (more > 0)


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


def _headings(reference: str) -> list[str]:
    return [
        "Strategy", "Right (95%)", f"Points over {reference} (95%)", "Solved but wrong",
        "Tokens", "Calls", "Dollars", "Seconds", "Each right",
    ]  # fmt: skip


def _per_right(row: _Row, cost: Cost) -> float:
    """Work it out from the mean, which the rows of every stored run have."""
    mean: float = row["usd_per_task" if cost == "cents" else f"{cost}_per_task"]
    return mean * int(row["tasks"]) / int(row["right"])


def _cost_of_right(row: _Row, cost: Cost) -> str:
    if not row["right"]:
        return ""
    spent = _per_right(row, cost)
    if cost == "tokens":
        return plural(round(spent), "token")
    return dollars(spent) if cost == "cents" else duration(spent)


def _cells(row: _Row, reference: str, cost: Cost) -> list[str]:
    def span(interval: list[float], sign: str = "") -> str:
        return " to ".join(f"{100 * value:{sign}.0f}" for value in interval)

    right, tasks, versus = row["right"], row["tasks"], row["versus"].get(reference)
    is_unreported = not row["tokens_per_task"] and row["usd_per_task"] != 0
    return [
        row["strategy"],
        f"{right}/{tasks} = {right / tasks:.0%} ({span(row['interval'])})",
        f"{100 * versus['difference']:+.1f} ({span(versus['interval'], '+')})" if versus else "",
        f"{row['solved_but_wrong']} of {row['solved']}",
        "?" if is_unreported else f"{row['tokens_per_task']:,.0f}",
        f"{row['calls_per_task']:.1f}",
        "?" if row["usd_per_task"] is None else f"{row['usd_per_task']:.4f}",
        f"{row['seconds_per_task']:.1f}",
        _cost_of_right(row, cost),
    ]
