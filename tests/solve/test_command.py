import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from scripted import fenced, prompt_of
from support import (
    ASSERTS,
    COMMAND,
    HALF,
    RIGHT,
    cli,
    git,
    in_turn,
    refusal,
    result,
    tree_of,
    write,
    wrong,
)

TASK = ["solve", "Write double.", "--tests", "tests.py"]


@pytest.fixture(autouse=True)
def tests(own_folder):
    write({"tests.py": ASSERTS})


def test_the_program_goes_to_stdout_and_out_and_the_rest_to_stderr(serve):
    git("init", "-q")
    done = cli(*TASK, *serve(RIGHT).flags, "--out", "answer é.py")
    assert done.stdout == Path("answer é.py").read_text() == "def double(x):\n    return x * 2\n"
    assert "passed all 2 of your tests" in done.stderr
    assert "--html" in done.stderr
    assert "\x1b" not in done.stderr
    assert ".branchwise" not in git("status", "--short")


def test_json_and_an_unsolved_task(serve):
    server = serve(HALF)
    outcome = result(*TASK, *server.flags, "--out", "answer.py", code=1)
    read, wrote = map(sum, zip(*server.served, strict=True))
    assert outcome["best"] == {"id": 1, "score": 0.5, "code": "def double(x):\n    return x + 2"}
    assert (outcome["status"], outcome["stop_reason"], outcome["nodes"]) == (
        "unsolved",
        "budget_nodes",
        16,
    )
    usd = pytest.approx((read + 2 * wrote) / 1e6)
    assert outcome["usage"] == {
        "cached_tokens": 0,
        "calls": 16,
        "input_tokens": read,
        "output_tokens": wrote,
        "usd": usd,
    }
    assert not Path("answer.py").exists()
    assert not any("Review this" in prompt for prompt in server.prompts)  # tests can rank these


def test_a_program_already_seen_is_not_run_again(serve):
    same = fenced("# again\ndef double(x):\n\n    return (x + 2)")
    outcome = result(*TASK, *serve(in_turn(HALF, same)).flags, code=1)
    assert Path(outcome["run_dir"], "journal.jsonl").read_text().count('"what":"tests"') == 1
    assert [node.score for node in tree_of(outcome)] == [None, *[0.5] * 16]


def test_lats_repairs_from_the_log_and_the_reflection(serve):
    def script(body):
        prompt = prompt_of(body)
        if "Review this" in prompt:
            return json.dumps({"reward": 1.0, "reasoning": "Multiply, do not add."})
        return (
            RIGHT if "Multiply" in prompt and "double(3) returned 5, expected 6" in prompt else HALF
        )

    server = serve(script)
    outcome = result(*TASK, *server.flags, "--strategy", "lats", "--workers", 1)
    assert [node.data["kind"] for node in tree_of(outcome).nodes[1:]] == [
        "draft",
        "draft",
        "repair",
    ]
    assert tree_of(outcome)[1].score == 0.5  # whatever the critic thinks
    assert "Multiply, do not add." in cli("show", "--node", 1).stdout
    assert len({prompt[: prompt.index("== 6")] for prompt in server.prompts}) == 1


def test_the_critic_orders_only_equal_failures(serve):
    programs = iter(["return 0", "return 4", "return 6", "return 1"])

    def script(body):
        if "Review this" not in (prompt := prompt_of(body)):
            return fenced(f"def double(x): {next(programs)}")
        reward = 1 if "return 0" in prompt else 0.6 if "return 6" in prompt else 0.1
        return json.dumps({"reward": reward, "reasoning": ""})

    server = serve(script)
    write({"branchwise.yaml": "search_strategy: {type: lats, params: {expansion_n: 3}}"})
    outcome = result(*TASK, *server.flags, "--workers", 1, "--budget-nodes", 4, code=1)
    assert outcome["best"]["id"] == tree_of(outcome)[4].parent.id == 3


def test_sample_only_drafts_and_models_take_turns(serve):
    server = serve(wrong)
    result(
        *TASK,
        *server.flags,
        "--model",
        "other",
        "--strategy",
        "sample",
        "--workers",
        1,
        "--budget-nodes",
        4,
        code=1,
    )
    assert len(set(server.prompts)) == 1
    assert [body["model"] for body in server.requests] == ["scripted", "other"] * 2


