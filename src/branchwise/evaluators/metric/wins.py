"""Which experiments helped, as far as the search's own readings can tell."""

from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.significance import deviation, rounding
from branchwise.runs.experiment import experiment

_DEVIATIONS = 2  # of the baseline's readings, within which a gain may be luck


def gain(tree: Tree, node: Node) -> float:
    """Over the better of its parents."""
    scores = [parent.score for parent in tree.parents(node) if parent.score is not None]
    if node.score is None or not scores:
        return 0.0
    return tree.objective.merit(node.score) - max(map(tree.objective.merit, scores))


def is_no_worse(tree: Tree, score: float, other: float) -> bool:
    """Whether a score is as good as another, give or take the noise of two readings."""
    noise = 2 * _DEVIATIONS * deviation(experiment(tree[0]).get("samples", []))
    noise *= max(1.0, abs(other / tree[0].score)) if tree[0].score else 1.0
    return tree.objective.merit(other) - tree.objective.merit(score) <= max(
        noise, rounding(score, other)
    )


def wins(tree: Tree) -> list[Node]:
    """Those that beat the baseline, and what they were made from, beyond noise. The best first."""
    merit, start = tree.objective.merit, tree[0].score
    if start is None:
        return []
    spread = _DEVIATIONS * deviation(experiment(tree[0]).get("samples", []))

    def is_win(node: Node) -> bool:
        if node.score is None or not node.feasible or node.duplicate_of is not None:
            return False
        least = rounding(start, node.score)
        shrunk = spread * min(1.0, abs(node.score / start) if start else 1.0)  # as a time's does
        # Both parents of a merge were wins, and the best is worth building on in any case.
        own = least if node.also is not None or node is tree.best else max(least, shrunk)
        return merit(node.score) - merit(start) > max(least, spread) and gain(tree, node) > own

    return sorted(filter(is_win, tree.nodes[1:]), key=lambda node: -merit(node.score))


def specialists(tree: Tree) -> list[Node]:
    """Those that are the best at some case, and beat the leader there beyond noise."""
    merit, leader, found = tree.objective.merit, tree.best or tree[0], []
    noise = experiment(tree[0]).get("case_noise", {})
    for name, leading in (leader.cases or {}).items():
        values = {node: node.cases[name] for node in tree if node.cases and name in node.cases}
        best = max(values, key=lambda node: merit(values[node]))
        margin = max(noise.get(name, 0.0), rounding(leading, values[best]))
        if best.id and merit(values[best]) - merit(leading) > margin:
            found.append(best)
    return list(dict.fromkeys(found))


def changes_in(tree: Tree, node: Node) -> list[Node]:
    """The experiments whose changes it holds, in order. A merge counts only for an agent's work."""
    made = (each for each in tree.lineage(node) if each.id)
    own = (each for each in made if each.also is None or experiment(each).get("tries"))
    return sorted(own, key=lambda each: each.id)
