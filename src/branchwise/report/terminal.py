"""Reports as plain text. Everything that came from a user or a model passes through `printable`."""

import os
import time
from collections import defaultdict
from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.journal.history import Record
from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Node
from branchwise.report import format as words
from branchwise.report.verdict import verdict
from branchwise.runs.stored import Stored

_MOST_INDENT = 12  # levels; deeper nodes give their depth in a number


def _labelled(rows: list[tuple[str, str]]) -> list[str]:
    return [f"{name:<8} {text}" for name, text in rows if text]


def ending(run: Stored) -> list[str]:
    """The verdict, why the run stopped, its cost, and the commands to go on with."""
    headline, grounds = verdict(run)
    lines = [f"{headline}."] if run.job == "bench" else [f"{headline}. {grounds[0]}", *grounds[1:]]
    if run.job == "improve" and run.best:
        path = run.best.path()[1:]
        lines += _labelled([(f"Idea {n.id}", one_line(n.state["idea"], 300)) for n in path])
    rows = [
        ("Stopped", "" if run.status == "finished" else words.why_stopped(run)),
        ("Spent", " · ".join(meter["text"] for meter in words.cost(run))),
        ("", words.cost_caveat(run)),
    ]
    return lines + _labelled(rows + words.next_commands(run))


def overview(run: Stored, screen: os.terminal_size | None) -> list[str]:
    """As much of the tree as fits the screen, or with None, all of it."""
    lines = [f"{run.job} {run.folder.name}  {one_line(run.objective, 60)}".rstrip(), *ending(run)]
    causes = words.failures(run)[:3]
    lines += _labelled(
        [("" if i else "Failures", f"{n} × {cause}") for i, (cause, n) in enumerate(causes)]
    )
    lines += [f"{heading}: {len(items)}" for heading, items in words.asides(run)]
    if run.job == "bench":
        return lines + (["", *bench_table(run.end)] if "rows" in run.end else [])
    if screen is None:
        return [*lines, "", *tree(run, None)]
    width = screen.columns
    room = screen.lines - sum(1 + len(line) // width for line in lines) - 3
    drawn = (
        line if len(line) <= width else f"{line[: width - 1]}…" for line in tree(run, max(6, room))
    )
    return [*lines, "", *drawn]


def _worth_showing(run: Stored, most: int | None) -> set[int]:
    """The winning path, then the best nodes with their ancestors, as far as there is room."""
    nodes = run.history.tree
    if most is None or len(nodes) <= most:
        return set(range(len(nodes)))
    shown = {0, *(node.id for node in (run.best.path() if run.best else [])[1 - most :])}
    for node in [*nodes.top(most), *nodes.nodes[:most]]:
        missing = {each.id for each in node.path()} - shown if node.depth < most else set()
        if len(shown) + len(missing) <= most:
            shown |= missing
    return shown


def tree(run: Stored, most: int | None) -> list[str]:
    nodes, shown = run.history.tree, _worth_showing(run, most)
    winners = {node.id for node in run.best.path()} if run.best else set()
    children: defaultdict[int, list[Node]] = defaultdict(list)
    for node in (nodes[number] for number in sorted(shown)):
        if node.parent:
            children[node.parent.id if node.parent.id in shown else 0].append(node)
    lines, pending = [], [(node, "", "") for node in nodes.nodes[:1]]
    while pending:
        node, stem, twig = pending.pop()
        mark = (
            "★" if node is run.best else "✗" if node.error else "•" if node.id in winners else " "
        )
        depth = f" [depth {node.depth}]" if node.depth > _MOST_INDENT else ""
        lines.append(
            f"{stem}{twig}{node.id} {mark} {words.number(node.score)} "
            f" {words.label(run.job, node)}{depth}"
        )
        if node.depth < _MOST_INDENT:
            stem += {"├─": "│ ", "└─": "  ", "": ""}[twig]
        for place, child in enumerate(reversed(children[node.id])):
            pending.append((child, stem, "├─" if place else "└─"))
    if hidden := len(nodes) - len(shown):
        lines.append(f"… and {plural(hidden, 'more node')}; --all shows them.")
    return lines


def calls_of(run: Stored, node: Node) -> list[Record]:
    """The model and agent calls of the step that made a node."""
    return [call for call in run.history.calls if call["step"] == node.step]


def node_page(run: Stored, node: Node) -> list[str]:
    data = node.data or {}
    origin = f", from node {node.parent.id}" if node.parent else ""
    lines = [
        f"Node {node.id}{origin}: score {words.number(node.score)}, {words.label(run.job, node)}"
    ]
    parts = [
        ({"solve": "Code", "improve": "Idea"}.get(run.job, "State"), words.content(run.job, node)),
        ("Branch", node.state["branch"] if run.job == "improve" else None),
        ("Error", node.error),
        ("Feedback", node.feedback),
        ("Output", data.get("output")),
        ("Diff", data.get("diff")),
        (f"The critic's opinion ({words.number(data.get('reward'))})", data.get("reflection")),
    ]
    for call in calls_of(run, node):
        usage = Usage(**call["usage"])
        price = f"{usage.tokens:,} tokens, {words.dollars(usage.usd)}"
        parts += [
            (f"Prompt: {call['what']}", call["request"]["prompt"]),
            (f"Reply ({price})", call["result"]["text"]),
        ]
    for title, text in parts:
        lines += ["", f"── {title}", text.rstrip()] if text else []
    return lines


def columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def listing(runs: list[Stored]) -> list[str]:
    rows = [["RUN", "STATUS", "BEST", "NODES", "TOKENS", "COST", "AGE", "ABOUT"]]
    for run in runs:
        age = words.duration(round(time.time() - run.history.header["created"]))
        cost = "?" if run.usage.usd is None else words.dollars(run.usage.usd)
        best = words.number(run.best.score if run.best else None)
        facts = [best, str(run.nodes), f"{run.usage.tokens:,}", cost, age]
        rows.append([run.folder.name, run.status, *facts, one_line(run.objective, 30)])
    return columns(rows)


def bench_rows(end: Record) -> list[list[str]]:
    def span(interval: list[float], sign: str = "") -> str:
        return " to ".join(f"{100 * value:{sign}.0f}" for value in interval)

    rows = [
        [
            "Strategy",
            "Right (95%)",
            "Points over sample (95%)",
            "Solved but wrong",
            "Tokens",
            "Calls",
            "Dollars",
            "Seconds",
        ]
    ]
    for row in end["rows"]:
        versus: dict[str, Any] | None = row["versus"].get("sample")
        rows.append(
            [
                row["strategy"],
                (
                    f"{row['right']}/{row['tasks']} = {row['right'] / row['tasks']:.0%}"
                    f" ({span(row['interval'])})"
                ),
                (
                    f"{100 * versus['difference']:+.1f} ({span(versus['interval'], '+')})"
                    if versus
                    else ""
                ),
                f"{row['solved_but_wrong']} of {row['solved']}",
                f"{row['tokens_per_task']:,.0f}",
                f"{row['calls_per_task']:.1f}",
                "?" if row["usd_per_task"] is None else f"{row['usd_per_task']:.4f}",
                f"{row['seconds_per_task']:.1f}",
            ]
        )
    return rows


def bench_table(end: Record) -> list[str]:
    lines = [
        *columns(bench_rows(end)),
        "Costs are means for a task. A cached reply costs its tokens, but no time.",
    ]
    return lines + ([f"Left out: {', '.join(end['left_out'])}"] if end["left_out"] else [])
