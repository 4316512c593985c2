"""The example in `SearchStrategyFactory.create`: a program that drives the built-in agent."""

from pathlib import Path

from scripted import fenced
from support import git, repository, result

from branchwise import Budget, Model
from branchwise.strategies import (
    CodingAgentConfig,
    ContextData,
    ProblemHandler,
    ProblemRunResult,
    SearchStrategyFactory,
)


class Length(ProblemHandler):
    maximize_scoring = False

    def run(self, path):
        return ProblemRunResult(len(Path(path, "orders.py").read_text()))

    def get_problem_context(self):
        return "Make orders.py shorter."


def test_it_runs_until_the_budget_ends_and_checks_out_the_best(serve):
    repository({"orders.py": "TOTAL = 1 + 1 + 1 + 1\n"})
    edits = iter(["TOTAL = 4", "TOTAL = 2 + 2"])

    def script(body):
        return '{"ideas": ["Fold it."]}' if "response_format" in body else fenced(next(edits))

    model = Model("m", serve(script).url)
    strategy = SearchStrategyFactory.create(
        "linear_search", Length(), model, CodingAgentConfig("builtin"), budget=Budget(nodes=2)
    )
    while not strategy.stop_reason:
        strategy.run(ContextData("Make orders.py shorter."), 0)
    strategy.checkout_to_best_experiment_branch()
    strategy.close()
    assert strategy.stop_reason == "budget_nodes"
    assert [each.score for each in strategy.history] == [10, 14]
    assert Path("orders.py").read_text() == "TOTAL = 4\n"
    assert git("branch", "--show-current").startswith("branchwise/")
    assert result("show")["status"] == "unverified"
