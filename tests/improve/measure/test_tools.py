"""The output of the five benchmark tools is read with no flag. The fixtures are their own."""

import json
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import improving, printing, project
from support import ROOT, refusal, result, tree_of

from branchwise.config.spec import ImproveTask
from branchwise.evaluators.metric.scores import SCORE, NoScore, Reader

FIXTURES = ROOT / "tests/fixtures/tools"
LONG = "a very long name that needs its own line"
CASES = {
    "pytest-benchmark-us": {"test_sum": 22.423e-6, "test_max": 35.502e-6},
    "pytest-benchmark-groups": {
        "test_split[a b]": 120.75e-9,
        "test_split[c d (2)]": 156.19e-9,
        "test_sum": 1.073e-6,
        "test_sum #2": 276.94e-6,
        "test_sleep": 2.0757e-3,
    },
    "pytest-benchmark-compare": {"test_sleep": 2.0806e-3},
    "pytest-benchmark-json": {
        "test_split[a b]": 112.25e-9,
        "test_split[c  d (2)]": 151.18e-9,
        "test_b.py::TestA test_sum": 1.0891e-6,
        "test_b.py::TestB test_sum": 208.87e-6,
        "test_sleep": 2.0706e-3,
    },
    "hyperfine-us": {"./app": 613.4e-6},
    "hyperfine-colour": {"sleep 0.001": 3.3e-3, "sleep 0.02": 22.4e-3},
    "hyperfine-once": {"one run": 17.6e-3},
    "hyperfine-json": {"sleep 0.001": 2.8154e-3, "sleep 0.02": 24.85e-3},
    "hyperfine-json-alone": {"sleep .01": 14.576e-3},
    "go-us": {"BenchmarkSum": 18357e-9},
    "go-cpus": {"BenchmarkSame": 1.71e-9, "BenchmarkSame-2": 2.11e-9},
    "go-packages": {
        "BenchmarkSum/size-10": 1447e-9,
        "BenchmarkSum/size-1000": 3572628e-9,
        "speed/a BenchmarkSame": 657.9e-9,
        "speed/b BenchmarkSame": 9.22e-9,
    },
    "go-json": {
        "BenchmarkSum/size-10": 2056e-9,
        "BenchmarkSum/size-1000": 2524583e-9,
        "speed/a BenchmarkSame": 380e-9,
        "speed/b BenchmarkSame": 9.42e-9,
    },
    "criterion-ms": {"sum": 12.728e-3},
    "criterion-groups": {
        "sum 20": 305.03e-9,
        LONG: 26.745e-6,
        "sizes/sum/100": 1.387e-6,
        "sizes/sum/200000": 2.7378e-3,
    },
    "criterion-bencher": {"sum 20": 444e-9},
    "google-colour": {
        "BM_sum<int, 2>/8": 1296e-9,
        "BM_sum<int, 2>/80000": 2103681e-9,
        "BM_slow": 2.25e-3,
    },
    "google-repeats": {
        "BM_sum<int, 2>/8": 651e-9,
        "BM_sum<int, 2>/80000": 827582e-9,
        "BM_slow": 1.63e-3,
    },
    "google-json": {
        "BM_sum<int, 2>/8": 531e-9,
        "BM_sum<int, 2>/80000": 454120e-9,
        "BM_slow": 1.4701e-3,
    },
}


def printed(name):
    return (FIXTURES / f"{name}.txt").read_text()


def go(**times):
    return (
        "".join(f"Benchmark{name}-8 \t 100\t {ns} ns/op\n" for name, ns in times.items()) + "ok\n"
    )


@pytest.mark.parametrize("name", CASES)
def test_a_tools_output_is_read_as_cases_on_either_stream(name):
    text = printed(name)
    for streams in [(text, ""), ('Building {"x\n', text.replace("\n", "\r\n"))]:
        read = Reader().read(*streams)
        assert read["cases"] == pytest.approx(CASES[name], rel=1e-4)
        assert read["score"] == pytest.approx(statistics.geometric_mean(read["cases"].values()))
        assert (read["units"], read["unread"]) == ({SCORE: "s"}, {})


def test_cargo_criterions_messages_count_once_beside_its_text():
    typical = {"estimate": 41000, "lower_bound": 1.0, "upper_bound": 9e9, "unit": "ns"}
    messages = [
        {"reason": "benchmark-complete", "id": "sum", "typical": typical},
        {"reason": "group-complete", "group_name": "sum", "benchmarks": ["sum"]},
    ]
    read = Reader().read("\n".join(map(json.dumps, messages)), printed("criterion-us"))
    assert read["cases"] == {"sum": 41e-6}


def test_two_tools_and_the_users_own_values_may_share_the_output():
    read = Reader().read(f"{printed('hyperfine-us')}{printed('go-us')}size: 12 kB\n")
    assert (list(read["cases"]), read["metrics"]) == (["./app", "BenchmarkSum"], {"size": 12})


@pytest.mark.parametrize("last", ["7", '{"score": 7}'])
def test_a_score_on_the_last_line_comes_before_any_tool(last):
    read = Reader(maximize=True).read(printed("go-us") + last)
    assert (read["score"], read["cases"], read["units"][SCORE]) == (7, {}, "")


@pytest.mark.parametrize("seconds", ["0", "-1", "NaN", "Infinity", "1" + "0" * 400])
def test_a_case_needs_a_time_above_zero(seconds):
    with pytest.raises(NoScore, match="the case 'true' took"):
        Reader().read(f'{{"results": [{{"command": "true", "median": {seconds}}}]}}')


@given(st.sampled_from(sorted(CASES)), st.data())
def test_damaged_output_gives_a_time_or_no_score(name, data):
    text = printed(name)
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    try:
        assert Reader().read(f"{text[:start]}{data.draw(st.text())}{text[end:]}\ndone")["score"] > 0
    except NoScore as error:
        assert "gave no time" in str(error) or "no time above 0" in str(error)


def test_a_benchmark_that_a_model_writes_needs_no_direction():
    assert Reader.of(ImproveTask()).read("3")["score"] == 3


def test_a_tools_times_are_minimised_and_no_case_may_go():
    outputs = go(A=400, B=100), go(A=1), go(A=1, B=1, C=1), go(B=100, A=100)
    flags = printing(*outputs)
    flags.remove("--minimize")
    outcome = result(*flags)
    _, fewer, more, faster = tree_of(outcome).nodes
    assert "lacks a case that the baseline has: BenchmarkB" in fewer.error
    assert "a case that the baseline lacks: BenchmarkC" in more.error
    assert (outcome["status"], outcome["best"]["score"]) == ("improved", pytest.approx(1e-7))
    assert faster.cases == {"BenchmarkA": 1e-7, "BenchmarkB": 1e-7}


@pytest.mark.parametrize(
    ("output", "direction", "advice"),
    [
        ("10\n", "--json", "Give either --maximize or --minimize"),
        ("took 10\n", "--json", "Give either --maximize or --minimize"),
        (go(A=1), "--maximize", "lower is better. Drop --maximize"),
    ],
)
def test_a_missing_or_wrong_direction_is_refused_before_any_call(output, direction, advice, serve):
    project(**{"value.txt": output})
    server = serve("Hello.")
    flags = [flag for flag in improving(direction=direction, agent=None) if flag != "--json"]
    assert advice in refusal(*flags, *server.flags)
    assert not server.requests
