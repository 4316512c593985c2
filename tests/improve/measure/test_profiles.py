"""A profile is put in order of cost, with the source of its top functions. Python needs no flag."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest
from in_process import Pickling, open_project, search
from projects import improving, no_debugging
from support import ROOT, repository, result, write

from branchwise.agents.base import Measured, PromptContext
from branchwise.agents.context.files import ShownFile
from branchwise.engine.tasks import here
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.worker_pool import WorkerPool
from branchwise.evaluators.metric import profiler
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.profiling import tables
from branchwise.evaluators.metric.profiling.call_graph import CallGraph
from branchwise.evaluators.metric.profiling.places import Paths
from branchwise.evaluators.metric.profiling.python import ProfilePython
from branchwise.evaluators.metric.profiling.sources import Sources
from branchwise.evaluators.metric.scores import Reader
from branchwise.models.profile import SMALL_CONTEXT_BUDGET
from branchwise.models.prompts import Prompts

FIXTURES = ROOT / "tests/fixtures/profiles"
# A sleep costs the same under any load, and far more than the rest.
LIBRARY = """import functools
import time


def unused():
    return "never called"


@functools.lru_cache(
    maxsize=0
)
def slow(
    seconds,
):
    # Wait.
    time.sleep(seconds)

    return 1


def work(seconds=0.1):
    return slow(seconds) + slow(seconds)
"""
SLOW = LIBRARY[LIBRARY.index("@") : LIBRARY.index("\n\n\ndef work")]
BENCH = "import library\nprint('t:', library.work(), 'ms')\n"
PSTATS = """Loaded.
   Ordered by: standard name

   ncalls  tottime  percall  cumtime  percall filename:lineno(function)
        1    0.000    0.000    0.000    0.000 library.py:5(unused)
        1    0.001    0.001    0.900    0.900 library.py:21(work)
      4/2    0.200    0.050    0.899    0.450 library.py:9(slow)
        1    0.000    0.000    0.990    0.990 runner.py:1(main)
        0    0.000             0.000          profile:0(profiler)
        2    0.700    0.350    0.700    0.350 {built-in method time.sleep}

