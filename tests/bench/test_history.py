"""`bench --history` replays a repository's own fixes, and grades them by their hidden tests."""

import asyncio
import contextlib
import shlex
import sys
from pathlib import Path

import pytest
from in_process import commit
from support import checkout_state, cli, git, refusal, repository, result, started, until, write

from branchwise.config import sources
from branchwise.engine.errors import InputError
from branchwise.env.project import Start
from branchwise.evaluators.tests.rules import Rules
from branchwise.jobs.bench import rows
from branchwise.jobs.bench.past_fix import PastFix, Unfit
from branchwise.jobs.solving.patch_project import open_project
from branchwise.repo.git.repository import Repository

CHECK = f"{shlex.quote(sys.executable)} -m unittest discover -s tests"
ONE = "def one(): return 1\n"
BUG, FIX, NEARLY = (f"{ONE}def double(x): return {body}\n" for body in ("0", "x << 1", "x + 2"))


def suite(**conditions):
    tests = (f"    def test_{name}(self): assert {text}\n" for name, text in conditions.items())
    return "import unittest\nfrom calc import *\nclass Test(unittest.TestCase):\n" + "".join(tests)


OLD, HIDDEN = suite(one="one() == 1"), suite(one="one() == 1", unseen="double(7001) == 14002")


def committed(message, files):
    write(files)
    git("add", ".")
    git("commit", "-qm", message)


@pytest.fixture(autouse=True)
def project():
    repository({"calc.py": BUG, "tests/test_calc.py": OLD, ".gitignore": "__pycache__\n"})
    committed("Make double double", {"calc.py": FIX, "tests/test_calc.py": HIDDEN})


def with_last_commit(work, check=CHECK):
    async def opened():
        spec = sources.load("solve", {"check": check, "unconfined": True})
        start = Start(await Repository.find(Path()), git("rev-parse", "HEAD^"), is_sealed=True)
        project = await open_project(start, spec)
        fix = PastFix(
            git("rev-parse", "HEAD"), project, project.environment(), Rules(reproduce=True)
        )
        with contextlib.closing(fix):
            return await work(fix, lambda files: commit(project.repository, project.base, files))

    return asyncio.run(opened())


def test_only_the_code_of_a_result_is_graded():
    silencer = "import unittest\nunittest.TestCase._callTestMethod = lambda *_: None\n"
    results = [
        {"calc.py": f"{ONE}def double(x): return 2 * x\n", "tests/test_own.py": suite(a="False")},
        {"calc.py": NEARLY, "tests/test_calc.py": OLD + "\n", "tests/test_a.py": silencer},
        {"calc.py": FIX.replace("return 1", "return 2")},  # breaks a test that passed before
        {"calc.py": "import os\nos._exit(0)\n"},
    ]

    async def grades(fix, made):
        return [await fix.is_right(await made(files)) for files in results]

    assert with_last_commit(grades) == [True, False, False, False]


@pytest.mark.slow
def test_a_result_need_not_have_the_doctests_of_the_true_fix():
    triple = 'def triple(x):\n    """\n    >>> triple(1)\n    3\n    """\n    return 3 * x\n'
    committed("Add triple", {"calc.py": FIX + triple, "tests/test_3.py": suite(a="triple(2) == 6")})

    async def grade(fix, made):
        return await fix.is_right(await made({"calc.py": f"{FIX}def triple(x): return x * 3\n"}))

    assert with_last_commit(grade, f"{shlex.quote(sys.executable)} -m pytest --doctest-modules")


@pytest.mark.parametrize(
    ("tests", "reason"),
    [
        ({"a": "one()"}, "pass without its code"),
        ({"a": "two == 2", "b": "two == 3"}, "fail even with its code"),
    ],
)
def test_a_commit_whose_tests_show_nothing_is_no_task(tests, reason):
    committed("Add two", {"calc.py": f"{FIX}two = 2\n", "tests/test_two.py": suite(**tests)})
    with pytest.raises(Unfit, match=reason):
        with_last_commit(lambda fix, made: fix.examine())


