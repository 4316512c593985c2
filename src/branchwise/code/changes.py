"""List the changes that a node holds, each with its share of the gain, for summaries."""

from collections.abc import Iterable
from typing import TypedDict

from branchwise.engine.node import Node
from branchwise.engine.steps import Step
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.wins import changes_in
from branchwise.runs.attempt import summary

FINISHING = "is_finishing"  # marks the input of a step that follows the search


class KeptChange(TypedDict):
    id: int
    summary: str
    share: float  # of the gain, as the search measured it


def is_finishing(step: Step) -> bool:
    return FINISHING in (step.input or {})


def kept_changes(tree: Tree, steps: Iterable[Step], node: Node) -> list[KeptChange]:
    """List a node's changes in their order, without those that were dropped on the way to it."""
    inputs = {step.number: step.input or {} for step in steps}
    listed, held = set(changes_in(tree, node)), dict[Node, dict[int, str]]()
    for each in sorted(tree.lineage(node), key=lambda each: each.id):
        if (remaining := inputs.get(each.step, {}).get("changes")) is not None:
            held[each] = dict(remaining)
            continue
        held[each] = {n: text for parent in tree.parents(each) for n, text in held[parent].items()}
        held[each] |= {each.id: summary(each)} if each in listed else {}
    gains = {number: _own_gain(tree, tree[number]) for number in sorted(held[node])}
    total = sum(gains.values()) or 1.0
    return [
        KeptChange(id=n, summary=held[node][n], share=gain / total) for n, gain in gains.items()
    ]


def _own_gain(tree: Tree, node: Node) -> float:
    """Return the gain over the nearest ancestor with a score, less what a merge has brought in."""
    if node.score is None or node.parent is None:
        return 0.0
    merit = tree.objective.merit
    start = next(each for each in reversed(node.parent.path()) if each.score is not None)
    gain = merit(node.score) - merit(start.score)
    if node.also is not None:
        shared = tree.lineage(start) & tree.lineage(other := tree[node.also])
        gain -= max(0.0, merit(other.score) - max(merit(each.score) for each in shared))
    return max(0.0, gain)
