"""Infills and fixes of imports of one program, through the real command and the real sandbox."""

import shutil
from pathlib import Path

import pytest
from scripted import error, fenced
from solve.infill.fillers import USELESS, kinds, knowing
from support import RIGHT, cli, result, tree_of, write

START = """def add(a, b):
    return a - b  # of two numbers


def negate(a):
    return a


def same(a):
    return a
"""
ASSERTS = "assert add(1, 2) == 3\nassert negate(1) == -1\nassert same(1) == 1\n"
PYTEST = "from solution import *\n" + "".join(
    f"def test_{n}(): {line}\n" for n, line in enumerate(ASSERTS.splitlines())
)
BOTH = knowing(def_add="return a + b", def_negate="return -a")


def solving(server, *more, start=START, tests=ASSERTS):
    write({"start.py": start, "tests.py": tests})
    return ["solve", "Mend it.", "--start", "start.py", "--tests", "tests.py", *server.flags, *more]


@pytest.mark.slow
@pytest.mark.parametrize("tests", [ASSERTS, PYTEST], ids=["asserts", "pytest"])
def test_two_bugs_are_found_in_turn_and_nothing_else_changes(tests, serve):
    server = serve(USELESS).fill_with(BOTH)
    outcome = result(*solving(server, "--workers", 1, tests=tests))
    wanted = START.replace("a - b", "a + b").replace("(a):\n    return a", "(a):\n    return -a", 1)
    assert outcome["best"]["code"] == wanted
    assert [node.score for node in tree_of(outcome)] == [1 / 3, 2 / 3, 1]
    assert not any("def same" in body["input_prefix"] for body in server.fills)
    assert outcome["usage"]["output_tokens"] == sum(wrote for _, wrote in server.served)


def test_cases_are_traced_and_a_filling_that_never_ends_is_passed_over(serve):
    start = "n = int(input())\nif n:\n    print(n - 1)\nelse:\n    print(1)\n"
    write({"start.py": start, "c/a.in": "0", "c/a.out": "1", "c/b.in": "4", "c/b.out": "5"})
    server = serve(USELESS).fill_with(knowing(if_n=["while 1: pass", "print(n + 1)"]))
    flags = "--start", "start.py", "--cases", "c", "--timeout", "5m", "--budget-nodes", 1
    assert "n + 1" in result("solve", "Add one.", *flags, *server.flags)["best"]["code"]
    assert server.fills[0]["input_prefix"].endswith("if n:\n    ")


def test_a_line_that_gained_without_solving_is_asked_for_again(serve):
    def filler(body):
        if not body["input_prefix"].endswith("def half(a):\n    "):
            return [""]
        return [next(fillings)]

    start = "def half(a):\n    return a\n\n\ndef rest(a):\n"
    start += "    a = a + 0 + 0 + 0\n" * 5 + "    return half(a)\n"
    tests = "assert half(4) == 2\nassert rest(8) == 4\nassert half(0) == 0"
    fillings = iter(["return a and a - 2", "return a // 2"])
    server = serve(USELESS).fill_with(filler)
    flags = "--workers", 1, "--budget-nodes", 4
    tree = tree_of(result(*solving(server, *flags, start=start, tests=tests)))
    assert tree[-1].data["refill"]["asked"][0][0] == ["solution.py", "line", 1]
    assert tree[-1].parent.score == 2 / 3


def test_the_smallest_change_that_passes_wins(serve):
    fitted = "return 3 if a == 1 and b == 2 else a - b"
    server = serve(USELESS).fill_with(knowing(def_add=[fitted, fitted, "return a + b", "a"]))
    outcome = result(*solving(server, tests="assert add(1, 2) == 3"))
    assert "return a + b  # of two numbers" in outcome["best"]["code"]


EVEN = "def is_even(n):\n    return n // 3 == 0\n"
EVEN_TESTS = "assert is_even(4)\nassert not is_even(7)"


def lines_in_turn(*answers):
    """Script the fillings of each request for the function's whole line."""
    left = iter(answers)
    return lambda body: next(left, [""]) if body["input_prefix"].endswith(":\n    ") else [""]


def test_a_lucky_fit_does_not_end_the_search_and_loses_the_vote(serve):
    server = serve(USELESS).fill_with(lines_in_turn(["return n == 4"], ["return n % 2 == 0"]))
    outcome = result(*solving(server, "--workers", 1, start=EVEN, tests=EVEN_TESTS))
    assert "n % 2 == 0" in outcome["best"]["code"]
    assert "n == 4" in next(node for node in tree_of(outcome) if node.goal).state
    assert outcome["agreement"]["disagreement"]["input"].startswith("is_even(")


def test_a_lucky_fit_that_stays_alone_is_solved_with_a_doubt(serve):
    server = serve(USELESS).fill_with(lines_in_turn(["return n == 4"]))
    command = solving(server, "--workers", 1, "--budget-nodes", 3, start=EVEN, tests=EVEN_TESTS)
    done = cli(*command)
    assert "n == 4" in done.stdout
    assert "It may fit the tests by chance: it gives one and the same answer" in done.stderr


