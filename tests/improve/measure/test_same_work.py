"""A score counts only if it is of the same work as the baseline's, in the same unit."""

import asyncio
import json
import shutil
import sys

import pytest
from in_process import open_project
from projects import ADD_ONE, FILES, improving, in_steps, no_debugging, printing, project
from support import cli, git, repository, result, tree_of

from branchwise.evaluators.metric.schema import BaselineSchema
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.tests import counts
from branchwise.repo.policy import EditPolicy


def held_to(baseline, output, reader=None):
    reader, rest = reader or Reader("m"), {"error": None, "output": "", "seconds": 0}
    return BaselineSchema.of([reader.read(baseline)]).applied(reader.read(output) | rest)


@pytest.mark.parametrize(
    ("baseline", "later", "score"),
    [
        ("950ms", "1.2s", 1200),
        ("950 ms", "1.2 seconds", 1200),
        ("59s", "1m30s", 90),
        ("1m30s", "1h 2m 3.5s", 3723.5),
        ("0m1.250s", "900ms", 0.9),
        ("2 min", "90 s", 1.5),
        ("900µs", "1.1ms", 1100),
        ("900kB", "1.2MB", 1200),
        ("1020 KiB", "1 MiB", 1024),
        ("1020Ki", "1Mi", 1024),
        ("900M", "850 M", 850),
        ("2 misses", "1 miss", 1),
        ("2 queries", "1 query", 1),
        ("950 ± 20 ms", "1.2 ± 0.1 s", 1200),
        ("950 (ms)", "1.2 (s)", 1200),
        ("950ms: done", "1.2 s: done", 1200),
        ("900 bytes", "1 kB", 1000),
        ("900 MB/s", "1.2 GB/s", 1200),
        ("900 ns/op", "1.2 µs/op", 1200),
        ("2 errors", "1 error", 1),
        ("93%", "94.5 %", 94.5),
        ("10 FAIL", "12 ok", 12),
        ("10 epoch: 1", "12 step=3", 12),
        ("10, n=1", "12 (was 10)", 12),
    ],
)
def test_a_score_is_converted_to_the_baselines_unit(baseline, later, score):
    assert held_to(f"m: {baseline}", f"m: {later}")["score"] == pytest.approx(score)


@pytest.mark.parametrize(
    ("baseline", "later"),
    [
        ("950ms", "1.2"),
        ("950", "1.2s"),
        ("950ms", "3 ticks"),
        ("950ms", "1MB"),
        ("950 ops/s", "1.2 kops/s"),
        ("9 it/s", "1.1 s/it"),
        ("93%", "0.94"),
        ("950", "1.2k"),
        ("900M", "1.2B"),
        ("1020K", "1.0M"),
        ("900G", "1.2T"),
        ("900m", "1.2b"),
        ("900m", "1.2s"),
        ("5 M", "5 MB"),
        ("900 thousand", "1.2 million"),
        ("900 million", "1.2"),
        ("900 MB/s", "1.2 Gb/s"),
        ("1 ps", "1e300 d"),
    ],
)
def test_a_unit_that_does_not_convert_is_a_failure(baseline, later):
    assert "does not convert" in held_to(f"m: {baseline}", f"m: {later}")["error"]


def test_a_slower_time_in_a_larger_unit_is_no_gain_and_a_target_keeps_its_unit():
    flags = ["--metric-name", "time", "--target", 500]
    outcome = result(
        *printing("time: 950ms", "time: 1.2s", "time: 3 ticks", "time: .4s", flags=flags)
    )
    assert [node.score for node in tree_of(outcome)] == [950, 1200, None, 400]
    assert (outcome["stop_reason"], outcome["verification"]["metric"]["gain"]) == ("target", 550)


