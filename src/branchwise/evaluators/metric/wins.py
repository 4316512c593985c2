"""Find the experiments that helped, for merges, prompts and reports.

This goes by the search's own readings. Only `comparison` confirms a gain.
"""

from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.paired import Verdict
from branchwise.evaluators.metric.significance import deviation, rounding
from branchwise.runs.attempt import attempt, is_withdrawn

_DEVIATIONS = 2  # standard deviations of the baseline, within which a gain may be luck


def _baseline_noise(tree: Tree) -> float:
    return _DEVIATIONS * deviation(attempt(tree[0]).get("samples", []))


def gain(tree: Tree, node: Node) -> float:
    """Return a node's gain over the better of its parents."""
    scores = [parent.score for parent in tree.parents(node) if parent.score is not None]
    if node.score is None or not scores:
        return 0.0
    return tree.objective.merit(node.score) - max(map(tree.objective.merit, scores))


def verdict(tree: Tree, node: Node) -> Verdict:
    """Say how a node with a score compares with the code that it was made from."""
    change = gain(tree, node)
    if abs(change) <= _baseline_noise(tree):
        return "unclear" if _baseline_noise(tree) else "same"
    return "better" if change > 0 else "worse"


def is_no_worse(tree: Tree, score: float, other: float) -> bool:
    """Check whether a score is as good as another, give or take the noise of two readings."""
    noise = 2 * _baseline_noise(tree)
    noise *= max(1.0, abs(other / tree[0].score)) if tree[0].score else 1.0
    loss = tree.objective.merit(other) - tree.objective.merit(score)
    return loss <= max(noise, rounding(score, other))


def wins(tree: Tree) -> list[Node]:
    """List the nodes that beat both the baseline and their parents beyond noise, best first."""
    merit, start = tree.objective.merit, tree[0].score
    if start is None:
        return []
    noise = _baseline_noise(tree)

    def is_win(node: Node) -> bool:
        if node.score is None or not node.feasible or node.duplicate_of is not None:
            return False
        error = rounding(start, node.score)
        # A time's noise shrinks with the time.
        own_noise = noise * min(1.0, abs(node.score / start) if start else 1.0)
        # Both parents of a merge were wins, and the best is worth building on in any case.
        margin = error if node.also is not None or node is tree.best else max(error, own_noise)
        return merit(node.score) - merit(start) > max(error, noise) and gain(tree, node) > margin

    return sorted(filter(is_win, tree.nodes[1:]), key=lambda node: -merit(node.score))


def specialists(tree: Tree) -> list[Node]:
    """List the nodes that are the best at some case, and beat the leader there beyond noise."""
    merit, leader, nodes = tree.objective.merit, tree.best or tree[0], []
    noise = attempt(tree[0]).get("case_noise", {})
    for name, leading in (leader.cases or {}).items():
        values = {node: node.cases[name] for node in tree if node.cases and name in node.cases}
        best = max(values, key=lambda node: merit(values[node]))
        margin = max(noise.get(name, 0.0), rounding(leading, values[best]))
        if best.id and merit(values[best]) - merit(leading) > margin:
            nodes.append(best)
    return list(dict.fromkeys(nodes))


def changes_in(tree: Tree, node: Node) -> list[Node]:
    """List the experiments whose changes a node holds. A merge counts if an agent worked on it."""
    # A node with a score has none of the changes of a withdrawn ancestor left.
    undone = set(filter(is_withdrawn, tree)) if node.score is not None else set()
    lineage = (each for each in tree.lineage(node) - undone if each.id)
    own = (each for each in lineage if each.also is None or attempt(each).get("tries"))
    return sorted(own, key=lambda each: each.id)
