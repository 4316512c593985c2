"""Format numbers, costs and stop reasons for both the terminal and the HTML page."""

import re
import shlex
from decimal import Decimal
from pathlib import Path
from typing import Any

from branchwise.engine.budget import Usage, used
from branchwise.engine.node import Node
from branchwise.engine.text import dollars, one_line, plural
from branchwise.report.causes import Causes, Group
from branchwise.runs.folders import homes
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

_FLOAT_ERROR = 1e-14  # relative
STOPS = {
    "goal": "It reached its goal.",
    "pinned": "Several fixes broke the same tests of yours.",
    "queued": "It made way for the other tasks of its queue.",
    "target": "It reached the target score.",
    "patience": "Too many experiments in a row found no new best.",
    "stop_condition": "The problem's own condition stopped it.",
    "exhausted": "Nothing was left to try.",
    "max_iterations": "It used all its iterations.",
    "no_proposals": "The proposer returned nothing.",
    "only_known_states": "The proposer returned only states that were known already.",
    "proposer_failed": "The proposer kept raising errors.",
    "evaluator_failed": "Every evaluation failed.",
    "caller": "The program that drove it ended.",
    "strategy_stalled": "The strategy stopped making experiments.",
    "linked": "An agent changed a linked file, so later scores would be void.",
    "stopped": "It was asked to stop.",
    "interrupted": "It was interrupted.",
    "killed": "It was killed, or its disk filled up.",
    "running": "It has not stopped yet.",
}


def number(value: float | None) -> str:
    """Show six digits, or all those of a longer whole part."""
    if value is None:
        return "–"
    return f"{value:.0f}" if 999_999 < abs(value) < 1e16 else f"{value:.6g}"


class Scale:
    """Round related numbers to the same decimal place, so that they add up as shown.

    The larger keeps six digits, the smaller four, and their difference two. Each of the `small`
    amounts keeps one, so that none is shown as 0.
    """

    def __init__(self, one: float, other: float, *small: float) -> None:
        size = max(abs(one), abs(other))
        differences = [(one - other, 2), *((amount, 1) for amount in small)]
        wanted = [(size, 6), (one, 4), (other, 4)]
        wanted += [
            (value, digits) for value, digits in differences if abs(value) > size * _FLOAT_ERROR
        ]
        places = [digits - 1 - Decimal(value).adjusted() for value, digits in wanted if value]
        self._places = max([*places, 0] if size < 1e16 else places)

    def rounded(self, value: float) -> Decimal:
        return Decimal(repr(round(value, self._places)))

    def __call__(self, value: float | Decimal) -> str:
        exact = (value if isinstance(value, Decimal) else self.rounded(value)).normalize()
        return f"{exact + 0:f}" if not exact or -7 < exact.adjusted() < 16 else f"{exact:e}"


def pair(one: float | None, other: float | None, between: str = " → ") -> str:
    """Show two figures with enough digits to tell them apart."""
    show = number if one is None or other is None else Scale(one, other)
    return between.join("–" if value is None else show(value) for value in (one, other))


def duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds >= 0.01 else "0 s"


def tokens(usage: Usage) -> str:
    return "tokens unknown" if usage.known_tokens is None else plural(usage.tokens, "token")


def cost_cells(usage: Usage) -> list[str]:
    """Show the tokens and the dollars in a table, with a question mark for what is unknown."""
    count = "?" if usage.known_tokens is None else f"{usage.tokens:,}"
    return [count, "?" if usage.usd is None else dollars(usage.usd)]


def percent(old: Decimal, new: Decimal) -> str:
    """Show a change with one decimal, or with as many as keep it from reading 0 or -100."""
    if not old:
        return ""
    change = 100 * (new - old) / abs(old)
    margins = (margin for margin in (change, 100 * new / old) if margin)
    return f"{change:+.{max([1, *(-margin.adjusted() for margin in margins)])}f}%"


def share_of_gain(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def reference(folder: Path) -> str:
    """Return the shortest way to name a run on the command line."""
    return shlex.quote(folder.name if folder.parent in homes() else str(folder))


def parents(node: Node) -> str:
    ids = (node.parent.id if node.parent else None, node.also)
    return " and ".join(str(each) for each in ids if each is not None)


def spending(
    noun: str, nodes: int, usage: Usage, seconds: float, limits: dict[str, float]
) -> list[dict[str, Any]]:
    """Describe each kind of spending, with the share of its budget if it has one."""
    spent = used(nodes, usage, seconds)
    nouns = {"nodes": noun, "calls": "call", "tokens": "token"}
    meters = []
    for name, amount in spent.items():
        limit = limits.get(name)
        if limit is None and name in ("calls", "tokens", "usd") and not usage.calls:
            continue
        if name == "seconds":
            shown = duration(amount) + ("" if limit is None else f" of {duration(limit)}")
        elif name == "tokens" and usage.known_tokens is None:
            shown = tokens(usage) + ("" if limit is None else f", of {int(limit):,}")
            limit = None
        elif limit is None:
            shown = dollars(usage.usd) if name == "usd" else plural(int(amount), nouns[name])
        elif name == "usd":
            shown = f"{dollars(amount)} of {dollars(limit)}"
        else:
            shown = f"{amount:,} of {plural(int(limit), nouns[name])}"
        share = None if limit is None else min(1.0, amount / limit) if limit else 1.0
        meters.append({"text": shown, "share": share})
    return meters


def error_cause(node: Node) -> str | None:
    """Return the first line of a node's error, without addresses and long numbers."""
    if not node.error:
        return None
    return re.sub(r"0x[0-9a-f]+|\d{4,}", "…", one_line(node.error.strip().partition("\n")[0], 120))


def failures(run: Stored, view: View) -> list[Group]:
    causes = Causes()
    for node in run.history.tree.nodes[1:]:
        if cause := view.node(node).cause:
            causes.add(cause)
    return causes.groups()


def nothing_scored(run: Stored, view: View) -> str:
    """Explain why a run has no scored node."""
    if not run.nodes:
        return f"No {view.noun} was finished."
    return f"Every {view.noun} failed. The commonest cause: {failures(run, view)[0].name}"


def columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
