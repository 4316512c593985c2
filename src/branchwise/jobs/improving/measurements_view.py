"""Give reports the paired measurements of an `improve` run, each with its uncertainty."""

from collections.abc import Iterator

from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.evaluators.metric import wins
from branchwise.evaluators.metric.significance import LEVEL, is_steady, tolerated
from branchwise.evaluators.metric.standings import Standings, paired
from branchwise.report.comparisons import figures
from branchwise.runs.attempt import attempt, is_withdrawn, summary
from branchwise.runs.evidence import Comparison, Comparisons, Finding, Interval
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored

_SENTENCES: dict[Finding, str] = {
    "better": "It is better than {}",
    "same": "It is the same as {}, or too close to matter",
    "worse": "It is worse than {}",
    "unclear": "It is unclear whether it is better or worse than {}",
}


def comparisons(run: Stored) -> list[Comparisons]:
    confirmation = Comparisons(
        "Confirmation",
        "Measured again after the search, in fresh worktrees and in turn with the baseline.",
        list(_confirmation(run)),
    )
    experiments = Comparisons(
        "Each experiment against its parent",
        "Measured in the search, the greatest gain first. Only a confirmation proves a gain.",
        sorted(_experiments(run), key=lambda each: -_relative_gain(run, each)),
    )
    return [each for each in (confirmation, experiments) if each.rows]


def sentence(node: Node) -> str:
    """Say how a node compares with the code that it was measured against in pairs, if it was."""
    if node.duplicate_of is not None or (found := _in_pairs(node)) is None:
        return ""
    other = f"experiment {found.against}" if found.against else "the baseline"
    return f"{_SENTENCES[found.finding].format(other)}: {figures(found)}."


def _confirmation(run: Stored) -> Iterator[Comparison]:
    verification, sign = run.end.get("verification") or {}, run.history.tree.sign
    for name in ("metric", "holdout"):
        if run.best and "interval" in (test := verification.get(name) or {}):
            low, high = sorted(sign * gain for gain in test["interval"])
            kind = "99% interval" if _has_interval(test) else "range"
            is_exact = test["deterministic"]
            yield Comparison(
                run.best.id, 0, f"The {name}", _finding(test), test["baseline"], test["best"],
                "the same every time" if is_exact else _by_pairs(test["repeats"]),
                None if is_exact else Interval(kind, low, high), test.get("doubt", ""),
            )  # fmt: skip


def _has_interval(test: Facts) -> bool:
    return tolerated(test["repeats"], LEVEL) >= 0


def _finding(test: Facts) -> Finding:
    """Name what a test of the confirmation shows. It may pass without a gain, by a bound."""
    low, high = test["interval"]
    if test["deterministic"] and is_steady([test["baseline"], test["best"]]):
        return "same"
    if low > 0:
        return "better" if test["confirmed"] else "not confirmed"
    return "worse" if high < 0 and (test["deterministic"] or _has_interval(test)) else "unclear"


def _experiments(run: Stored) -> Iterator[Comparison]:
    tree, rejected = run.history.tree, rejected_nodes(run)
    nodes = [n for n in tree.nodes[1:] if n.score is not None and n.duplicate_of is None]
    if not nodes:
        return
    standings, is_exact = Standings(tree), is_steady(attempt(tree[0]).get("samples") or [0.0])
    for node in nodes:
        remark = "You turned it down." if node.id in rejected else ""
        remark = remark or ("" if node.feasible else "It breaks a bound.")
        other = wins.reference(tree, node)
        yield _in_pairs(node, remark) or Comparison(
            node.id, other.id, one_line(summary(node)), wins.verdict(tree, node, standings),
            other.score or 0.0, node.score or 0.0,
            "by a metric without noise" if is_exact else "not measured in pairs", remark=remark,
        )  # fmt: skip


def _in_pairs(node: Node, remark: str = "") -> Comparison | None:
    pairs = paired(node)
    if not (pairs and pairs["pairs"] and "against" in pairs):
        return None
    against, other = pairs["against"], node.parent
    while other and against not in (other.id, other.duplicate_of):
        other = other.parent
    if other is None:
        return None
    old = attempt(other)["withdrawn"]["score"] if is_withdrawn(other) else other.score
    if old is None:
        return None
    return Comparison(
        node.id, against, one_line(summary(node)), pairs["verdict"], old, pairs["score"],
        _by_pairs(pairs["pairs"]),
        Interval("98% interval", pairs["low"] - old, pairs["high"] - old), remark,
    )  # fmt: skip


def _by_pairs(count: int) -> str:
    return f"by {plural(count, 'pair')} of readings"


def _relative_gain(run: Stored, each: Comparison) -> float:
    return run.history.tree.sign * (each.new - each.old) / (abs(each.old) or 1.0)
