"""Cases are paired by name, in whatever order a tool prints them."""

from pathlib import Path

import pytest
from projects import improving, printing, project
from release.test_stored_runs import restore, rewrite
from support import ROOT, cli, result, tree_of

from branchwise.evaluators.metric.cases import BY_ORDER, rely_on_order
from branchwise.evaluators.metric.schema import BaselineSchema
from branchwise.evaluators.metric.scores import Reader

TOOLS = ROOT / "tests/fixtures/tools"
PYTEST, GO = r"^test_\S+ +([\d,.]+)", r"([\d.]+ ns)/op"
HYPERFINE, CRITERION = r"Time .*?: +([\d.]+ \S+)", r"time: +\[\S+ \S+ ([\d.]+ \S?s)"
TOOK = r"took (\d+)"
GO_ROW = "{name}-{noise}   \t {noise}\t {value} ns/op\t {noise} B/op"
HYPERFINE_ROW = "Benchmark {rank}: {name}\n  Time (mean ± σ):  {value} ms\n  Range: {noise} ms"
ESTIMATES = "[{noise} µs {value} ms {noise} ms]"


@pytest.mark.parametrize(
    ("regex", "row", "names"),
    [
        (GO, GO_ROW, ["BenchmarkA", "BenchmarkB"]),
        (GO, GO_ROW, ["BenchmarkA/n=10", "BenchmarkA/n=20"]),
        (GO, "{name}\ncpu: EPYC\nBenchmarkA-2\t{noise}\t{value} ns/op", ["pkg a", "pkg b"]),
        (PYTEST, "{name}  {value} (1.{noise})", ["test_a[x=0.1]", "test_a[x=0.2]"]),
        (HYPERFINE, HYPERFINE_ROW, ["./a", "./b"]),
        (HYPERFINE, HYPERFINE_ROW, ["sleep 0.1", "sleep 0.2"]),
        (CRITERION, "{name}   time:   " + ESTIMATES, ["fib/10", "fib/20"]),
        (CRITERION, "{name}:   " + ESTIMATES, ["fib 10 time", "fib 20 time"]),
        (CRITERION, "Analyzing\n{name}\n      time:   " + ESTIMATES, ["long/a", "long/b"]),
        (TOOK, "{rank}. {name} {value}", ["parse took", "render took"]),
        (TOOK, "{rank}. {name} {value}", ["size 100 took", "size 200 took"]),
        (TOOK, "[12:00:{noise}] {name} {value}", ["n 100 took", "n 200 took"]),
        (TOOK, "{name}\ntook {value}", ["size 100", "size 200"]),
        (r"^(\d+)ms", "{value}ms  {name}", ["parse", "render"]),
        (r"^(\d+)", "{value} {name}", ["a", "b"]),
        (r"\| (\d+) ms", "| {name} | {value} ms | {noise} |", ["100", "200"]),
    ],
)
def test_rows_keep_their_names_when_their_order_and_other_figures_change(regex, row, names):
    def read(*rows):
        lines = (
            row.format(name=name, value=value, rank=rank, noise=value + 11)
            for rank, (name, value) in enumerate(rows, 1)
        )
        return Reader(regex=regex).read("\n".join(lines))["cases"]

    first, second = names
    old, new = read((first, 10), (second, 30)), read((second, 3), (first, 40))
    assert {name: new[name] / old[name] for name in old} == pytest.approx({first: 4, second: 0.1})
    assert not rely_on_order(old, regex)


def test_several_matches_on_a_line_have_their_own_names():
    reader = Reader(regex=r"=(\d+)")
    assert reader.read("a=1ms, b=2ms")["cases"] == reader.read("b=2ms, a=1ms")["cases"]


def test_only_the_table_of_pytest_benchmark_holds_cases():
    output = (TOOLS / "pytest-benchmark-before.txt").read_text() + "\ntest_speed.py: 12 warnings"
    assert list(Reader(regex=PYTEST).read(output)["cases"]) == ["test_parse", "test_render"]


