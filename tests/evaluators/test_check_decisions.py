"""What `PatchEvaluator` makes of test runs, which a scripted environment gives it."""

import pytest
from in_process import search, stored_tree
from support import repository

from branchwise import Outage
from branchwise.env.base import Call, Environment
from branchwise.evaluators.patches.evaluator import PatchEvaluator
from branchwise.evaluators.tests.check import not_run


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
        if isinstance(task, Call):  # It only looks at files.
            return await super().run(task, workspace)
        check = getattr(task, "task", task)  # The baseline's comes with its permissions.
        self.asked.append((workspace.fresh, check.with_new_tests))
        return self.pending.pop(0)


def tried(change, *test_runs, start=START):
    repository({"a.py": "0", "tests/test_a.py": ""})
    environment = Scripted(start, *test_runs)
    _, conclusion = search(
        lambda *parts: PatchEvaluator(*parts, None),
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


@pytest.mark.parametrize(("second", "is_confirmed"), [("at_2", True), ("at_1", False)])
def test_a_second_run_of_the_start_shows_which_ids_change_by_themselves(second, is_confirmed):
    start, again = (ran(1, b="failed", **{name: "passed"}) for name in ("at_1", second))
    fixed = ran(0, b="passed", at_3="passed")
    conclusion, _ = tried(FIX, fixed, again, *[fixed] * is_confirmed, start=start)
    assert (conclusion.is_confirmed, conclusion.warnings) == (is_confirmed, [])


@pytest.mark.parametrize("tests", [None, {"old > a": "passed", "old > b": "failed"}])
def test_a_start_that_version_0_2_stored_is_run_again(tests, monkeypatch):
    old = START | {"tests": tests}
    old = {k: v for k, v in old.items() if k not in ("runners", "unfinished", "named", "progress")}

    async def baseline(self, scope, workspace):
        evaluation = await real(self, scope, workspace)
        evaluation.data["trial"] = old
        return evaluation

    real = PatchEvaluator.baseline
    monkeypatch.setattr(PatchEvaluator, "baseline", baseline)
    assert tried(FIX, START, PASS, PASS)[0].is_confirmed
