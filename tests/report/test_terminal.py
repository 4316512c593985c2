import re
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import STALL, fenced
from support import ASSERTS, HALF, RIGHT, cli, in_turn, refusal, result, started, until, write

from branchwise import Budget, search

NASTY = "\x1b]0;title\x07\x1b[2J[bold]x[/red]\ud800\x9b"


def test_show_fits_a_screen_and_answers_the_four_questions(monkeypatch):
    evaluate = lambda node: 1 / (node.state % 7)
    search(
        1,
        lambda node: [node.state * 2, node.state * 2 + 1],
        evaluate,
        budget=Budget(300),
        run_dir="run",
    )
    monkeypatch.setenv("LINES", "24")
    shown = cli("show", "run").stdout
    parts = (
        "Finished.",
        "Your evaluator gave",
        "budget of nodes ran out",
        "300 of 300 nodes",
        "× ZeroDivisionError",
        "★",
    )
    assert all(part in shown for part in parts), shown
    assert len(shown.splitlines()) <= 24
    assert len(cli("show", "run", "--all").stdout.splitlines()) > 300
    assert len(result("show", "run")["tree"]) == 301
    assert "0 to 300" in refusal("show", "run", "--node", "301")
    assert "make the same call" in refusal("resume", "run")


def test_text_stays_text(serve):
    write({"tests.py": ASSERTS})
    server = serve(
        fenced(f"def double(x):\n    print({NASTY!a}.encode(errors='replace').decode())  # \x1b[2J")
    )
    done = cli(
        "solve",
        "Double \x1b[2J [bold]it",
        "--tests",
        "tests.py",
        *server.flags,
        "--budget-nodes",
        1,
        code=1,
    )
    search(NASTY, lambda node: [], lambda node: int(node.state), run_dir="run")
    texts = [
        cli(*command).stdout
        for command in (
            ["show"],
            ["show", "--node", 1],
            ["runs"],
            ["show", "run"],
            ["show", "run", "--node", 0],
        )
    ]
    assert not set("\x1b\x07\x9b") & set("".join([*texts, done.stderr]))
    assert all("[bold]" in text for text in texts)


def test_runs_lists_status_best_cost_and_age(serve):
    assert result("runs") == {"runs": []}
    write({"tests.py": ASSERTS})
    for reply in (HALF, RIGHT):
        cli(
            "solve",
            "Double.",
            "--tests",
            "tests.py",
            *serve(reply).flags,
            "--budget-nodes",
            1,
            code=None,
        )
    write({".branchwise/runs/broken/journal.jsonl": "junk\n"})
    done = cli("runs")
    header, newest, oldest = (re.split(r"  +", line) for line in done.stdout.splitlines())
    assert (newest[1:4], oldest[1:4], newest[5][0], header[6]) == (
        ["solved", "1", "1"],
        ["not solved", "0.5", "1"],
        "$",
        "AGE",
    )
    assert "not a branchwise journal" in done.stderr
    assert result("show", oldest[0])["status"] == "unsolved"
    assert oldest[0] in refusal("show", oldest[0][:-1])


@pytest.mark.parametrize(("goal", "headline"), [(None, "Finished"), (9, "Not solved")])
def test_runs_says_what_the_headline_says(goal, headline):
    folder = ".branchwise/runs/one"
    search(0, lambda n: [n.state + 1], lambda n: 1, goal=goal, budget=Budget(1), run_dir=folder)
    assert f"\n{headline}. " in cli("show").stdout
    assert f"one  {headline.lower()}  " in cli("runs").stdout
    assert result("runs")["runs"][0]["status"] == "unsolved"


def test_follow_watches_a_run_until_it_ends(serve):
    write({"tests.py": ASSERTS})
    server = serve(in_turn(HALF, STALL))
    with started("solve", "Double.", "--tests", "tests.py", *server.flags, "--workers", 1) as run:
        until(lambda: len(server.requests) == 2)
        with started("show", "--follow") as follower:
            assert any("1/2 tests" in line for line in iter(follower.stderr.readline, ""))
            assert follower.poll() is None
            run.terminate()
            assert "Interrupted" in follower.communicate()[0]


@pytest.mark.slow
def test_a_reader_that_stops_early_gets_no_traceback():
    search(0, lambda node: [node.state + 1], lambda node: 0, budget=Budget(20_000), run_dir="run")
    command = f"{sys.executable} -m branchwise show run --all | head -n 1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True, cwd=Path.cwd())
    assert (done.stdout, done.stderr) == ("search run\n", "")