@pytest.mark.parametrize(
    ("regex", "output"),
    [
        (TOOK, "took 1\ntook 4"),
        (TOOK, "took 1 took 4"),
        (TOOK, "loss 0.5\ntook 1\nloss 0.4\ntook 4"),
        (r"(\d+)", "times: 10 20 30"),
        (TOOK, "1. took 1\n2. took 4"),
        (TOOK, "a took 1\na took 2\nb took 4"),
        (r"(?P<case>\w+) took (\d+)", "a took 1\na took 2"),
        (GO, "BenchmarkA-2\t18\t5 ns/op\nBenchmarkA-2\t19\t4 ns/op"),
    ],
)
def test_cases_without_names_of_their_own_are_known_to_rely_on_order(regex, output):
    assert rely_on_order(Reader(regex=regex).read(output)["cases"], regex)


def test_text_that_varies_in_the_baseline_names_no_case():
    outputs = (f"job {n}1 took 1\njob {n}2 took 4" for n in (7, 8, 9))
    *baseline, later = (Reader(regex=TOOK).read(each) | {"error": None} for each in outputs)
    assert BaselineSchema.of(baseline).applied(later)["cases"] == {"1": 1, "2": 4}


def test_a_case_that_got_slower_and_moved_down_the_table_is_a_regression():
    outputs = [(TOOLS / f"pytest-benchmark-{n}.txt").read_text() for n in ("before", "reordered")]
    flags = ["--metric-regex", PYTEST, "--max-regression", "5%"]
    assert (
        "The case test_parse goes from 0.01" in cli(*printing(*outputs, flags=flags), code=1).stdout
    )


def test_pairing_by_order_gets_a_warning_and_works_on_a_holdout():
    project(
        **{"measure.sh": 'for n in 1 2; do echo "job $(date +%N)$n took $(cat value.txt)"; done'}
    )
    flags = ["--metric-regex", TOOK, "--holdout", "sh measure.sh", "--edit", "value.txt"]
    outcome = result(*improving(*flags))
    assert outcome["warnings"] == [BY_ORDER]
    assert list(outcome["verification"]["holdout"]["cases"]) == ["1", "2"]


def test_a_name_may_hold_the_worktrees_path():
    project(**{"measure.sh": 'for n in a b; do echo "$PWD/$n took $(cat value.txt)"; done'})
    outcome = result(*improving("--metric-regex", TOOK))
    assert outcome["best"]["cases"] == {"./a took": 11, "./b took": 11}


@pytest.mark.parametrize("run", ["bare", "milliseconds"])
def test_a_stored_run_with_numbered_cases_resumes_with_the_right_pairs(run):
    """The release made each run: its first experiment went from a 10, b 30 to a 10, b 25.

    The next prints b 2, a 25, and the last b 5, a 9, which with units is 0.005 s and 0.009 s.
    """
    restore(TOOLS / f"stored-{run}", Path.cwd())
    outcome = result("resume", "../run", "--budget-nodes", 3)
    assert [(node.cases, node.feasible) for node in tree_of(outcome).nodes[2:4]] == [
        ({"1": 25, "2": 2}, False),
        ({"1": 9, "2": 5}, True),
    ]
    assert outcome["verification"]["metric"]["cases"] == {
        "a": {"baseline": 10, "best": 9, "worse": False},
        "b": {"baseline": 30, "best": 5, "worse": False},
    }
    best = tree_of(outcome)[outcome["best"]["id"]]
    assert best.data.get("replaces", best.id) == 3
    (warning,) = outcome["warnings"]  # and none says that the cases were paired by their order
    assert warning.startswith("The result changes out.txt, which measure.sh names.")


@pytest.mark.parametrize("last", ["metric", "fresh metric"])
def test_a_stored_run_that_was_cut_off_among_its_readings_resumes(last):
    def cut_off(journal):
        lines = journal.splitlines()
        places = [place for place, line in enumerate(lines) if f'"what":"{last}"' in line]
        return "\n".join(lines[: places[1] + 1])

    restore(TOOLS / "stored-milliseconds", Path.cwd())
    rewrite(Path("../run/journal.jsonl"), cut_off)
    cases = result("resume", "../run")["verification"]["metric"]["cases"]
    assert {name: each["best"] for name, each in cases.items()} == {"a": 10, "b": 25}