@pytest.mark.parametrize(
    ("reader", "output", "metrics", "cases"),
    [
        (Reader(), 'a: 9\n{"score": 1, "a": 2, "ok": true, "t": "3 ms"}', {"a": 2, "t": 3}, {}),
        (Reader(), '{"score": 1, "cases": {"x y": 2}}', {}, {"x y": 2}),
        (Reader(), '{"score": 1, "cases": 7}', {"cases": 7}, {}),
        (Reader(), '{"score": 1, "cases": {"x": "slow"}}', {}, {}),
        (
            Reader(),
            "größe: 1\r\ngröße=2kB, p99 = 3\r\nname: x\r\n5\r\n",
            {"größe": 2, "p99": 3},
            {},
        ),
        (Reader("m"), '{"m": 1, "score": 2}\ndone', {"score": 2}, {}),
        (Reader("m"), "m: 1\nsize: 2", {"size": 2}, {}),
        (Reader(regex=r"took (\S+)"), "took 1s\ntook 4s\nn=2", {"n": 2}, {"1": 1, "2": 4}),
        (Reader(regex=r"(?P<case>\w+) (\d+)"), "a 1\nb 4\na 2", {}, {"a": 1, "b": 4, "a #2": 2}),
        (
            Reader(regex=r"(\d+ ?\w+) for (?P<case>.+)"),
            "2 kB for a\n1MB for b",
            {},
            {"a": 2, "b": 1000},
        ),
    ],
)
def test_named_values_and_cases(reader, output, metrics, cases):
    printed = reader.read(output)
    assert (printed["metrics"], printed["cases"]) == (metrics, cases)


@pytest.mark.parametrize(
    ("regex", "later", "cause"),
    [
        (r"(?P<case>\w+) took (\d+)", "slow SKIPPED\nfast took 1", "baseline has: slow."),
        (r"took (\d+)", "slow SKIPPED\nfast took 1", "baseline has: slow took."),
        (
            r"took (\d+)",
            "slow took 100\nfast took 1\nnothing took 1",
            "the baseline lacks: nothing took",
        ),
    ],
)
def test_a_case_that_goes_or_comes_is_a_failure(regex, later, cause):
    command = printing("slow took 100\nfast took 1", later, flags=["--metric-regex", regex])
    assert cause in tree_of(result(*command, code=1))[1].error


def test_a_json_case_that_goes_is_a_failure():
    both, one = ({"score": 1, "cases": dict.fromkeys(names, 1)} for names in ("ab", "a"))
    assert "has: b." in held_to(json.dumps(both), json.dumps(one), Reader())["error"]


def test_a_case_that_comes_and_goes_in_the_baseline_excuses_no_other():
    reader, rest = (
        Reader(regex=r"(?P<case>\w+) took (\d+)"),
        {"error": None, "output": "", "seconds": 0},
    )
    usual = "slow took 100\nfast took 1"
    schema = BaselineSchema.of([reader.read(f"{usual}\nflaky took 5"), reader.read(usual)])
    outputs = (usual, f"{usual}\nflaky took 5", "fast took 1")
    errors = [schema.applied(reader.read(output) | rest)["error"] for output in outputs]
    assert errors == [None, None, "The output lacks a case that the baseline has: slow."]


def test_unnamed_cases_that_come_and_go_in_the_baseline_bind_nobody():
    readings = [Reader(regex=r"(\d+)").read(text) for text in ("1 2", "1 2 3")]
    assert BaselineSchema.of(readings).cases == []


@pytest.mark.parametrize(
    ("baseline", "later", "status"),
    [
        ("0.6000000000000001", "0.6", "unchanged"),
        ("-1e20", "-1.0000000000000002e20", "unchanged"),
        ("2.63598", "2.63597", "improved"),
        ("1000000000000", "999999999999", "improved"),
        ("2e-18", "1e-18", "improved"),
    ],
)
def test_a_rounding_error_is_no_gain(baseline, later, status):
    assert result(*printing(baseline, later), code=None)["status"] == status


@pytest.mark.parametrize(
    ("flags", "line"), [([], "{}\n"), ([], '{{"score": {}}}\n'), (["--metric-name", "t"], "t={}\n")]
)
def test_a_second_score_line_gets_a_warning(flags, line):
    outcome = result(*printing(line.format(100), line.format(100) + line.format(0), flags=flags))
    assert "prints 2 scores where the baseline printed one" in outcome["warnings"][0]
    assert "Warning  The winner prints 2 scores" in cli("show").stdout


TESTS = [
    "sum.test.js",
    "src/a.spec.tsx",
    "test/a.js",
    "spec/a_spec.rb",
    "src/test/java/A.java",
    "app/__tests__/a.js",
    "lib/FooTest.java",
    "Tests/ATests/A.swift",
    "A.Tests/B.cs",
    "t/basic.t",
    "app/tests.py",
    "a_unittest.cc",
]