@pytest.mark.parametrize(
    ("program", "reward", "status"),
    [("print(4)", 0.9, "unverified"), ("print(4)", 0.8, "unsolved"), ("1 / 0", 1, "unsolved")],
)
def test_without_tests_a_critic_decides_and_is_named(program, reward, status, serve):
    critique = json.dumps({"reward": reward, "reasoning": "Fine."})
    server = serve(lambda body: critique if "Review this" in prompt_of(body) else fenced(program))
    done = cli(
        "solve",
        "Print 4.",
        *server.flags,
        "--budget-nodes",
        2,
        "--json",
        code=int(status == "unsolved"),
    )
    assert json.loads(done.stdout)["status"] == status
    assert "nothing is verified" in done.stderr


def test_start(serve):
    server = serve(RIGHT)
    write({"old.py": "def double(x):\n    return x + 2\n", "fine.py": "double = lambda x: 2 * x"})
    assert result(*TASK, *server.flags, "--start", "fine.py")["nodes"] == len(server.requests) == 0
    cli(*TASK, *server.flags, "--start", "old.py", "--out", "old.py")
    assert "return x + 2" in server.prompts[0]
    assert "returned 5, expected 6" in server.prompts[0]
    assert "x * 2" in Path("old.py").read_text()


@pytest.mark.slow
def test_module(serve):
    write(
        {
            "pkg/__init__.py": "",
            "pkg/maths.py": "",
            "tests/test_it.py": "from pkg.maths import double\ndef test(): assert double(3) == 6",
        }
    )
    command = ["solve", "Double.", "--tests", "tests/test_it.py", *serve(RIGHT).flags]
    assert "--module" in refusal(*command)
    cli(*command, "--module", "pkg.maths")
    assert Path("pkg/maths.py").read_text() == ""


@pytest.mark.parametrize(
    "tests",
    [
        "def test_it(n): assert double(n) == 6",
        "def test_it(): assert double(int(open('n.txt').read())) == 6",
    ],
)
def test_tests_that_need_other_files(tests, serve):
    fixture = "import pytest\n@pytest.fixture\ndef n(): return 3"
    write(
        {"tests.py": f"from solution import double\n{tests}", "conftest.py": fixture, "n.txt": "3"}
    )
    flags = serve(RIGHT).flags
    assert "--module solution" in refusal(*TASK, *flags)
    cli(*TASK, *flags, "--module", "solution")


def test_files_as_people_save_them(serve):
    saved = lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    write(
        {
            "my tâsk.md": saved("Double it, s'il vous plaît.\n\n>>> double(4)\n8"),
            "my tésts.py": saved(ASSERTS.strip()),
            "cases/one.IN": saved("3"),
            "cases/one.OUT": saved("6\n\n"),
            "cases/.DS_Store": "",
            "my config.yaml": saved("budget-nodes: 1\ntimeout: 1m"),
        }
    )
    server = serve(
        fenced(
            "def double(x): return 2 * x\nif __name__ == '__main__': print(double(int(input())))"
        )
    )
    flags = [
        "--tests",
        "my tésts.py",
        "--cases",
        "cases",
        "--config",
        "my config.yaml",
        *server.flags,
    ]
    assert "passed all 4 of" in cli("solve", "my tâsk.md", *flags).stderr
    cli("solve", "-", *flags, input=Path("my tâsk.md").read_text())
    assert server.prompts[0] == server.prompts[1]
    assert server.prompts[0].startswith("Double it, s'il vous plaît.\n")


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        (["solve", "missing.md"], {}, "missing.md: No such file"),
        (["solve", " "], {}, "task is empty"),
        (["solve", "t.md"], {"t.md": "\n"}, "task is empty"),
        (["solve", "t.md"], {"t.md": "Double.".encode("utf-16")}, "Save it as UTF-8"),
        (["solve", "t.md"], {"t.md": "x" * 200_001}, "limit of 200,000"),
        (["solve", "Write", "double"], {}, "quotes"),
        (["solve", ">>> f(1\n2"], {}, "is not Python"),
        (TASK, {"tests.py": "assert f(\n"}, "does not parse at line 1"),
        (TASK, {"tests.py": "x = 1"}, "holds no test"),
        (TASK, {"tests.py": "assert (f(1) == 2, 'why')"}, "always true"),
        (TASK, {"tests.py": "assert " + "[" * 500 + "]" * 500}, "too many nested"),
        (TASK, {"tests.py": "assert True"}, "pass with an empty program"),
        (TASK, {"tests.py": "import solution\ndef test_it(): pass"}, "pass with an empty program"),
        (
            TASK,
            {"tests.py": "import pytest\n@pytest.mark.skip\ndef test_it(): f()"},
            "Every test is skipped",
        ),
        (TASK, {"tests.py": "import not_installed\nassert f()"}, "import not_installed"),
        ([*TASK, "--cases", "c"], {"c/a.in": "1"}, "has no a.out"),
        ([*TASK, "--cases", "c"], {"c/a.txt": "1"}, "holds no case"),
        ([*TASK, "--strategy", "latz"], {}, "Did you mean 'lats'?"),
        ([*TASK, "--budget-node", "1"], {}, "Did you mean --budget-nodes?"),
        ([*TASK, "--budget-time", "soon"], {}, "--budget-time cannot be 'soon': give a duration"),
        ([*TASK, "--workers", "0"], {}, "--workers cannot be '0'"),
        ([*TASK, "--budget-usd", "1"], {}, "--price IN,OUT"),
        ([*TASK, "--python", "/no/python"], {}, "not a working Python"),
        ([*TASK, "--out", "no/folder.py"], {}, "Cannot write --out"),
        ([*TASK, "--run-dir", "tests.py"], {}, "Choose another run folder"),
        (TASK, {"branchwise.yaml": "wokers: 2"}, "Did you mean 'workers'?"),
    ],
)
def test_bad_input_is_refused_before_any_call(arguments, files, message, serve):
    server = serve(RIGHT)
    write(files)
    assert message in refusal(*arguments, *server.flags[:4])
    assert server.requests == []
    assert not list(Path().rglob("journal.jsonl"))


