"""List the changes that a node holds, each with its share of the gain, for summaries."""

from collections.abc import Sequence
from typing import TypedDict

from branchwise.engine.node import Node
from branchwise.engine.steps import Step
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.wins import changes_in, gain
from branchwise.runs.attempt import summary

FINISHING = "is_finishing"  # marks the input of a step that follows the search


class KeptChange(TypedDict):
    id: int
    summary: str
    share: float  # of the gain, as the search measured it


def is_finishing(step: Step) -> bool:
    return FINISHING in (step.input or {})


def is_clean_merge(step: Step) -> bool:
    step_input = step.input or {}
    return step_input.get("extra") == "merge" and "goal" not in step_input


def kept_changes(tree: Tree, steps: Sequence[Step], node: Node) -> list[KeptChange]:
    """List a node's changes in their order, without those that were dropped on the way to it."""
    inputs = {step.number: step.input or {} for step in steps}
    merges = {step.number for step in steps if is_clean_merge(step)}
    listed = {each for each in changes_in(tree, node) if each.step not in merges}
    held: dict[Node, dict[int, str]] = {}  # each node's summaries, by experiment
    for each in sorted(tree.lineage(node), key=lambda each: each.id):
        if (remaining := inputs.get(each.step, {}).get("changes")) is not None:
            held[each] = dict(remaining)
            continue
        held[each] = {n: text for parent in tree.parents(each) for n, text in held[parent].items()}
        if each in listed:
            # A repair is one change with what it repairs, which has no score of its own.
            broken = [n for n in held[each] if tree[n].score is None and each.score is not None]
            held[each][each.id] = " Then: ".join([*map(held[each].pop, broken), summary(each)])
    gains = {number: _own_gain(tree, tree[number]) for number in sorted(held[node])}
    total = sum(gains.values()) or 1.0
    return [KeptChange(id=n, summary=held[node][n], share=own / total) for n, own in gains.items()]


def _own_gain(tree: Tree, node: Node) -> float:
    """Return a node's gain, less what the lesser side of a merge had gained by itself."""
    own, parents, merit = gain(tree, node), tree.parents(node), tree.objective.merit
    if len(parents) == 2:
        shared = tree.lineage(parents[0]) & tree.lineage(parents[1])
        start = max(merit(each.score) for each in shared)
        own -= max(0.0, min(merit(parent.score) for parent in parents) - start)
    return max(0.0, own)
