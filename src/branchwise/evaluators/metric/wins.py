"""Find the experiments that helped, for merges, prompts and reports.

This goes by the search's own readings. Only `comparison` confirms a gain.
"""

from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.paired import Verdict
from branchwise.evaluators.metric.significance import is_steady, rounding
from branchwise.evaluators.metric.standings import Standings, original, paired, scored
from branchwise.runs.attempt import attempt, is_withdrawn

_ERRORS = 2  # standard errors, within which a gain may be luck


def reference(tree: Tree, node: Node) -> Node:
    """Return the code that a node was made from: the better of its parents that have a score."""
    parents = map(scored, tree.parents(node))
    return max(parents, key=lambda parent: tree.objective.merit(parent.score), default=node)


def gain(tree: Tree, node: Node) -> float:
    """Return a node's gain over the code that it was made from."""
    before = reference(tree, node).score
    if node.score is None or before is None:
        return 0.0
    return tree.objective.merit(node.score) - tree.objective.merit(before)


def exact_verdict(tree: Tree, score: float, other: float) -> Verdict:
    """Compare two scores that have no noise."""
    if is_steady([score, other]):
        return "same"
    return "better" if tree.objective.merit(score - other) > 0 else "worse"


def verdict(tree: Tree, node: Node, standings: Standings | None = None) -> Verdict:
    """Say how a node with a score compares with the code that it was made from."""
    return _versus(tree, node, reference(tree, node), standings or Standings(tree))


def _versus(tree: Tree, node: Node, other: Node, standings: Standings) -> Verdict:
    """Give the verdict of two nodes' own pairs, or else go by the comparisons that link them."""
    if node.score is None or other.score is None:
        return "unclear"
    if (pairs := paired(node)) and pairs.get("against") == original(tree, other).id:
        return pairs["verdict"]
    margin = _ERRORS * standings.error(node, other)
    if margin and abs(standings.gain(node, other)) <= margin:
        return "unclear"
    return exact_verdict(tree, node.score, other.score)


def is_no_worse(tree: Tree, interval: tuple[float, float], other: tuple[float, float]) -> bool:
    """Check whether a score may be as good as another, given the interval of each."""
    merit = tree.objective.merit
    best, worst = max(interval, key=merit), min(other, key=merit)
    return merit(worst) - merit(best) <= rounding(best, worst)


def wins(tree: Tree) -> list[Node]:
    """List the nodes that beat both the baseline and their parents beyond noise, best first."""
    merit, standings = tree.objective.merit, Standings(tree)

    def is_win(node: Node) -> bool:
        if not tree.objective.feasible(node) or original(tree, node) is not node:
            return False
        own = verdict(tree, node, standings)
        # Both parents of a merge were wins, and the best is worth building on in any case.
        is_enough = node.also is not None or node is tree.best
        if own != "better" and not (is_enough and own == "unclear" and gain(tree, node) > 0):
            return False
        return is_a_gain(node) or (own == "better" and builds_on_a_gain(node))

    def is_a_gain(node: Node) -> bool:
        return _versus(tree, node, tree[0], standings) == "better"

    def builds_on_a_gain(node: Node) -> bool:
        return merit(reference(tree, node).score) >= merit(tree[0].score)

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
    # A repair does keep the change that was ruled out for its behaviour.
    undone = {each for each in tree if is_withdrawn(each) and "difference" not in attempt(each)}
    undone = undone if node.score is not None else set()
    lineage = (each for each in tree.lineage(node) - undone if each.id)
    own = (each for each in lineage if each.also is None or attempt(each).get("tries"))
    return sorted(own, key=lambda each: each.id)
