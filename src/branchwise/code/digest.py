"""Summarize a run of any length in a few lines, for use in prompts."""

from collections.abc import Sequence

from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.standings import Standings, paired, scored
from branchwise.evaluators.metric.stopping import STOPPED
from branchwise.evaluators.metric.wins import gain, verdict, wins
from branchwise.report.format import number
from branchwise.runs.attempt import attempt, summary

_MAX_LINES = 6  # lines under each heading


def outcome(node: Node) -> str:
    """Describe a node's score and its change from the parent's, or why the node failed."""
    if _is_stopped(node):
        return one_line(node.error or "", 240)
    if node.score is None:
        output_tail = attempt(node).get("output", "").strip()[-160:]
        return f"failed: {one_line(node.error or '', 160)} {one_line(output_tail, 160)}".strip()
    parent, words = scored(node.parent) if node.parent else None, number(node.score)
    if parent and (before := parent.score) is not None:
        words = f"{number(before)} → {words}"
        words += f", {_change(node.score, before)}" if before else ""
        words += _interval(node, parent)
    return (
        words if node.feasible else f"{words}, and does not count. {one_line(node.feedback, 160)}"
    )


def _is_stopped(node: Node) -> bool:
    return (node.error or "").startswith(STOPPED)


def _change(score: float, before: float) -> str:
    return f"{(score - before) / abs(before):+.1%}" if before else f"{score:+.3g}"


def _interval(node: Node, parent: Node) -> str:
    pairs = paired(node)
    if not (pairs and pairs["pairs"] and pairs.get("against") in (parent.id, parent.duplicate_of)):
        return ""
    low, high = (_change(end, parent.score or 0.0) for end in (pairs["low"], pairs["high"]))
    return f", between {low} and {high} by {plural(pairs['pairs'], 'pair')} of readings"


def _line(node: Node) -> str:
    text = one_line(summary(node), 240)
    if len(text) < 60:  # a short summary is followed by the added code
        lines = attempt(node).get("diff", "").split("\n")
        added = (line[1:] for line in lines if line[:1] == "+" and line[:4] != "+++ ")
        text += f": `{code}`" if (code := one_line(" ".join(added), 160)) else ""
    return f"{text} ({outcome(node)})"


def section(heading: str, lines: Sequence[str], total: int = 0) -> str:
    if not lines:
        return ""
    shown = [f"- {line}" for line in lines[:_MAX_LINES]]
    if hidden := max(total, len(lines)) - len(shown):
        shown.append(f"- and {hidden} more")
    return "\n".join([heading, *shown])


def digest(tree: Tree, start: Node) -> str:
    """List the largest gains and the latest failures, for work that builds on `start`."""
    lineage, won = tree.lineage(start), set(wins(tree))
    made = [
        node for node in reversed(tree.nodes[1:]) if node.also is None and node.duplicate_of is None
    ]
    made = [node for node in made if "replaces" not in attempt(node)]
    helped = sorted((n for n in made if n in won or n in lineage), key=lambda n: -gain(tree, n))
    missed = [node for node in made if node not in won and node not in lineage]
    standings = Standings(tree)
    verdicts = {n: verdict(tree, n, standings) for n in missed if n.score is not None}
    unclear = [n for n in verdicts if n.feasible and verdicts[n] == "unclear"]
    groups = {
        "What is in this code already:": [n for n in helped if n in lineage],
        "What helped on other branches, so do something else:": [
            n for n in helped if n not in lineage
        ],
        "What is unclear in the noise, and may yet be a gain:": unclear,
        "What did not help beyond noise:": [n for n in verdicts if n not in unclear],
        "What fell behind as it ran:": list(filter(_is_stopped, missed)),
        "What failed:": [n for n in missed if n.score is None and not _is_stopped(n)],
    }
    parts = (section(h, list(map(_line, ns[:_MAX_LINES])), len(ns)) for h, ns in groups.items())
    return "\n".join(filter(None, parts))
