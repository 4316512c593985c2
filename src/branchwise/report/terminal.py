"""Format reports as plain text. They quote users and models, so print them with `printable`."""

import os
from collections import defaultdict

from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.text import dollars, one_line, plural
from branchwise.engine.values import as_text
from branchwise.report import calls
from branchwise.report.causes import Group, explained
from branchwise.report.format import columns, failures, number, parents, reference, tokens
from branchwise.report.summary import Summary
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

_MAX_INDENT = 12  # levels; deeper nodes show their depth as a number
_MAX_CAUSES = 3


def _labelled(rows: list[tuple[str, str]]) -> list[str]:
    return [f"{name:<8} {text}" for name, text in rows if text]


def ending(summary: Summary) -> list[str]:
    """Format the verdict, the stop reason, the cost, and the commands to run next."""
    run, verdict, reasons = summary.run, summary.verdict, summary.verdict.reasons
    table = columns(list(verdict.table)) if summary.view.has_tree else []
    table += columns(list(verdict.bounds))
    rows = [
        *summary.cautions(),
        *(verdict.path if summary.best else ()),
        *summary.facts(),
        ("Stopped", "" if run.status == "finished" else summary.why_stopped()),
        ("Spent", " · ".join(meter["text"] for meter in summary.cost())),
        ("", summary.cost_caveat()),
        *summary.next_commands(),
        ("Report", f"branchwise show {reference(run.folder)} --html report.html"),
    ]
    headline = " ".join([f"{summary.headline}.", *reasons[:1]])
    return [headline, *reasons[1:], *(f"  {line}" for line in table), *_labelled(rows)]


def overview(summary: Summary, screen: os.terminal_size | None) -> list[str]:
    """Format the ending and as much of the tree as fits `screen`, or all of it for None."""
    run, view, table = summary.run, summary.view, list(summary.verdict.table)
    lines = [f"{run.job} {run.folder.name}  {one_line(run.objective, 60)}".rstrip()]
    causes = enumerate(_commonest(failures(run, view), None if screen is None else _MAX_CAUSES))
    lines += ending(summary)
    lines += _labelled([("" if place else "Failures", line) for place, line in causes])
    lines += [f"{heading}: {len(items)}" for heading, items in summary.notes()]
    if not view.has_tree:
        return [*lines, "", *columns(table), *summary.verdict.footnotes] if table else lines
    lines += ["", f"Each {view.noun}'s id, score and description:"]
    if screen is None:
        return [*lines, *tree(run, view, None)]
    width = screen.columns
    free_lines = screen.lines - sum(1 + len(line) // width for line in lines) - 2
    drawn = tree(run, view, max(6, free_lines))
    return [*lines, *(row if len(row) <= width else f"{row[: width - 1]}…" for row in drawn)]


def _commonest(causes: list[Group], most: int | None) -> list[str]:
    lines = [f"{group.size:,} × {group.name}" for group in causes[:most]]
    if rest := causes[len(lines) :]:
        count, others = sum(group.size for group in rest), plural(len(rest), "other cause")
        lines.append(f"… and {count:,} more, of {others}; --all shows them.")
    return lines


def _worth_showing(run: Stored, best: Node | None, most: int | None) -> set[int]:
    """Pick up to `most` nodes: the winning path, then the best others with their ancestors."""
    nodes = run.history.tree
    if most is None or len(nodes) <= most:
        return set(range(len(nodes)))
    shown = {0, *(node.id for node in (best.path() if best else [])[1 - most :])}
    for node in [*nodes.top(most), *nodes.nodes[:most]]:
        missing = {each.id for each in node.path()} - shown if node.depth < most else set()
        if len(shown) + len(missing) <= most:
            shown |= missing
    return shown


def tree(run: Stored, view: View, most: int | None, more: str = "--all shows them") -> list[str]:
    nodes, best = run.history.tree, view.best_result(run)
    shown = _worth_showing(run, best, most)
    winners = {node.id for node in nodes.lineage(best)} if best else set()
    children: defaultdict[int, list[Node]] = defaultdict(list)
    for node in (nodes[each] for each in sorted(shown)):
        if node.parent:
            children[node.parent.id if node.parent.id in shown else 0].append(node)
    lines, pending = [], [(node, "", "") for node in nodes.nodes[:1]]
    while pending:
        node, indent, connector = pending.pop()
        mark = "✗" if node.error else "•" if node.id in winners else " "
        head = f"{node.id} {'★' if node is best else mark} {number(node.score)}"
        depth = f" [depth {node.depth}]" if node.depth > _MAX_INDENT else ""
        lines.append(f"{indent}{connector}{head}  {view.node(node).label}{depth}")
        if node.depth < _MAX_INDENT:
            indent += {"├─": "│ ", "└─": "  ", "": ""}[connector]
        for place, child in enumerate(reversed(children[node.id])):
            pending.append((child, indent, "├─" if place else "└─"))
    if hidden := len(nodes) - len(shown):
        lines.append(f"… and {plural(hidden, 'more node')}; {more}.")
    return lines


def node_page(run: Stored, view: View, node: Node) -> list[str]:
    """Format everything that is stored about one node, including its prompts and replies."""
    shown, origin = view.node(node), f", from node {parents(node)}" if node.parent else ""
    lines = [f"Node {node.id}{origin}: score {number(node.score)}, {shown.label}"]
    values = [*(node.metrics or {}).items(), *(node.cases or {}).items()]
    is_gone = shown.branch in view.gone_branches(run)
    parts = [
        ("Error", node.error and explained(node.error, shown.output)),
        (view.state_title, shown.text),
        ("Branch", f"{shown.branch} (deleted)" if is_gone else shown.branch),
        ("Feedback", as_text(node.feedback)),
        ("Figures", "\n".join(f"{one_line(name)}: {number(value)}" for name, value in values)),
        ("Measured", shown.figures),
        ("Output", shown.output),
        ("Diff", shown.diff),
        ("The whole change", shown.patch if node.depth > 1 or node.also is not None else ""),
        (f"The critic's opinion ({number(shown.reward)})", shown.reflection),
    ]
    step = run.history.calling_step(node)
    for call in (call for call in run.history.calls if call["step"] == step):
        usage = Usage(**call["usage"])
        price = f"{tokens(usage)}, {dollars(usage.usd)}"
        parts.append((f"Prompt: {call['what']}", call["request"]["prompt"]))
        parts.append((f"Reply ({price})", calls.reply(call)))
    for title, text in parts:
        lines += ["", f"── {title}", text.rstrip()] if text else []
    return lines
