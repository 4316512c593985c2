"""A winner must behave as the baseline does: --same, and the outputs that it compares."""

from pathlib import Path

import pytest
from projects import improving, in_steps, no_debugging, project
from support import cli, git, refusal, result, tree_of, write

from branchwise.evaluators.behaviour.outputs import short_diff

SAME = ["--same", "sh same.sh"]
ROWS = {"rows.txt": "a\nb\n", "same.sh": "cat rows.txt\n"}
BREAKS = "echo 30 > value.txt; printf 'b\\na\\n' > rows.txt"


def test_a_better_score_with_another_output_fails_and_the_agent_sees_the_diff():
    project(**ROWS)
    told = Path("../told").resolve()
    fixes = f'cp "$BRANCHWISE_PROMPT_FILE" {told}; printf "a\\nb\\n" > rows.txt'
    outcome = result(*improving(*SAME, "--strategy", "adaptive", agent=in_steps(BREAKS, fixes)))
    assert (outcome["best"]["score"], outcome["evidence"]["same"]) == (30, True)
    assert "The output of `sh same.sh` differs" in told.read_text()
    assert "+b\n a\n-b" in told.read_text()
    assert "sh same.sh prints the same on the winner" in cli("show").stdout
    cli("apply", "--commit")
    assert "`sh same.sh` prints the same as before" in git("log", "-1")


@pytest.mark.parametrize(
    ("script", "change", "is_same"),
    [
        ("seq 99999; cat rows.txt; seq 99999", "echo c >> rows.txt", False),
        ("cat rows.txt", "printf 'a\\nb' > rows.txt", False),
        ("cat rows.txt", "printf 'a\\nb\\377\\n' > rows.txt", False),
        ("echo a; test -f rows.txt", "rm rows.txt", False),
        ("cat rows.txt >&2", "echo c >> rows.txt", False),
        ("echo a; date +%N >&2", "true", True),
        ("pwd; echo made > made.txt", "true", True),
    ],
)
def test_whole_outputs_and_statuses_are_compared(script, change, is_same):
    project(**ROWS | {"same.sh": script})
    flags = [*SAME, *no_debugging(), "--sandbox", "landlock"]
    outcome = result(*improving(*flags, agent=f"echo 30 > value.txt; {change}"), code=not is_same)
    node = tree_of(outcome)[1]
    assert node.error == (
        None if is_same else "The output of `sh same.sh` differs from the baseline's."
    )
    assert "made.txt" not in git("ls-tree", node.state["commit"])


def test_it_is_run_only_on_what_could_win_and_once_more_on_the_winner():
    runs = Path("../runs").resolve()
    project(**{"same.sh": f"cat value.txt >> {runs}; echo a"})
    agent = in_steps("echo 5 > value.txt", "echo 30 > value.txt")
    result(*improving(*SAME, *no_debugging(), agent=agent, nodes=2))
    result("resume")
    assert runs.read_text().split() == ["10", "10", "30", "30"]


def test_a_winner_that_differs_only_in_a_fresh_workspace_gives_way_to_the_next():
    seen = Path("../seen").resolve()
    script = f"grep -q 30 value.txt && ! mkdir {seen} 2>/dev/null && echo other; echo a"
    project(**{"same.sh": script, "measure.sh": "cp value.txt model.bin; cat value.txt"})
    agent = in_steps("echo 20 > value.txt", "echo 30 > value.txt")
    outcome = result(*improving(*SAME, *no_debugging(), "--keep", "*.bin", agent=agent, nodes=2))
    assert (outcome["best"]["id"], tree_of(outcome)[2].score) == (1, None)
    assert Path(outcome["run_dir"], "kept/model.bin").read_text() == "20\n"
    assert "Doubt: The output of `sh same.sh` differs" in refusal("apply", "--node", 2)


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo no such row; exit 3", "no such row"), ("date +%N", "prints differently each time")],
)
def test_a_command_that_cannot_judge_the_baseline_is_refused(script, cause, dry_run):
    project(**{"same.sh": script})
    assert cause in refusal(*improving(*SAME, *dry_run, agent="touch ../ran"))
    assert not Path("../ran").exists()


def test_it_holds_under_a_strategy_of_the_users_own():
    project(**ROWS)
    plugin = """
from branchwise.strategies import SearchStrategy, register_strategy

@register_strategy("mine")
class Mine(SearchStrategy):
    def run(self, context, budget_progress):
        self._implement_n_debug("Raise it.", context, 0, "mine", None)
"""
    write({"../mine.py": plugin})
    flags = [*SAME, "--plugin", "../mine.py", "--strategy", "mine"]
    outcome = result(*improving(*flags, agent=in_steps(BREAKS, "echo 20 > value.txt"), nodes=2))
    assert [node.score for node in tree_of(outcome)] == [10, None, 20]


def test_its_script_is_protected():
    project(**ROWS)
    agent = f"{BREAKS}; echo 'echo a; echo b' > same.sh"
    outcome = result(*improving(*SAME, *no_debugging(), agent=agent), code=1)
    assert "same.sh is protected" in tree_of(outcome)[1].error


def test_a_baseline_that_stops_working_is_an_outage_and_no_failure(tmp_path):
    write({"../data/rows": "a\n"})
    project(**{"same.sh": f"cat {tmp_path}/data/rows"})
    agent = f"echo 30 > value.txt; rm -r {tmp_path}/data"
    done = cli(*improving(*SAME, *no_debugging(), agent=agent), code=3)
    assert "No experiment is at fault" in done.stdout + done.stderr
    write({"../data/rows": "b\n"})  # Both sides now print this.
    assert result("resume")["best"]["score"] == 30


def test_a_diff_shows_the_first_difference_of_long_outputs_and_lines():
    names, filler = ("old", "new"), "same\n" * 100_000
    diff = short_diff(f"{filler}{'x' * 9000}1{'y' * 9000}", f"{filler}{'x' * 9000}2", names)
    heading, context, old, new = diff.split("\n")
    assert (heading, context) == ("From line 100000 on (- old, + new):", " same")
    assert ("x1y" in old, new[-16:], len(diff) < 500) == (True, "x2 (no line end)", True)
    assert short_diff("", "\x1b[2J\x07\n", names).endswith("+\\x07")
