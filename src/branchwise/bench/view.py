"""A `bench` run in reports."""

from typing import Any

from branchwise.engine.text import printable
from branchwise.library.view import SearchView
from branchwise.report.format import columns
from branchwise.runs.stored import Stored
from branchwise.runs.view import Verdict

CHART = "chart.svg"
_HEADINGS = [
    "Strategy", "Right (95%)", "Points over sample (95%)", "Solved but wrong",
    "Tokens", "Calls", "Dollars", "Seconds",
]  # fmt: skip


class BenchView(SearchView):
    has_tree, extras = False, ("rows", "left_out")

    def verdict(self, run: Stored) -> Verdict:
        if not (rows := run.end.get("rows")):
            return Verdict([])
        table = [_HEADINGS, *map(_cells, rows)]
        notes = ["Costs are means for a task. A cached reply costs its tokens, but no time."]
        if run.end["left_out"]:
            notes.append(f"Left out: {printable(', '.join(run.end['left_out']))}")
        product = "\n".join([*columns(table), *notes, f"Chart: {run.folder / CHART}", ""])
        grounds = [
            f"{r['strategy']}: {r['right']} of {r['tasks']} right on hidden tests." for r in rows
        ]
        return Verdict(grounds, product=product, table=table, footnotes=notes)


VIEW = BenchView()


def _cells(row: dict[str, Any]) -> list[str]:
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
