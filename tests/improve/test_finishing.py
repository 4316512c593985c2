"""When a search ends, its wins are merged, what gains nothing goes, and the summary says so."""

import re
from pathlib import Path

import pytest
from improve.test_merges import SUM, parts, side_by_side
from projects import improving, in_steps, no_debugging
from support import cli, git, repository, result, started, tree_of, until

WINS = "echo 130 > a; echo Raised a by thirty", "echo 110 > c; echo Raised c by ten"
JUNK = "echo more >> notes"


def changed(outcome):
    return git("diff", "--name-only", "main", outcome["best"]["branch"]).split()


def summary_of(*command):
    """Return what a run prints, without the line that quotes the agent's command."""
    return re.sub(r"(?m)^Agent .*", "", cli(*command).stdout)


def in_turn(*edits, flags=()):
    """Run one experiment for each edit, each on top of the best so far."""
    return improving(*no_debugging(), *flags, agent=in_steps(*edits), nodes=len(edits))


def test_a_late_win_is_merged_outside_the_budget_and_has_its_share():
    parts()
    words = cli(*improving("--workers", 2, agent=side_by_side(*WINS), nodes=2)).stdout
    expected = "by thirty [75% of the gain]", "by ten [25% of the gain]", "2 of 2 experiments"
    assert all(each in words for each in expected), words
    outcome = result("resume")
    assert (outcome["best"]["score"], outcome["nodes"], outcome["finishing"]) == (340, 2, [3])
    assert sorted(change["share"] for change in outcome["changes"]) == [0.25, 0.75]
    cli("apply", "--commit")
    message = git("log", "-1", "--format=%B")
    assert message.startswith("Raised a by thirty\n\nIt brings 75% of the gain.\n")
    assert "- Raised c by ten [25% of the gain]" in message


def test_a_merge_that_is_no_better_is_not_the_result():
    parts(**{"measure.sh": "sort -n a c | tail -1"})
    outcome = result(*improving("--workers", 2, agent=side_by_side(*WINS), nodes=2))
    assert (outcome["finishing"], changed(outcome)) == ([3], ["a"])


@pytest.mark.parametrize("how", ["stop", pytest.param("time", marks=pytest.mark.slow)])
def test_wins_are_merged_after_a_search_that_was_cut_short(how, tmp_path):
    parts()
    # The first merge is held until the search is over.
    stall = f"test $({SUM}) != 340 || ! mkdir {tmp_path}/held || sleep 600"
    flags = ["--workers", 2, "--check", stall, "--protect", "measure.sh"]
    flags += ["--budget-time", 60, "--final-check", "true"] * (how == "time")
    agent = side_by_side(*WINS, later="sleep 600")
    with started(*improving(*flags, agent=agent, nodes=9)) as process:
        until((tmp_path / "held").exists)
        if how == "stop":
            cli("steer", "--stop")
        assert process.wait() == 0
    assert result("show")["best"]["score"] == 340


def test_what_gains_nothing_is_dropped_and_never_named():
    parts(notes="notes\n")
    edit = f"echo 130 > a; echo 110 > c; {JUNK}; echo Raised both of the values. Tidied the notes."
    words = summary_of(*in_turn(edit))
    assert "75% from a; 25% from c" in words
    outcome = result("resume")
    assert (changed(outcome), outcome["best"]["score"]) == (["a", "c"], 340)
    assert (outcome["nodes"], outcome["finishing"], outcome["best"]["id"]) == (1, [2], 2)
    history = git("log", "--format=%B", outcome["best"]["branch"])
    cli("apply", "--commit")
    for text in (words, str(outcome["changes"]), history, git("log", "-1", "--format=%B")):
        assert "Raised both of the values" in text
        assert "notes" not in text


def test_an_experiment_that_a_later_one_has_made_needless_is_dropped():
    parts(**{"measure.sh": "sort -n a c | tail -1"})
    outcome = result(*in_turn(*reversed(WINS)))
    assert outcome["changes"] == [{"id": 2, "summary": "Raised a by thirty", "share": 1.0}]
    assert changed(outcome) == ["a"]


NEEDS = "test $(cat a) = 100 || grep -q more notes"


@pytest.mark.parametrize("flag", ["--check", "--build", "--same"])
def test_a_part_that_a_command_needs_stays(flag):
    parts(notes="notes\n", other="other\n", **{"tests/needs.sh": f"{NEEDS} && echo Good"})
    edit = f"echo 130 > a; {JUNK}; echo junk >> other"
    assert changed(result(*in_turn(edit, flags=[flag, "sh tests/needs.sh"]))) == ["a", "notes"]


