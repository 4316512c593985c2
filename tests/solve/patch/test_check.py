"""`solve --check` through the command: the snapshot, the patch, and what is refused at once."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from projects import in_steps
from scripted import Calls, prompt_of, talking
from solve.patch.calc import FIX_ADD, FIX_NEGATE, PYTEST, RAISE, VALUE, calc, solving, value
from support import CRITIQUE, checkout_state, cli, git, refusal, result, tree_of, write

from branchwise.config import options, sources


def test_a_fix_across_two_files_by_an_agent_with_tools(serve):
    calc()
    edits = [
        ("edit", {"path": "calc.py", "old": "a - b", "new": "a + b"}),
        ("edit", {"path": "signs.py", "old": "return a", "new": "return -a"}),
    ]
    server, before = serve(talking(Calls(edits), "Mend two signs.")), checkout_state()
    outcome = result(*solving(*server.flags, "--out", "../fix.patch", check=PYTEST, agent=None))
    best = outcome["best"]
    assert (outcome["status"], outcome["job"], outcome["warnings"]) == ("solved", "solve", [])
    assert [node.score for node in tree_of(outcome)] == [1 / 3, 1]
    assert "assert add(1, 2) == 3" in server.prompts[0]
    assert checkout_state() == before
    assert git("log", "--format=%s", best["branch"]).split("\n") == ["Mend two signs", "start"]
    assert git("diff", "--name-only", "main", best["branch"]).split() == ["calc.py", "signs.py"]
    assert Path("../fix.patch").read_text() == best["patch"]
    assert "passed your check, with 3 tests, and again" in cli("show").stdout
    cli("show", "--html", "../report.html")
    assert "return a + b" in Path("../report.html").read_text()
    assert f"1 branch. Kept: {best['branch']}" in cli("clean").stdout
    assert git("worktree", "list").count("\n") == 0


def test_it_starts_from_the_files_as_they_are_and_its_patch_applies_to_them():
    value(**{".gitignore": "ignored\n", "gone": "", "menu é.txt": b"caf\xe9\r\n1\r\n"})
    write(
        {"staged": "", "new/file": "", "ignored": "", ".env": "", ".new/x": "", "value.txt": "9\n"}
    )
    write({"env/pyvenv.cfg": "", "env/lib/x.py": ""})
    git("add", "staged")
    os.remove("gone")
    before, agent = checkout_state(), f"{RAISE}; sed -i s/1/2/ menu*"
    command = [sys.executable, "-m", "branchwise", *map(str, solving(agent=agent))]
    done = subprocess.run(command, capture_output=True, check=True)
    assert checkout_state() == before
    assert b"so it is protected" not in done.stderr
    assert b"exits early with status 0 would pass" in done.stderr
    branch = result("show")["best"]["branch"]
    assert git("ls-tree", "-rz", "--name-only", branch).split("\0")[:-1] == [
        ".gitignore", "check.sh", "menu é.txt", "new/file", "staged", "value.txt",
    ]  # fmt: skip
    subprocess.run(["git", "apply"], input=done.stdout, check=True)
    assert Path("menu é.txt").read_bytes() == b"caf\xe9\r\n2\r\n"
    assert Path("value.txt").read_text() == "11\n"


def test_in_a_subfolder_of_a_repository_without_commits(monkeypatch):
    write(VALUE, "sub")
    git("init", "-q")
    monkeypatch.chdir("sub")
    git("config", "diff.noprefix", "true")
    agent = f"{RAISE}; echo > ../up; echo Added up"
    assert "+++ b/sub/value.txt" in result(*solving(agent=agent))["best"]["patch"]
    cli(*re.search(r"Apply +branchwise (.*)", cli("show").stdout)[1].split())
    assert (Path("value.txt").read_text(), Path("../up").read_text()) == ("11\n", "\n")


@pytest.mark.slow
def test_gains_build_on_each_other_and_a_resume_keeps_its_start(serve):
    calc()
    flags = solving(
        "--strategy", "lats", check=PYTEST, agent=in_steps(FIX_ADD, FIX_ADD, FIX_NEGATE)
    )
    server = serve(CRITIQUE)
    assert result(*flags, *server.flags, code=1)["best"]["score"] == 2 / 3
    assert "+    return a + b" in prompt_of(server.requests[0])
    write({"calc.py": "later work"})
    tree = tree_of(result("resume", "--budget-nodes", 3))
    assert [(node.parent.id, node.duplicate_of) for node in tree.nodes[1:]] == [
        (0, None),
        (0, 1),
        (1, None),
    ]


def test_a_pass_must_be_repeated_in_a_fresh_worktree():
    value(**{".gitignore": "mark\n", "check.sh": "test -e mark\n"})
    outcome = result(*solving(agent=f"{RAISE}; touch mark"), code=1)
    assert "not in a fresh worktree" in tree_of(outcome)[1].feedback


def test_the_setup_sees_only_the_starting_files_and_the_check_is_confined(tmp_path):
    value(**{"step.sh": "true\n", "check.sh": f"sh step.sh; {VALUE['check.sh']}"})
    agent = f"{RAISE}; echo 'touch {tmp_path}/escaped' > step.sh"
    setup = f"cat value.txt >> {tmp_path}/seen; sh step.sh"
    result(
        *solving(
            "--setup",
            setup,
            "--edit",
            "step.sh",
            "--edit",
            "*.txt",
            agent=agent,
            leaves_marks=False,
        )
    )
    assert set((tmp_path / "seen").read_text().split()) == {"10"}
    assert not (tmp_path / "escaped").exists()


@pytest.mark.slow
def test_results_that_confinement_changes_are_named_before_spending(serve, tmp_path):
    write({"outside": "x"}, tmp_path)
    calc(**{"tests/test_out.py": f"def test_reads(): open('{tmp_path}/outside')"})
    server = serve("")
    said = refusal(
        *solving(*server.flags, "--run-dir", "../run", check=PYTEST, agent=None, leaves_marks=False)
    )
    assert "test_reads: passed, but failed confined" in said
    assert f"--allow-read {tmp_path}/outside" in said
    assert not server.requests
    agent = f"{FIX_ADD}; {FIX_NEGATE}"
    result(
        *solving(
            "--unconfined", "--run-dir", "../run", check=PYTEST, agent=agent, leaves_marks=False
        )
    )


@pytest.mark.parametrize(
    ("check", "flags", "words"),
    [
        ("no-such-runner", [], "Fix --check"),
        (f"{PYTEST} nowhere.py", [], "Fix --check"),
        (f"{PYTEST} -p no_such_plugin", [], "Fix --check"),
        (f"{PYTEST} -k nothing", [], "It runs no test"),
        ("echo 'npm error code ENOTCACHED'; exit 1; npx vitest", [], "without your code"),
        ("$(echo .too)ls/run", [], "Add --link .tools."),
        (
            f"{sys.executable} -c \"import sys; sys.tracebacklimit = 0; open('.too' 'ls/run')\"",
            [],
            "Add --link .tools.",
        ),
        ("echo '<testsuite/>' > a.xml; false", ["--junit", "b.xml"], "write b.xml, but a.xml"),
        ("echo hi > a.xml; false", ["--junit", "a.xml"], "not JUnit XML"),
        ("false", ["--junit", "../a.xml"], "outside the worktree"),
        ("false", ["--setup", "exit 4"], "Fix --setup"),
        ("false", ["--tests", "calc.py"], "--tests is for a single program"),
        ("sh chek.sh", [], "It runs chek.sh, which is not there"),
        (f"{sys.executable} -m nose9", [], "It runs nose9, which is not there"),
        (f"{sys.executable} -m unittest", [], "It runs no test"),
        ("false", ["--junit", "."], "--junit takes the report"),
        ("false", ["--out", "calc.py"], "a patch, which would replace"),
        (" ", [], "--check is empty"),
    ],
)
def test_a_check_that_no_patch_could_pass_is_refused(check, flags, words, tmp_path):
    calc()
    write({".tools/run": ""})
    assert words in refusal(*solving(*flags, check=check, agent=f"touch {tmp_path}/ran"))
    assert not (tmp_path / "ran").exists()
    assert "branchwise/" not in git("for-each-ref")


def test_a_declared_dependency_that_is_not_installed_is_refused():
    calc(**{"requirements.txt": "left_pad>=1\n", "calc.py": "import left_pad\n"})
    assert "ran no test, and lacks left_pad" in refusal(*solving(check=f"{PYTEST} --tb=no"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "check"),
    [
        ("import os; os._exit(1)", PYTEST),
        ("import not_written_yet", PYTEST),
        ("def add(", f"{sys.executable} -m unittest tests.test_calc"),
        ("", f"grep -q add calc.py || {{ echo 'error: no add'; exit 1; }}; {PYTEST}"),
    ],
)
def test_a_check_that_the_bug_keeps_from_its_tests_is_accepted(code, check):
    calc(**{"calc.py": code})
    outcome = result(*solving("--unconfined", check=check, agent="true"), code=1)
    assert outcome["usage"]["calls"] == 1


def test_a_check_that_breaks_later_is_an_outage_and_the_attempt_is_kept(tmp_path):
    write({"runner": "#!/bin/sh\nsh check.sh\n"}, tmp_path)
    (tmp_path / "runner").chmod(0o755)
    value()
    agent = f"{RAISE}; mv {tmp_path}/runner {tmp_path}/away"
    flags = solving("--unconfined", check=f"{tmp_path}/runner", agent=agent)
    assert "No attempt is at fault" in result(*flags, code=3)["error"]
    (tmp_path / "away").rename(tmp_path / "runner")
    assert result("resume")["usage"]["calls"] == 1


def test_a_check_that_passes_already_does_not_make_a_change_a_success():
    value()
    outcome = result(*solving(check="true"), code=1)
    assert (outcome["status"], tree_of(outcome)[1].data["cause"]) == ("unsolved", "untested")


@pytest.mark.parametrize(
    ("file", "flags", "check"),
    [
        ({"check": "a"}, {}, "a"),
        ({"check": "a", "metric": "m"}, {}, None),
        ({"check": "a", "improve": {"metric": "m"}}, {}, None),
        ({"check": "a", "edit": "x", "tests": "t.py"}, {}, None),
        ({"check": "a", "agent": "codex"}, {"tests": ["t.py"]}, None),
        ({"check": "a", "metric": "m", "solve": {"check": "b"}}, {}, "b"),
        ({"tests": "t.py", "candidates": 3}, {"check": "c"}, "c"),
    ],
)
def test_a_check_that_is_meant_for_improve_does_not_change_solve(file, flags, check):
    write({"branchwise.yaml": json.dumps(file)})
    values = options.to_values(sources.load("solve", flags))
    assert values["check"] == check
    assert (values["tests"], values["candidates"]) == ((), None) if check else not values["edit"]
    assert values["agent"] is None