def test_resume_raises_the_budget_and_needs_no_files(serve):
    server = serve(in_turn(HALF, HALF, RIGHT))
    first = cli(*TASK, *server.flags, "--workers", 1, "--budget-nodes", 2, code=1)
    assert "--budget-nodes 4" in first.stderr
    Path("tests.py").unlink()
    assert result("resume", code=1)["nodes"] == 2
    assert result("resume", "--budget-nodes", 4)["nodes"] == 3
    assert result("resume")["status"] == "solved"
    assert len(server.requests) == 3


def test_a_changed_task_is_refused_in_the_same_folder(serve):
    flags = [*serve(RIGHT).flags, "--run-dir", "run"]
    cli(*TASK, *flags)
    write({"tests.py": "assert double(5) == 10"})
    assert "another tests" in refusal(*TASK, *flags)


def test_candidates_choose_the_largest_group_and_show_the_missing_test(serve):
    programs = [
        "return {2: 4, 3: 6}.get(x, 0)",
        "return x * 2",
        "return x*2  # the same",
        "return x + x",
    ]
    server = serve(in_turn(*(fenced(f"def double(x): {body}") for body in programs)))
    done = cli(*TASK, *server.flags, "--candidates", 3, "--workers", 1, "--json")
    outcome = json.loads(done.stdout)
    assert (outcome["nodes"], outcome["best"]["id"], outcome["agreement"]["agreeing"]) == (4, 2, 2)
    assert "A test is missing for double(" in done.stderr


def test_one_passing_program_is_still_solved(serve):
    server = serve(in_turn(fenced("def double(x): return {2: 4, 3: 6}[x]"), HALF))
    outcome = result(*TASK, *server.flags, "--candidates", 3, "--workers", 1, "--budget-nodes", 3)
    assert (outcome["status"], outcome["stop_reason"]) == ("solved", "budget_nodes")


def test_the_model_writes_inputs_where_none_can_be_varied(serve):
    write({"tests.py": "for n in (2, 3): assert double(n) == 2 * n"})
    programs = [
        fenced(f"def double(x): return {body}") for body in ("abs(x) * 2", "x * 2", "x + x")
    ]
    server = serve(in_turn(*programs, json.dumps({"calls": ["double(-1)", "not python!"]})))
    outcome = result(*TASK, *server.flags, "--candidates", 3, "--workers", 1)
    assert (outcome["best"]["id"], outcome["agreement"]["disagreement"]["input"]) == (
        2,
        "double(-1)",
    )


def test_a_prompt_can_be_replaced(serve):
    server = serve(RIGHT)
    write({"mine/draft.j2": "Rhyme it."})
    cli(*TASK, *server.flags, "--prompts", "mine")
    assert server.prompts[0].endswith("Rhyme it.")


def test_a_terminal_gets_live_progress(serve):
    ours, theirs = pty.openpty()
    command = [
        *COMMAND,
        *TASK,
        *serve(wrong).flags,
        "--budget-tokens",
        "99000",
        "--budget-nodes",
        "12",
    ]
    with subprocess.Popen(
        command,
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "200"},
    ):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(ours, 4096)
    assert b"\x1b[2K" in shown
    assert b"of 99,000 tokens" in shown


def test_doctor(serve):
    server = serve("OK")
    findings = cli("doctor", "--base-url", server.url).stdout
    assert all(
        part in findings for part in ("first answered", "run confined", "git version", "aider")
    )
    server.server_close()
    assert "FAILED  model" in cli("doctor", *server.flags, code=1).stdout