def test_new_tests_dependencies_and_the_changelog_stay():
    parts(**{"CHANGELOG.md": "", "requirements.txt": ""})
    edit = "echo 130 > a; echo Faster | tee CHANGELOG.md > tests_x; echo numpy > requirements.txt"
    outcome = result(*in_turn(f"{edit}; mv tests_x test_new.sh"))
    assert changed(outcome) == ["CHANGELOG.md", "a", "requirements.txt", "test_new.sh"]


def test_the_users_own_commit_stays_whole():
    parts(notes="notes\n")
    result(*in_turn("echo 90 > a"), code=1)
    git("checkout", "-qb", "mine")
    Path("a").write_text("130\n")
    Path("notes").write_text("mine\n")
    git("commit", "-qam", "Raise it myself")
    cli("steer", "--try", "mine")
    assert changed(result("resume", "--budget-nodes", 2)) == ["a", "notes"]


def test_a_change_of_one_part_costs_no_run(tmp_path):
    parts(**{"measure.sh": f"cat a >> {tmp_path}/read; cat a"})
    outcome = result(*in_turn("echo 130 > a"))
    assert outcome["finishing"] == []
    assert {*(tmp_path / "read").read_text().split()} == {"100", "130"}


@pytest.mark.parametrize("held", [1, 2], ids=["in a trial", "in the last step"])
def test_a_kill_loses_nothing(held, tmp_path):
    parts(notes="notes\n")
    is_smaller = "test $(cat a) = 130 && ! grep -q more notes"
    count = f"echo >> {tmp_path}/seen; test $(wc -l < {tmp_path}/seen) != {held}"
    stall = f"if {is_smaller}; then {count} || {{ touch {tmp_path}/held; sleep 600; }}; fi"
    flags = ["--check", stall, "--protect", "measure.sh"]
    with started(*in_turn(f"echo 130 > a; {JUNK}", flags=flags)) as process:
        until((tmp_path / "held").exists)
        process.kill()
    git("gc", "-q", "--prune=now")
    outcome = result("resume")
    assert (changed(outcome), len(tree_of(outcome))) == (["a"], 3)


def test_after_from_the_summary_covers_all_that_apply_brings():
    parts(notes="notes\n")
    first = result(*in_turn(f"{JUNK}; {WINS[0]}. Tidied the notes."))
    Path("../edits").unlink()
    words = summary_of(*in_turn(WINS[1], flags=["--from", first["run_dir"]]))
    assert all(part in words for part in ("by thirty", "by ten", "2 files changed")), words
    assert "notes" not in words
    read = next(line.split()[2:] for line in words.splitlines() if line.startswith("Read"))
    assert git(*read, "--name-only").split() == ["a", "c"]
    cli("show", "--html", "../page.html")
    assert "+130" in Path("../page.html").read_text()
    cli("apply", "--commit")
    assert all(part in git("log", "-1", "--format=%B") for part in ("by thirty", "by ten"))

    git("reset", "-q", "--hard", "HEAD~")
    cli("apply", first["run_dir"], "--commit")
    cli("apply", "--commit")
    assert "by thirty" not in git("log", "-1", "--format=%B")


def test_the_commit_has_each_cases_figures():
    score = 'echo "{\\"score\\": $(cat a), \\"cases\\": {\\"x\\": $(cat a), \\"y\\": 5}}"'
    repository({"a": "100\n", "measure.sh": score})
    result(*in_turn("echo 130 > a", flags=["--metric-name", "score"]))
    cli("apply", "--commit")
    rows = [line.split() for line in git("log", "-1", "--format=%b").splitlines()]
    assert ["x", "100", "130", "+30.0%"] in rows
    assert ["y", "5", "5", "+0.0%"] in rows


TRAINING = """\
import random, sys
with open(sys.argv[1], "a") as trainings:
    trainings.write(".")
    noise = random.Random(trainings.tell()).gauss(0, 0.003)
print("loss", sum(float(open(name).read()) for name in "ac") + noise)
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_two_experiments_on_a_training_script_take_at_most_15_trainings(workers, tmp_path):
    repository({"a": "0.5", "c": "0.4", "notes": "", "measure.py": TRAINING})
    edits = f"echo 0.2 > a; {JUNK}", "echo 0.16 > c"
    command = improving(
        "--workers", workers, "--metric-regex", r"loss (\S+)", nodes=2, direction="--minimize",
        agent=side_by_side(*edits) if workers > 1 else in_steps(*edits),
        metric=f"python3 -S measure.py {tmp_path}/trainings",
    )  # fmt: skip
    assert result(*command)["best"]["score"] == pytest.approx(0.36, abs=0.03)
    assert len((tmp_path / "trainings").read_text()) <= 15
