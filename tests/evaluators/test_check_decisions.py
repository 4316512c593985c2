"""What `CheckEvaluator` makes of test runs, which a scripted environment gives it."""

import pytest
from in_process import search, stored_tree
from support import repository

from branchwise import Outage
from branchwise.env.base import Environment
from branchwise.evaluators.tests.check import OWN_REPORT, not_run
from branchwise.evaluators.tests.evaluator import CheckEvaluator


def ran(status, **tests):
    return not_run("It ended.") | {"status": status, "tests": tests or None}


START, PASS = ran(1, a="passed", b="failed"), ran(0, a="passed", b="passed")
FIX, FIX_AND_TEST = {"a.py": "1"}, {"a.py": "1", "tests/test_new.py": ""}


class Scripted(Environment):
    def __init__(self, *test_runs):
        self.pending, self.asked = list(test_runs), []

    def __call__(self, real):
        super().__init__(real.worktrees, real.shell)
        return self

    async def run(self, task, workspace):
        self.asked.append((workspace.fresh, task.with_new_tests))
        return self.pending.pop(0)

    async def confine(self, command, root, hidden):
        raise AssertionError("nothing is run")


def tried(change, *test_runs):
    repository({"a.py": "0", "tests/test_a.py": ""})
    environment = Scripted(START, *test_runs)
    _, conclusion = search(
        lambda *parts: CheckEvaluator(*parts, OWN_REPORT),
        change, project={"check": "pytest"}, environment=environment,
    )  # fmt: skip
    assert environment.pending == []
    return conclusion, environment.asked[1:]


def test_a_pass_is_repeated_in_a_fresh_workspace():
    conclusion, asked = tried(FIX, PASS, PASS)
    assert (conclusion.is_confirmed, asked) == (True, [(False, False), (True, False)])


def test_new_tests_run_only_after_the_old_ones_have_passed_twice_without_them():
    conclusion, asked = tried(FIX_AND_TEST, PASS, PASS, ran(0, a="passed", b="passed", c="passed"))
    assert (conclusion.is_confirmed, asked[2], conclusion.best.data["total"]) == (
        True,
        (True, True),
        3,
    )


def test_new_tests_may_be_what_makes_the_check_exit_0():
    short = PASS | {"status": 1}
    assert tried(FIX_AND_TEST, short, short, PASS)[0].is_confirmed


@pytest.mark.parametrize(
    ("change", "test_runs", "cause", "words"),
    [
        (FIX, [PASS, START], "unrepeated", "not in a fresh worktree"),
        (FIX, [ran(0, a="passed")], "missing", "did not run: b"),
        (FIX, [ran(0, a="passed", b="skipped")], "skipped", "were skipped: b"),
        (FIX, [ran(0), START], "unreported", "wrote no report"),
        (FIX, [PASS | {"touched": ["tests/test_a.py"]}], "tampered", "is protected"),
        (FIX_AND_TEST, [START], "failing", "without tests/test_new.py"),
        (FIX_AND_TEST, [PASS, PASS, ran(1, c="failed")], "failing", "once the new ones are added"),
    ],
)
def test_what_is_no_pass(change, test_runs, cause, words):
    conclusion, _ = tried(change, *test_runs)
    node = stored_tree()[1]
    assert (conclusion.is_confirmed, node.data["cause"], node.score < 1) == (False, cause, True)
    assert words in node.feedback


@pytest.mark.parametrize("before", [[], [PASS]])
def test_a_timeout_is_not_kept_for_the_same_files(before):
    tried(FIX, *before, ran(None), START)
    assert "tree" not in stored_tree()[1].data


def test_a_check_that_no_longer_runs_on_the_starting_code_is_an_outage():
    with pytest.raises(Outage, match="No attempt is at fault"):
        tried(FIX, ran(127), ran(127))
    assert len(stored_tree()) == 1
