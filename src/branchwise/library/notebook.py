"""Render a search's result as HTML for a notebook."""

import html
from pathlib import Path

from branchwise.engine.journal.history import History
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.text import printable
from branchwise.engine.tree import Tree
from branchwise.library.view import VIEW
from branchwise.report import terminal
from branchwise.runs.stored import Stored

_MAX_NODES = 40


def as_html(summary: str, tree: Tree, best: Node | None) -> str:
    """Render the summary above a tree of the winning path and the best other nodes."""
    run = Stored(Path(), History(tree), {"best": best and best.id})
    drawn = terminal.tree(run, VIEW, _MAX_NODES, more="result.tree has them")
    headline, *details = summary.split("\n")
    parts = (headline, "\n".join(details), "\n".join(drawn))
    return (
        '<div><b>{}</b><pre style="white-space: pre-wrap">{}</pre>'
        '<details open><summary>Tree</summary><pre style="white-space: pre; overflow-x: auto">{}'
        "</pre></details></div>"
    ).format(*(html.escape(printable(masked(part))) for part in parts))
