"""The whole run in a few lines, however long it has been going."""

from collections.abc import Sequence

from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.wins import gain, wins
from branchwise.runs.attempt import attempt, summary

_MOST = 6  # lines under each heading


def outcome(node: Node) -> str:
    if node.score is None:
        last_words = attempt(node).get("output", "").strip()[-160:]
        return f"failed: {one_line(node.error or '', 160)} {one_line(last_words, 160)}".strip()
    before, words = node.parent.score if node.parent else None, f"{node.score:.6g}"
    if before is not None:
        words = f"{before:.6g} → {words}"
        words += f", {(node.score - before) / abs(before):+.1%}" if before else ""
    return (
        words if node.feasible else f"{words}, and does not count. {one_line(node.feedback, 160)}"
    )


def _line(node: Node) -> str:
    text = one_line(summary(node), 240)
    if len(text) < 60:  # it says little, so its code has to
        lines = attempt(node).get("diff", "").split("\n")
        added = (line[1:] for line in lines if line[:1] == "+" and line[:4] != "+++ ")
        text += f": `{code}`" if (code := one_line(" ".join(added), 160)) else ""
    return f"{text} ({outcome(node)})"


def section(heading: str, lines: Sequence[str], total: int = 0) -> str:
    if not lines:
        return ""
    shown = [f"- {line}" for line in lines[:_MOST]]
    if hidden := max(total, len(lines)) - len(shown):
        shown.append(f"- and {hidden} more")
    return "\n".join([heading, *shown])


def digest(tree: Tree, start: Node) -> str:
    """As it bears on work that starts from that node: the largest gains, and the latest misses."""
    held, won = tree.lineage(start), set(wins(tree))
    made = [
        node for node in reversed(tree.nodes[1:]) if node.also is None and node.duplicate_of is None
    ]
    helped = sorted((n for n in made if n in won or n in held), key=lambda n: -gain(tree, n))
    missed = [node for node in made if node not in won and node not in held]
    groups = {
        "What is in this code already:": [n for n in helped if n in held],
        "What helped on other branches, so do something else:": [
            n for n in helped if n not in held
        ],
        "What did not help beyond noise:": [n for n in missed if n.score is not None],
        "What failed:": [n for n in missed if n.score is None],
    }
    parts = (section(h, list(map(_line, ns[:_MOST])), len(ns)) for h, ns in groups.items())
    return "\n".join(filter(None, parts))
