"""List the changes that a node holds, each with its share of the gain, for summaries."""

import re
from collections.abc import Sequence
from typing import TypedDict

from branchwise.engine.node import Node
from branchwise.engine.steps import Step
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.wins import changes_in, gain
from branchwise.runs.attempt import attempt, summary

FINISHING = "is_finishing"  # marks the input of a step that follows the search
_WHOLE_DIFF = 45_000  # characters, below which a stored diff has not been shortened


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
    gains = {each.id: max(0.0, gain(tree, each)) for each in listed}
    for each in sorted(tree.lineage(node), key=lambda each: each.id):
        if (remaining := inputs.get(each.step, {}).get("changes")) is not None:
            held[each] = dict(remaining)
            continue
        held[each] = {n: text for parent in tree.parents(each) for n, text in held[parent].items()}
        if each in listed and each.also is not None and each.parent:
            brought = held[each].keys() - held[each.parent].keys()
            for number in _left_out_of(each, [tree[number] for number in brought], gains):
                del held[each][number]
        if each in listed:
            # A repair is one change with what it repairs, which has no score of its own.
            broken = [n for n in held[each] if tree[n].score is None and each.score is not None]
            held[each][each.id] = " Then: ".join([*map(held[each].pop, broken), summary(each)])
    kept = [number for number in sorted(held[node]) if not _is_undone(tree[number], node)]
    total = sum(gains.get(number, 0.0) for number in kept) or 1.0
    return [KeptChange(id=n, summary=held[node][n], share=gains.get(n, 0.0) / total) for n in kept]


def _left_out_of(merge: Node, brought: list[Node], gains: dict[int, float]) -> list[int]:
    """Find the changes that an agent did not take when it resolved a conflict.

    Share the merge's gain among the others, and leave the merge only what is beyond theirs.
    """
    diff = attempt(merge).get("diff", "")
    added = {node.id: _added(attempt(node).get("diff", "")) for node in brought}
    is_whole = len(diff) < _WHOLE_DIFF
    left_out = [n for n, own in added.items() if is_whole and own and own.isdisjoint(_added(diff))]
    theirs = {number: gains.get(number, 0.0) for number in added.keys() - left_out}
    shared = min(gains[merge.id], total := sum(theirs.values()))
    gains.update({number: own * shared / total for number, own in theirs.items() if own})
    gains[merge.id] -= shared
    return left_out


def _is_undone(change: Node, result: Node) -> bool:
    """Say whether every file that an experiment changed is as at the start again."""
    whole = attempt(result).get("whole_diff", "")
    own = _files(attempt(change).get("diff", ""))
    is_known = change is not result and own and 0 < len(whole) < _WHOLE_DIFF
    return bool(is_known) and own.isdisjoint(_files(whole))


def _added(diff: str) -> set[str]:
    return {line.strip() for line in re.findall(r"(?m)^\+(?!\+\+ )(.*\w.*)", diff)}


def _files(diff: str) -> set[str]:
    return set(re.findall(r"(?m)^(?:--- a/|\+\+\+ b/|rename (?:from|to) )(.*?)\t?$", diff))