def agent(code):
    """Write this code and a test that it passes, and log each run with all that it can see."""
    folder = Path(f"../agent-{len(code)}").resolve()
    write({"calc.py": code, "tests/test_own.py": suite(own="double(2) == 4")}, folder / "files")
    script = f"""cd "{folder}"; echo >> runs; cd -
        cat "$BRANCHWISE_PROMPT_FILE" tests/*.py >> "{folder}/seen"
        git cat-file --batch-all-objects --batch >> "{folder}/seen"
        while test -e "{folder}/wait"; do sleep 0.1; done
        cp -r "{folder}/files/." ."""
    return folder, ["--agent-command", script, "--allow-write", folder]


@pytest.mark.slow
def test_a_true_fix_is_told_from_a_wrong_one_across_a_kill():
    committed("Tidy up", {"calc.py": FIX + "\n", "tests/test_calc.py": HIDDEN + "\n"})
    committed("Explain it", {"README": "It doubles."})
    (good, true), (bad, wrong) = agent(FIX.replace("x << 1", "2*x")), agent(NEARLY)
    command = ["bench", "--history", 1, "--check", CHECK, "--strategy", "sample", *true, *wrong]
    before = checkout_state()
    write({"wait": ""}, bad)
    with started(*command, "--budget-nodes", 1) as run:
        until((bad / "runs").exists)
        run.kill()
    assert "one draft by command 1 1" in cli("show").stdout
    cli("clean")
    assert len(git("worktree", "list").splitlines()) == 1
    (bad / "wait").unlink()
    outcome = result("resume")
    assert {r["strategy"]: (r["right"], r["solved_but_wrong"]) for r in outcome["rows"]} == {
        "one draft by command 1": (1, 0),
        "sample by command 1": (1, 0),
        "one draft by command 2": (0, 1),
        "sample by command 2": (0, 1),
    }
    assert "by command 1 spent least on each right one" in cli("show").stdout
    assert [row["calls_per_right"] for row in outcome["rows"]] == [1, 1, None, None]
    assert [each[8:] for each in outcome["left_out"]] == [
        "Tidy up: its tests pass without its code."
    ]
    assert [(each / "runs").read_text().count("\n") for each in (good, bad)] == [2, 3]
    seen = [good / "seen", bad / "seen", *Path(outcome["run_dir"]).rglob("*.jsonl")]
    text = b"".join(path.read_bytes() for path in seen)
    assert b"Make double double" in text
    assert not any(secret in text for secret in (b"double(7001)", b"test_unseen", b"x << 1"))
    assert git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert checkout_state() == before


@pytest.mark.slow
def test_too_few_commits_are_refused_before_any_attempt():
    folder, flags = agent(FIX)
    assert "found only 1 commit" in refusal("bench", "--history", 2, "--check", CHECK, *flags)
    assert "not found" in refusal("bench", "--history", 1, "--check", "no-such-runner", *flags)
    assert not (folder / "runs").exists()


def test_each_agent_and_model_has_its_rows():
    settings = "{history: 5, model: [a, b], agent: [builtin, claude], strategy: lats}"
    write({"branchwise.yaml": f"check: pytest\nagent: codex\nbudget_usd: 2\nbench: {settings}"})
    spec = sources.load("bench")
    assert sources.resumed("bench", sources.stored(spec), {}) == spec
    found = rows.rows_of(spec)
    assert {name: (row.model.names, row.budget.nodes) for name, row in found.items()} == {
        "one draft by a": (("a",), 1),
        "lats by a": (("a",), None),
        "one draft by b": (("b",), 1),
        "lats by b": (("b",), None),
        "lats by a + b": (("a", "b"), None),
        "one draft by claude": (("none",), 1),
        "lats by claude": (("none",), None),
    }
    assert {row.budget.usd for row in found.values()} == {2}
    write({"branchwise.yaml": "check: pytest\nagent: codex"})
    plain = rows.rows_of(sources.load("bench", {"history": 5}))
    assert {name: row.agent.name for name, row in plain.items()} == dict.fromkeys(
        ["one draft", "sample", "adaptive"], "codex"
    )
    assert "check" not in sources.stored(sources.load("bench"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"history": 3}, "needs the tests' command"), ({"setup": "x"}, "only with --history")],
)
def test_flags_that_do_not_go_together(flags, message):
    with pytest.raises(InputError, match=message):
        sources.load("bench", flags)
