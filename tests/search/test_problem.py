"""What `CodeProblem` decides, with a scripted proposer and a scripted evaluator."""

import pytest
from in_process import search, stored_tree
from support import git, repository

from branchwise import Choice, Policy
from branchwise.evaluators.base import CodeEvaluation, Conclusion

TIMED_OUT = CodeEvaluation(error="It timed out.", is_reusable=False)


class Value:
    """Score a commit by its value.txt. `first` holds results that come before the true ones."""

    def __init__(self, *first):
        self.first, self.seen = list(first), []

    def __call__(self, run, project, environment):
        return self

    async def baseline(self, scope, workspace):
        return CodeEvaluation(0, data={"products": []})

    async def evaluate(self, scope, workspace, parent, test_command=""):
        self.seen.append(value := git("show", f"{workspace.head}:value.txt"))
        if self.first:
            return self.first.pop(0)
        if not value.isdigit():
            return CodeEvaluation(error="No number.", data={"output": f"cannot read {value}"})
        return CodeEvaluation(int(value), goal=value == "100")

    def could_win(self, evaluation):
        return evaluation.score > 0

    def is_no_worse(self, evaluation, than):
        return evaluation.score >= than.score

    async def confirm(self, finalists):
        return Conclusion(max(finalists, key=lambda node: node.score or 0), True, [], {})


@pytest.fixture(autouse=True)
def project(own_folder):
    repository({"value.txt": "0", "tests/test_a.py": "", "lib.rs": "#[test]\nfn a() { b(1) }\n"})


def value(text, **more):
    return {"value.txt": str(text)} | more


def test_the_same_files_are_evaluated_once_even_across_a_resume():
    search(evaluator := Value(), value(1), value(1), value(0))
    search(evaluator, value(1), nodes=4)
    assert [(node.score, node.duplicate_of) for node in stored_tree()] == [
        (0, None), (1, None), (1, 1), (0, 0), (1, 1),
    ]  # fmt: skip
    assert evaluator.seen == ["1"]


@pytest.mark.parametrize("resumed", [False, True])
def test_files_that_timed_out_are_evaluated_again(resumed):
    evaluator = Value(TIMED_OUT)
    if resumed:
        search(evaluator, value(100))
    _, conclusion = search(evaluator, *[value(100)] * (2 - resumed), nodes=2)
    assert (conclusion.best.id, conclusion.best.goal, conclusion.best.duplicate_of) == (
        2,
        True,
        None,
    )


def test_a_failure_goes_back_to_the_proposer_with_its_output_and_the_diff_so_far():
    problem, conclusion = search(
        Value(), value("x"), "It was undone.", value(2), nodes=1, retries=5
    )
    assert [context.error for context in problem.proposer.contexts] == [
        "", "No number.\ncannot read x", "It was undone.",
    ]  # fmt: skip
    assert "+x" in problem.proposer.contexts[1].so_far
    assert (conclusion.best.score, conclusion.best.data["tries"]) == (2, 3)


def test_retries_end():
    search(evaluator := Value(), value("x"), value("y"), value(2), nodes=1, retries=1)
    assert (stored_tree()[1].error, evaluator.seen) == ("No number.", ["x", "y"])


@pytest.mark.parametrize(
    ("change", "objection"),
    [
        ({"tests/test_a.py": None}, "tests/test_a.py is protected"),
        ({"lib.rs": "#[test]\nfn a() { b(2) }\n"}, "changed a test in lib.rs"),
    ],
)
def test_no_proposer_gets_a_forbidden_change_evaluated(change, objection):
    search(evaluator := Value(), value(5) | change)
    assert objection in stored_tree()[1].error
    assert evaluator.seen == []


def test_a_scratch_file_goes_and_the_branch_has_what_was_evaluated():
    _, conclusion = search(Value(), value(5) | {"notes.log": "x"})
    assert git("diff", "--name-only", "main", conclusion.best.state["branch"]) == "value.txt"
    assert conclusion.best.data["files"]["left_out"] == ["notes.log"]


def test_a_result_that_changes_an_unprotected_test_says_so():
    edit = {"edit": ["*.txt", "tests/test_a.py"]}
    _, conclusion = search(Value(), value(1) | {"tests/test_a.py": "x"}, project=edit)
    assert conclusion.warnings == [
        "The result changes the test tests/test_a.py, which --edit allows."
    ]


def test_a_resume_builds_on_a_change_that_was_allowed_when_it_was_made():
    class Latest(Policy):
        def choose(self, tree, rng):
            return Choice(len(tree) - 1)

    search(Value(), value(1) | {"tests/test_a.py": "x"}, project={"edit": ["*", "tests/test_a.py"]})
    search(Value(), value(2), nodes=2, policy=Latest())
    assert [node.score for node in stored_tree()] == [0, 1, 2]