Done."""


@pytest.fixture(autouse=True)
def our_python(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def quoted(files, profile, symbols=(), **commands):
    async def work():
        project = await open_project(**commands)
        listed = await project.repository.files(project.base)
        sources = Sources(project.repository, project.policy, project.base, listed)
        return await sources.quoted(profile, symbols)

    repository(files)
    return asyncio.run(work())


def profiled(metric, files, seconds=60, place=here, **env):
    async def work():
        project = await open_project(["**/library.py"], env, metric=metric)
        environment = project.environment(place=place)
        try:
            return await environment.run(ProfilePython(seconds), environment.open(project.base))
        finally:
            environment.close()

    repository(files)
    return asyncio.run(work())


def test_a_table_is_sorted_and_keeps_only_busy_rows_and_the_projects_callers():
    lines = tables.condensed(PSTATS, Paths(["src/library.py"])).text.split("\n")
    assert [line.split()[-1] for line in lines if line] == [
        "Loaded.", "name", "filename:lineno(function)",
        "time.sleep}", "library.py:9(slow)", "library.py:21(work)", "Done.",
    ]  # fmt: skip


def test_other_output_is_left_as_it_is():
    output = "ncalls tottime percall cumtime percall filename\nnone\n" + "  0.000 a\n" * 500
    assert tables.condensed(output, Paths([])) == (output, [])


@pytest.mark.parametrize(
    ("tool", "idle", "functions"),
    [
        ("pprof", "runtime.sweepone", ["a.go, lines 7 to 14", "a.go, lines 16 to 24"]),
        ("perf", "lookup_fast", ["work.c, lines 4 to 11"]),
        (
            "perf-callers",
            "irqentry_exit",
            ["work.c, lines 4 to 11", "work.c, lines 13 to 17"],
        ),
        ("gprof", "100.17  outer", ["work.c, lines 4 to 11"]),
        ("node", "libstdc++", ["work.js, lines 9 to 13"]),
    ],
)
def test_the_real_output_of_other_profilers(tool, idle, functions):
    files = {name: (FIXTURES / name).read_text() for name in ("a.go", "work.c", "work.js")}
    files["namesake.go"] = "package a\n\nfunc Fields() {\n}\n"  # of strings.Fields
    output = (FIXTURES / f"{tool}.txt").read_text()
    text, symbols = tables.condensed(output, Paths(files))
    assert (idle in output, idle in text) == (True, False)
    assert re.findall("Source of (.*):", "\n".join(quoted(files, text, symbols))) == functions


@pytest.mark.parametrize(
    "profile",
    [
        "library.py:9(slow)",
        "/env/lib/site-packages/library.py:9(slow) src/library.py:16",
        "src/library.py:9(slow) ./src/library.py:9(slow) src/library.py:99",
    ],
)
def test_a_function_is_quoted_whole_and_once(profile):
    files = {"a/library.py": "\n" * 8 + "def other():\n    pass\n", "src/library.py": LIBRARY}
    assert quoted(files, profile) == [f"Source of src/library.py, lines 9 to 18:\n{SLOW}"]


def test_any_output_gets_the_function_around_a_line_that_it_cites():
    profile = "12% slow (library.py:16)\n3% /usr/lib/library.py:6\nlibrary.py:1(<module>) x.py:3"
    (source,) = quoted({"library.py": LIBRARY}, profile)
    assert source.startswith("Source of library.py, lines 12 to 18:\ndef slow(")


def test_a_method_in_braces_is_told_from_the_blocks_in_it():
    (source,) = quoted({"work.js": (FIXTURES / "work.js").read_text()}, "file://work.js:4:7")
    assert source.startswith("Source of work.js, lines 2 to 7:\n  isPrime(n) {")


def test_no_source_gives_the_holdout_or_a_secret_away(monkeypatch):
    key = "sk-" + "a1B2" * 10
    monkeypatch.setattr("branchwise.engine.masking._spellings", lambda is_code: [key])
    files = {
        "bench.py": "import library\n",
        "eval_unseen.py": "def secret():\n    return 42\n",
        "library.py": f"def work():\n    return '{key}'  # see eval_unseen.py\n",
    }
    commands = {"metric": "python bench.py", "holdout": "python eval_unseen.py"}
    profile = "eval_unseen.py:1(secret) library.py:1(work)"
    (source,) = quoted(files, profile, ["secret"], edit=["library.py"], **commands)
    assert "def work" in source
    assert "unseen" not in source
    assert key not in source


def test_a_librarys_time_is_charged_to_the_function_that_called_it():
    ours, copy, helper = "/top/a.py:3(f)", "/lib/copy.py:1(deepcopy)", "/lib/copy.py:9(helper)"
    rows = [
        (ours, "", 7, 1.0, 4.0),
        ("/top/a.py:9(g)", "", 1, 1.0, 1.0),
        ("/top/a.py:20(idle)", "", 1, 1e-05, 1e-05),
        (copy, ours, 7, 0.5, 3.0),
        (helper, copy, 9, 2.0, 2.5),
        (copy, helper, 9, 0.5, 2.0),
        ("<built-in method builtins.compile>", "/lib/pytest.py:1(main)", 1, 50.0, 50.0),
        (ours, "", 1, "nan", 1.0),
    ]
    lines = ("\t".join(map(str, row)) for row in rows)
    assert CallGraph(lines, Paths(["a.py"], root="/top")).table().split("\n")[2:] == [
        " 80%   80%           7  a.py:3(f), with 60% in copy.deepcopy",
        " 20%   20%           1  a.py:9(g)",
    ]


@pytest.mark.parametrize(("seconds", "first"), [(0.5, "a.py:3(f)"), (5, "with 83% in imports")])
def test_imports_are_left_out_unless_they_take_most_of_the_time(seconds, first):
    module, loader = "/top/a.py:1(<module>)", "/top/<frozen importlib._bootstrap>:1(_find_and_load)"
    lines = [
        "/top/a.py:3(f)\t\t1\t1\t1",
        f"{module}\t\t1\t0\t6",
        f"{loader}\t{module}\t1\t{seconds}\t5",
    ]
    rows = CallGraph(lines, Paths(["a.py"], root="/top")).table().split("\n")[2:]
    assert (rows[0].endswith(first), len(rows)) == (True, 1 if seconds < 1 else 2)
    (row,) = CallGraph(lines, Paths(["a.py"], root="/top"), False).table().split("\n")[2:]
    assert row.split() == ["100%", "100%", "1", "a.py:3(f)"]


STARTS = {
    "script": ("sh bench.sh", {"bench.sh": "python bench.py"}),
    "path in the command": ("PYTHONPATH=. python b/bench.py", {"b/bench.py": BENCH}),
    "path in a script": (
        "sh bench.sh",
        {"bench.sh": "export PYTHONPATH=.; python b/bench.py", "b/bench.py": BENCH},
    ),
    "exec": ("python -c \"import os; os.execlp('python', 'python', 'bench.py')\"", {}),
    "thread": (
        "python -c 'import library, threading; threading.Thread(target=library.work).start()'",
        {},
    ),
    "pool": (
        "python -c 'import library, multiprocessing as m\n"
        'with m.get_context("fork").Pool(1) as pool: pool.apply(library.work)\'',
        {},
    ),
    "a harness that pauses profilers": (
        "python -c 'import library, sys; sys.getprofile() and sys.setprofile(None)\n"
        "library.work()'",
        {},
    ),
}


@pytest.mark.parametrize("start", STARTS)
def test_python_is_profiled_however_it_starts(start):
    metric, files = STARTS[start]
    table = profiled(metric, {"library.py": LIBRARY, "bench.py": BENCH} | files)
    assert re.search(r" 2  library.py:9\(slow\), with \d+% in time.sleep", table), table


@pytest.mark.parametrize(
    ("sandbox", "place"),
    [("bubblewrap", here), ("landlock", here), ("auto", WorkerPool(Pickling()))],
)
def test_a_slow_metric_is_profiled_only_at_its_start_and_confined(sandbox, place, monkeypatch):
    monkeypatch.setattr("branchwise.evaluators.metric.profiling.python._TIME_TO_SAVE", 1)
    files = {"library.py": LIBRARY, "bench.py": "import library\nlibrary.work(3600)"}
    table = profiled("python bench.py", files, 2, place, sandbox=sandbox)
    assert " 1  library.py:9(slow)" in table
    assert table.endswith("This covers only the metric's first 2 s.")


@pytest.mark.parametrize("metric", ["python bench.py; false", "python -I -c 'print(1)'", "echo 1"])
def test_a_run_that_fails_or_is_out_of_reach_gives_no_profile(metric):
    assert profiled(metric, {"library.py": LIBRARY, "bench.py": BENCH}) == ""


@pytest.mark.parametrize(
    ("env", "is_slow", "is_profiled"),
    [
        ({}, False, True),
        ({}, True, False),
        ({"sandbox": "auto"}, True, True),
        ({"sandbox": "auto", "allow_network": True}, True, False),
    ],
)
def test_a_slow_metric_that_can_reach_outside_is_not_cut_off(
    env, is_slow, is_profiled, monkeypatch
):
    monkeypatch.setattr(profiler, "_SLOWDOWN", 1e9 if is_slow else 0)
    described = []

    class Describing(MetricEvaluator):
        async def evaluate(self, scope, workspace, *more):
            described.append(await self.profiler.describe(workspace.head, with_source=False))
            return await super().evaluate(scope, workspace, *more)

    def evaluator(run, project, environment):
        meter = Meter(run, environment, Reader("t"), MachineLock())
        standards = Standards(Constraints(run.tree.objective))
        return Describing(meter, project, standards, BenchmarkLock())

    repository({"library.py": LIBRARY.replace("0.1", "0.01"), "bench.py": BENCH})
    search(evaluator, {"notes.txt": ""}, project={"metric": "python bench.py", "env": env})
    assert ("library.py:9(slow)" in described[0]) == is_profiled
    assert "Source of" not in described[0]


def prompts_and_profiled_runs(tmp_path, bench, *flags):
    """Make an experiment, and one more on a resume. Return the prompts, and count the profiles."""
    log = f"case $PYTHONPATH in */exchange/*) echo >> {tmp_path}/runs; esac\n"
    repository({"library.py": LIBRARY.replace("0.1", "0.02"), "bench.sh": log + bench})
    (tmp_path / "runs").touch()
    agent = f'(cat "$BRANCHWISE_PROMPT_FILE"; echo @@) >> {tmp_path}/prompts'
    agent += "; sed -i 's/return 1/return 11/' library.py"
    result(*improving(*no_debugging(), *flags, agent=agent, metric="sh bench.sh"))
    result("resume", "--budget-nodes", 2)
    prompts = (tmp_path / "prompts").read_text().split("@@\n")[:-1]
    return prompts, len((tmp_path / "runs").read_text())


def test_each_commit_of_a_timed_metric_is_profiled_once_with_no_flag(tmp_path):
    bench = 'python -c \'import library; print("t:", library.work(), "MB/s")\''
    prompts, runs = prompts_and_profiled_runs(tmp_path, bench, "--metric-name", "t")
    assert runs == len(prompts) == 2
    assert f"Source of library.py, lines 9 to 18:\n```\n{SLOW}\n```" in prompts[0]
    assert "return 11\n" in prompts[1]
    assert "Profile the metric" not in prompts[0]


def test_what_the_benchmark_does_itself_is_not_in_the_profile(tmp_path):
    inputs = "import time, library\ndef inputs(): time.sleep(0.1)\ninputs()\n"
    write({"bench_it.py": f"{inputs}print('t:', library.work(), 'MB/s')\n"})
    flags = "--metric-name", "t", "--protect", "bench_it.py"
    prompts, _ = prompts_and_profiled_runs(tmp_path, "python bench_it.py", *flags)
    assert "library.py:9(slow)" in prompts[0] and "(inputs)" not in prompts[0]


@pytest.mark.parametrize(
    ("goal", "bench", "expected"),
    [
        ("Raise the accuracy.", "python -c 'import library; print(library.work())'", 0),
        ("Be faster.", "grep -o 'return 1*$' library.py | wc -c", 1),
    ],
)
def test_a_metric_is_not_run_again_for_a_profile_that_is_of_no_use(goal, bench, expected, tmp_path):
    prompts, runs = prompts_and_profiled_runs(tmp_path, bench, "--goal", goal)
    assert runs == expected
    assert all("Profile the metric before you edit" in prompt for prompt in prompts)


def test_the_whole_output_of_a_profile_command_is_sorted_before_it_is_cut(tmp_path):
    bench = "python -c 'import library; print(library.work())'"
    script = "import argparse, decimal, json, library; library.work(0.3)"
    command = f"echo '{script}' > p.py; python -m cProfile -s filename p.py"
    prompts, _ = prompts_and_profiled_runs(tmp_path, bench, "--profile", command)
    table = prompts[0].partition("filename:lineno(function)\n")[2].partition("```")[0]
    assert "time.sleep" in table.split("\n")[0]
    assert "0.000    0.000    0.000    0.000" not in table
    assert SLOW in prompts[0]


@pytest.mark.parametrize(
    ("room", "shown", "expected"),
    [
        (60_000, [], ["a.py", "b.py", "c.py"]),
        (14_000, [], ["a.py", "c.py"]),
        (60_000, [ShownFile("a.py", "", True), ShownFile("b.py", "", False)], ["b.py", "c.py"]),
        (SMALL_CONTEXT_BUDGET, [], []),
    ],
)
def test_a_prompt_has_the_source_that_fits_and_is_not_there_yet(room, shown, expected):
    sizes = {"a.py": 1000, "b.py": 3000, "c.py": 1000}
    sources = [f"Source of {path}, lines 1 to 2:\n{'x' * size}" for path, size in sizes.items()]
    measured = Measured(False, {}, "", [], "", "", "", "", "\n\n".join(["The table", *sources]))
    prompt = Prompts(["branchwise.agents"])(
        "briefing", assignment=PromptContext("", "", measured=measured),
        commands={}, room=room, shown=shown,
    )  # fmt: skip
    assert "```\nThe table\n```" in prompt
    assert re.findall(r"Source of (\S+),", prompt) == expected