def test_a_tiny_change_that_the_model_repeats_ends_the_search_at_once(serve):
    server = serve(USELESS).fill_with(BOTH)
    outcome = result(*solving(server, "--workers", 1, tests="assert add(1, 2) == 3"))
    assert (outcome["stop_reason"], len(server.fills)) == ("goal", 1)


def test_the_fillings_of_one_step_keep_to_the_budget_of_attempts(serve):
    server = serve(USELESS).fill_with(knowing(def_add=["return b + a", "return a + b", "return 3"]))
    outcome = result(*solving(server, "--budget-nodes", 2, tests="assert add(1, 2) == 3"))
    assert outcome["nodes"] == 2
    assert "return a + b" in outcome["best"]["code"]


def test_a_resume_among_passing_fillings_ends_in_the_same_tree(serve):
    server = serve(USELESS).fill_with(knowing(def_is=["return n % 4 == 0", "return n % 2 == 0"]))
    flags = "--workers", 1, "--run-dir", "whole"
    whole = result(*solving(server, *flags, start=EVEN, tests=EVEN_TESTS))
    lines = Path("whole/journal.jsonl").read_text().splitlines(keepends=True)
    probed = [n for n, line in enumerate(lines, 1) if '"further inputs"' in line]
    write({"cut/journal.jsonl": "".join(lines[: probed[1]])})
    resumed = result("resume", "cut")
    assert tree_of(resumed).records() == tree_of(whole).records()
    assert (resumed["best"], resumed["agreement"]) == (whole["best"], whole["agreement"])


def test_a_draft_that_nearly_passes_is_refilled(serve):
    write({"tests.py": ASSERTS})
    server = serve(fenced(START.replace("a - b", "a + b"))).fill_with(BOTH)
    flags = "--tests", "tests.py", "--workers", 1, *server.flags
    assert kinds(tree_of(result("solve", "Write them.", *flags)))[-1] == "refill"
    result("solve", "Write them.", *flags, "--strategy", "sample", "--budget-nodes", 3, code=1)


def test_the_default_opens_with_the_very_requests_of_sample(serve):
    def requests(*flags):
        server = serve(lambda body: fenced(f"def add(a, b): return {body['seed']}"))
        flags += "--tests", "tests.py", "--workers", 1, "--budget-nodes", 5, "--seed", 1
        result("solve", "Write them.", *flags, *server.fill_with(BOTH).flags, code=1)
        return server.requests, server.fills

    write({"tests.py": ASSERTS})
    assert requests() == requests("--strategy", "sample")


def test_a_missing_import_costs_no_call(serve):
    server, start = serve(USELESS), "def root(x):\n    return math.sqrt(x)\n"
    outcome = result(*solving(server, "--workers", 1, start=start, tests="assert root(4) == 2"))
    assert (outcome["best"]["code"], server.requests) == (f"import math\n\n\n{start}", [])


def test_a_server_that_refuses_to_fill_is_asked_for_repairs(serve):
    server = serve(RIGHT).fill_with(lambda body: error(501, "Infill is not supported"))
    start, tests = "def double(x):\n    return x\n", "assert double(2) == 4"
    outcome = result(*solving(server, "--workers", 1, start=start, tests=tests))
    assert kinds(tree_of(outcome)) == ["refill", "scripted"]


def test_the_budget_holds_for_all_the_fillings_together(serve):
    server = serve(USELESS).fill_with(lambda body: ["x" * 3000])
    result(*solving(server, "--budget-tokens", 900), code=1)
    assert 400 < sum(map(sum, server.served)) <= 900


@pytest.mark.slow
def test_a_run_cut_off_at_any_call_repeats_none_and_ends_in_the_same_tree(serve):
    server = serve(USELESS).fill_with(knowing(def_add="return a + b"))
    command = solving(server, "--workers", 1, "--budget-nodes", 4, "--run-dir", "whole")
    whole, calls = tree_of(result(*command, code=1)).records(), len(server.served)
    lines = Path("whole/journal.jsonl").read_text().splitlines(keepends=True)
    receipts = [n for n, line in enumerate(lines, 1) if '"request":' in line]
    for paid in range(1, calls, 3):
        shutil.rmtree("cut", ignore_errors=True)
        write({"cut/journal.jsonl": "".join(lines[: receipts[paid - 1]])})
        server.served.clear()
        assert tree_of(result("resume", "cut", code=1)).records() == whole
        assert len(server.served) == calls - paid


def test_ollama_is_asked_for_each_filling(serve):
    def generate(body):
        asked.append(body)
        filling = BOTH({"input_prefix": body["prompt"], "seed": body["options"]["seed"]})[0]
        return {"response": filling, "prompt_eval_count": 30, "eval_count": 4}

    server, asked = serve(USELESS), []
    server.routes |= {
        "/api/ps": {"models": [{"name": "scripted", "context_length": 4096}]},
        "/api/show": {"capabilities": ["insert"]},
        "/api/generate": generate,
    }
    result(*solving(server, tests="assert add(1, 2) == 3"))
    assert len({body["options"]["seed"] for body in asked}) == 4
    assert all(body["suffix"] for body in asked)
