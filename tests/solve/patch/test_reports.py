"""`solve --check` from a bug report, with real tests and an outside agent."""

import subprocess
from pathlib import Path

import pytest
from solve.patch.calc import PYTEST, solving, value
from solve.patch.stats import (
    ALSO_RIGHT,
    BREAKING,
    BUG,
    PLAUSIBLE,
    RIGHT,
    USERS,
    asserting,
    attempt,
    prompts,
    replaying,
    stats,
)
from support import checkout_state, cli, git, refusal, result, tree_of

WIDE = "median([1, 3, 7, 9]) == 5"
IMPORTS = "def test_import():\n    import extra\n"


def test_a_report_gets_a_fix_with_a_test_and_the_evidence():
    stats()
    before = checkout_state()
    outcome = result(*replaying(attempt(ALSO_RIGHT), attempt(RIGHT, WIDE, "wide"), nodes=5))
    evidence = outcome["evidence"]
    assert (outcome["status"], outcome["stop_reason"]) == ("self_tested", "goal")
    assert (outcome["nodes"], outcome["best"]["id"], evidence["doubts"]) == (2, 2, [])
    assert [(t["author"], t["passed_by"]) for t in evidence["tests"]] == [(1, [1, 2]), (2, [1, 2])]
    assert "assert 7 == 5" in evidence["tests"][1]["before"]
    assert "sum(values" not in prompts()[1]  # It is to be compared with the first.
    assert checkout_state() == before
    shown = cli("show").stdout
    assert all(words in shown for words in ("Self-tested", "Test of 1", "Before   assert 7 == 5"))
    cli("show", "--html", "../report.html")
    assert "assert 7 == 5" in Path("../report.html").read_text()
    cli("apply", "--commit")
    assert "which a model wrote" in git("log", "-1")
    assert (Path("stats.py").read_text(), Path("tests/test_wide.py").exists()) == (RIGHT, True)


def test_a_green_suite_and_no_change_is_no_success():
    stats()
    outcome = result(*replaying({}), code=1)
    assert (outcome["status"], outcome["best"]["patch"]) == ("unsolved", "")
    assert "no proven result" in refusal("apply")


@pytest.mark.slow
def test_the_search_goes_on_while_patches_disagree():
    stats()
    attempts = attempt(PLAUSIBLE), attempt(RIGHT, WIDE, "wide"), attempt(ALSO_RIGHT)
    outcome = result(*replaying(*attempts, nodes=6))
    assert (outcome["nodes"], outcome["best"]["id"], outcome["evidence"]["agreeing"]) == (3, 2, [3])


@pytest.mark.slow
def test_a_right_fix_outlives_its_own_wrong_test_and_takes_another():
    stats()
    attempts = attempt(RIGHT, "median([1, 3]) == 1", "wrong"), attempt(BREAKING, WIDE, "wide")
    outcome = result(*replaying(*attempts))
    best = outcome["best"]
    assert (outcome["status"], best["id"]) == ("self_tested", 1)
    assert git("diff", "--name-only", "main", best["branch"]).split() == [
        "stats.py", "tests/test_wide.py",
    ]  # fmt: skip
    assert "No patch passes it" in outcome["evidence"]["doubts"][0]
    assert result("resume")["best"] == best
    assert best["branch"] in cli("clean").stdout
    assert "Doubt: The patch fails a test" in refusal("apply")
    cli("apply", "--force", "--commit")
    assert git("log", "-1").count("Doubt: The patch fails a test") == 1
    subprocess.run(PYTEST, shell=True, check=True)
    assert Path("tests/test_wide.py").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (attempt(RIGHT, None), "untested"),
        (attempt(None), "unfixed"),
        (attempt(RIGHT, "median([1]) == 1"), "unreproduced"),
        (attempt(f"{BUG}\n\nhelper = 1\n", "__import__('stats').helper"), "unreproduced"),
        (attempt(RIGHT) | {"extra.py": "", "tests/test_even.py": IMPORTS}, "unreproduced"),
        (attempt(RIGHT) | {"$": "true"}, "unreproduced"),
        (attempt(f"{BUG}# Fixed.\n"), "own test"),
        (attempt(BREAKING) | {"tests/test_stats.py": USERS.replace("== 2", "== 1.5")}, "failing"),
    ],
)
def test_what_is_not_self_tested(change, cause):
    stats()
    outcome = result(*replaying(change), code=1)
    assert (outcome["status"], tree_of(outcome)[1].data["cause"]) == ("unsolved", cause)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["tests/test_stats.py", "tests/test_other.py"])
def test_without_a_command_the_checks_runner_finds_the_test(path):
    stats()
    test = f"{USERS}\n\n" * (path == "tests/test_stats.py") + asserting(WIDE)
    flags = replaying({"stats.py": RIGHT, path: test}, check=f"{PYTEST} tests/test_stats.py")
    outcome = result(*flags, "--edit", "stats.py")
    assert (outcome["status"], outcome["warnings"]) == ("self_tested", [])
    assert f"+    assert {WIDE}" in outcome["best"]["patch"]