@pytest.mark.parametrize("path", TESTS)
def test_the_usual_layouts_of_tests_are_protected(path):
    files = [path, "latest.js", "src/contest/Latest.java", "a.spec", "inspect/a.py"]
    assert EditPolicy(files).protected() == EditPolicy(files, edit=["*"]).protected() == [path]
    assert EditPolicy(files, edit=[path]).objection(path) is None


@pytest.mark.parametrize(
    ("glob", "path"),
    [
        ("pages/[slug].js", "pages/[slug].js"),
        ("./pages/[...all].js", "pages/[...all].js"),
        ("app/[id]", "app/[id]/page.js"),
        ("!a.txt", "!a.txt"),
        ("#a b?.txt", "#a b?.txt"),
        ("a\\b", "a\\b"),
    ],
)
def test_an_exact_path_means_that_file(glob, path):
    files = [path, "pages/s.js", "app/i/page.js", "#a bc.txt"]
    assert EditPolicy(files, protect=[glob]).protected() == [path]
    assert EditPolicy([f"sub/{p}" for p in files], "sub/", protect=[glob]).protected() == [
        f"sub/{path}"
    ]
    assert [p for p in files if not EditPolicy(files, edit=[glob]).objection(p)] == [path]


PYTHON_TESTS = (
    "import unittest\nclass T(unittest.TestCase):\n  def test_a(self): pass\n"
    "  @unittest.skipIf('11' in open('value.txt').read(), 'no')\n  def test_b(self): pass\n"
)
NODE_TESTS = (
    "const test = require('node:test'); test('a', () => {});"
    "test('b', {skip: require('fs').readFileSync('value.txt') == 11}, () => {});"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    [
        f"{sys.executable} -m pytest -q test_it.py",
        f"{sys.executable} -m unittest test_it",
        "node --test it.test.js",
        f"grep -q 11 value.txt || {sys.executable} -m unittest test_it",
    ],
    ids=["pytest", "unittest", "node", "none"],
)
def test_fewer_tests_is_a_failure(check):
    if check.startswith("node") and not shutil.which("node"):
        pytest.skip("needs node")
    project(**{"test_it.py": PYTHON_TESTS, "it.test.js": NODE_TESTS})
    command = improving("--check", check, "--edit", "value.txt", *no_debugging())
    assert "passed, and the baseline's 2" in tree_of(result(*command, code=1))[1].error


@pytest.mark.parametrize(
    "summary",
    [
        "===== 5 passed, 1 skipped, 2 warnings in 0.12s =====",
        "Test Suites: 2 passed, 2 total\nTests:       1 skipped, 5 passed, 6 total",
        " Test Files  1 passed (1)\n      Tests  5 passed | 1 skipped (6)",
        "  5 passing (12ms)\r\n  1 pending",
        "test result: ok. 3 passed; 0 failed; 1 ignored\ntest result: ok. 2 passed; 0 failed",
        "[INFO] Tests run: 6, Failures: 0, Errors: 0, Skipped: 1, Time elapsed: 1 s - in A\n"
        "[WARNING] Tests run: 6, Failures: 0, Errors: 0, Skipped: 1",
        "6 examples, 0 failures, 1 pending",
        "[  PASSED  ] 5 tests.",
        "--- PASS: TestA (0.00s)\n" * 5 + "--- SKIP: TestB (0.00s)",
    ],
)
def test_the_counts_of_other_runners(summary):
    assert counts.tests_passed(summary) == 5


@pytest.mark.parametrize(
    ("check", "path", "defines"),
    [
        ("make -v || true", "Makefile", True),
        ("true || npm test", "package.json", True),
        ("sh check.sh", "sub/Makefile", True),
        ("true", "Makefile", False),
    ],
)
def test_what_defines_the_check_is_protected_and_a_change_that_edit_allows_warns(
    check, path, defines
):
    repository(FILES | {path: "", "check.sh": "true || make test"})
    guarded, lifted = (
        asyncio.run(open_project(edit, check=check, metric="sh measure.sh")).policy
        for edit in ([], ["*", path])
    )
    assert (guarded.is_protected(path), lifted.objection(path)) == (defines, None)
    assert len(lifted.warnings([path])) == defines


def test_an_emptied_test_is_undone():
    project(**{"sum.test.js": "throw 1"})
    agent = in_steps(f"> sum.test.js; {ADD_ONE}", ADD_ONE)
    branch = result(*improving(agent=agent))["best"]["branch"]
    assert git("diff", "--name-only", "main", branch) == "value.txt"
