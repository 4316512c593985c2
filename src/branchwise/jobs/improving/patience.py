"""End a search after `--patience` experiments without a new best."""

from branchwise.code.problem import CodeProblem
from branchwise.engine.node import Node
from branchwise.runs.attempt import attempt


def stop_without_progress(problem: CodeProblem, patience: int) -> None:
    """Count the experiments since the best one, or since the last rejection if that came later."""
    tree = problem.run.tree

    def check(_: list[Node]) -> None:
        withdrawals = filter(None, (attempt(node).get("withdrawn") for node in tree))
        sizes = [1 + (tree.best.id if tree.best else 0), *(each["size"] for each in withdrawals)]
        if not problem.stop_reason and len(tree) - max(sizes) >= patience:
            problem.stop_reason = "patience"

    check([])
    problem.run.watch(check)