@pytest.mark.slow
def test_a_test_that_pins_the_bug_is_named_and_can_be_ignored_on_a_resume():
    stats(**{"tests/test_pin.py": asserting("median([1, 2]) == 2", "upper")})
    outcome = result(*replaying(attempt(RIGHT), nodes=9), code=1)
    assert (outcome["stop_reason"], outcome["nodes"]) == ("pinned", 4)
    assert "test_upper" in outcome["evidence"]["doubts"][0]
    assert "--ignore-test 'tests.test_pin > test_upper'" in cli("show").stdout
    assert result("resume", "--budget-nodes", 5, code=1)["nodes"] == 5
    outcome = result("resume", "--ignore-test", "tests/test_pin.py::test_upper")
    assert (outcome["status"], outcome["nodes"]) == ("self_tested", 5)
    cli("apply", "--commit")
    assert "apart from tests.test_pin > test_upper" in " ".join(git("log", "-1").split())
    assert outcome["evidence"]["left_out"] == ["tests.test_pin > test_upper"]


@pytest.mark.slow
def test_an_ignored_test_that_is_updated_can_be_the_reproduction():
    stats(**{"tests/test_upper.py": asserting("median([1, 2]) == 2", "upper")})
    flags = replaying(attempt(RIGHT, "median([1, 2]) == 1.5", "upper"))
    outcome = result(*flags, "--ignore-test", "test_upper")
    assert outcome["status"] == "self_tested"
    assert "rewrites part of tests/test_upper.py" in outcome["evidence"]["doubts"][0]


@pytest.mark.slow
def test_with_reproduce_the_tests_that_fail_already_are_left_out_and_listed():
    stats(**{"tests/test_old.py": asserting("False", "unrelated")})
    outcome = result(*replaying(attempt(RIGHT), nodes=4), "--reproduce", "--candidates", 1)
    assert (outcome["status"], outcome["nodes"]) == ("self_tested", 1)
    assert "test_unrelated" in cli("show").stdout


@pytest.mark.slow
def test_the_users_failing_test_stays_solved_and_candidates_check_each_other():
    stats(**{"tests/test_bug.py": asserting("median([1, 2, 3, 4]) == 2.5")})
    attempts = attempt(PLAUSIBLE, None), attempt(ALSO_RIGHT, WIDE, "wide")
    outcome = result(*replaying(*attempts, nodes=5), "--candidates", 2)
    assert (outcome["status"], outcome["nodes"], outcome["best"]["id"]) == ("solved", 2, 2)


@pytest.mark.slow
def test_a_holdout_refuses_a_winner_and_is_never_shown():
    secret = asserting(WIDE, "secret")
    stats(**{"tests/test_secret.py": secret, "tests/test_bug.py": asserting("median([1, 2]) < 2")})
    flags = replaying(attempt(PLAUSIBLE, None), attempt(RIGHT, None), nodes=3)
    outcome = result(*flags, "--holdout", f"{PYTEST} tests/test_secret.py")
    assert (outcome["status"], outcome["best"]["id"]) == ("solved", 2)
    assert not any("secret" in prompt or "7, 9" in prompt for prompt in prompts())
    assert "the check does not cover" in prompts()[1]


@pytest.mark.slow
def test_a_script_that_the_check_runs_too_is_not_hidden_with_the_holdout():
    expect = 'test "$(cat value.txt)" -gt "$1"\n'
    value(**{"check.sh": "sh expect.sh 10\n", "expect.sh": expect})
    assert result(*solving("--holdout", "sh expect.sh 5"))["status"] == "solved"


@pytest.mark.slow
def test_a_rejected_change_never_comes_back():
    stats()
    again = attempt(f"{PLAUSIBLE}\n# The same.\n", name="again")
    flags = replaying(attempt(PLAUSIBLE), again, attempt(RIGHT), nodes=2)
    assert result(*flags, "--candidates", 1)["best"]["id"] == 1
    cli("steer", "--reject", "It only fits the example.")
    assert "You turned attempt 1 down" in refusal("apply")
    outcome = result("resume", code=1)
    assert (outcome["nodes"], outcome["best"]["patch"]) == (2, "")
    assert result("resume", "--budget-nodes", 5)["best"]["id"] == 3
    assert "It only fits the example." in prompts()[1]


@pytest.mark.parametrize(
    ("check", "flags", "words"),
    [
        ("false", ["--reproduce"], "With --reproduce, the check must pass"),
        ("false", ["--ignore-test", "a"], "--ignore-test needs a report"),
        ("true", ["--holdout", "no-such-program"], "The holdout cannot start"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused_before_anything_is_spent(check, flags, words):
    stats()
    assert words in refusal(*replaying({}, check=check), *flags)
    assert prompts() == []
