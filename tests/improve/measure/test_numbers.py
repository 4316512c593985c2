"""A number is read whole and rightly on every route, or the reading fails and says why."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import printing
from support import cli, result, tree_of

from branchwise.engine.errors import InputError
from branchwise.engine.objective import Objective
from branchwise.evaluators.metric.constraints import Constraints, bound_of
from branchwise.evaluators.metric.schema import BaselineSchema, Figures
from branchwise.evaluators.metric.scores import SCORE, NoScore, Reader

READABLE = {
    "1,250": 1250,
    "12,34,567.5": 1234567.5,
    "1_250_000": 1250000,
    "1'250.5": 1250.5,
    "1\u2019250": 1250,
    "1\u00a0250": 1250,
    "1\u2009250": 1250,
    "1\u202f250\u202f000": 1250000,
    "\u22125": -5,
    "-0.95": -0.95,
    "0.95": 0.95,
    "1.2e6": 1.2e6,
    "1e\u22123": 0.001,
    "1m30s": 90,
    "1 min 30 s": 90,
    "1 hour, 2 minutes and 3 seconds": 3723,
    "1ms 200us": 0.0012,
}
UNREADABLE = [
    *("0,95", "1,25", "1.250,5", "1.250.000", "1,2345", "1'25", "0.123\u2009456", "1\u066b5"),
    *("1.2 x 10^6", "1.2×10⁶", "1.2*10**6", "10^6", "10⁶", "1.2D+06", "1.2 e6", "1e999"),
    *("0x1F", "0b101", "1k5", "1m30", "3/4", "3 / 4", "1 1/2", "1½", "10-20"),
    *("1:30", "1:02:03.5", "1 day, 2:03:04"),
]
SPACED = {"1 250": 1250, "12 345 678": 12345678, "1 250.5": 1250.5}
PARTIAL = [r"n: (\d+)", r"n: ([\d.]+)", r"(\d+)", r"([\d,.]+)", r"(\d+)$", r"n:.*?([\d.]+)$"]


def held_to(reader, baseline, later):
    rest = {"error": None, "output": "", "seconds": 0}
    return BaselineSchema.of([reader.read(baseline)]).applied(reader.read(later) | rest)


def routes(printed):
    return [
        (Reader("n"), f"n: {printed}"),
        (Reader("n"), json.dumps({"n": printed})),
        (Reader(regex="n: (.+)"), f"n: {printed}"),
    ]


@pytest.mark.parametrize(("printed", "value"), READABLE.items())
def test_a_number_is_read_whole(printed, value):
    for reader, output in routes(printed):
        assert reader.read(output)["score"] == pytest.approx(value)
    for output in (f"n={printed}\n1", json.dumps({"score": 1, "n": printed})):
        assert Reader().read(output)["metrics"] == {"n": pytest.approx(value)}
    assert bound_of(f"n<={printed}", "score").limit.value == pytest.approx(value)


@pytest.mark.parametrize("printed", UNREADABLE)
def test_a_form_without_one_meaning_is_refused_and_quoted(printed):
    for reader, output in [*routes(printed), (Reader(), printed)]:
        with pytest.raises(NoScore) as refusal:
            reader.read(output)
        assert " ".join(printed.split()) in str(refusal.value)
    for output in (f"n={printed}\n1", json.dumps({"score": 1, "n": printed})):
        read = Reader().read(output)
        assert (read["metrics"], list(read["unread"])) == ({}, ["n"])
    with pytest.raises(InputError):
        bound_of(f"n<={printed}", "score")


@pytest.mark.parametrize(("printed", "value"), SPACED.items())
def test_spaces_join_digits_only_where_the_numbers_end_is_known(printed, value):
    bare, *delimited = routes(printed)
    with pytest.raises(NoScore, match="one number or several"):
        bare[0].read(bare[1])
    assert [reader.read(output)["score"] for reader, output in delimited] == [value, value]


@pytest.mark.parametrize("printed", [*READABLE, *SPACED, *UNREADABLE])
def test_no_pattern_gets_a_score_from_part_of_a_number(printed):
    readers = [(Reader(regex=regex), f"n: {printed}") for regex in PARTIAL]
    scores = set()
    for reader, output in [*readers, (Reader(), printed)]:
        with contextlib.suppress(NoScore):
            scores.add(reader.read(output)["score"])
    assert scores <= {(READABLE | SPACED).get(printed)}


@pytest.mark.parametrize(
    ("regex", "output", "values"),
    [
        (r"^sum +(\d+)", "sum  120  340", [120]),
        (r"^sum (\d+)", "sum 12 34", [12]),
        (r"^sum (\d+)", "sum 120 340 7", [120]),
        (r"^sum ([\d.]+)", "sum 12.5 340", [12.5]),
        (r"^sum (\d+) \d+", "sum 120 340", [120]),
        (r"^sum \d+ (\d+)", "sum 120 340", [340]),
        (r"^\w+ (\d+)", "sum 12 34\nmax 120 340", [12, 120]),
        (r"p99 (\d+)", "p99 250", [250]),
        (r"p50:(\d+)", "p50:45", [45]),
        (r"^sum,(\d+)", "sum,120,340", [120]),
        (r"^([\d.]+)", "0.5,0.7", [0.5]),
        (r"^\d+,(\d+)", "100,250", [250]),
        (r"(\d+)/\d+", "passed 7/10", [7]),
        (r"real\s+0m([\d.]+)s", "real\t0m1.250s", [1.25]),
        (r"0:([\d.]+)elapsed", "0:01.25elapsed", [1.25]),
        (r"loss -([\d.]+)", "loss -0.5", [0.5]),
        (r"run-(\d+)", "run-5", [5]),
        (r"took ([\d.]+)", "It took 12.5.", [12.5]),
        (r"^(\d+)", "120 a\n340 b", [120, 340]),
        (r"^(\d+) (?P<case>\w+)", "120 k\n340 m", [120, 340]),
        (r"sum +(\d+ \w+)", "sum 12 ms 15 ms", [0.012]),
        (r"([\d.]+) ?m?s", "a 950 ms\nb 1.2 s", [950, 1200]),
    ],
)
def test_columns_and_other_neighbours_are_left_alone(regex, output, values):
    assert list(Reader(regex=regex).read(output)["cases"].values()) == pytest.approx(values)


@pytest.mark.parametrize(
    ("regex", "output", "cause"),
    [
        (r"(\d+) ms", "epoch 3 1 250 ms", "'250' is only part of '1 250'"),
        (r"^\w+ (\d+)", "a 980\nb 1 250", "'1' is only part of '1 250'"),
        (r"0\.(\d+)", "0.95", "'95' is only part of '0.95'"),
        (r"\d+m([\d.]+)s", "1m3.5s", "'3.5' is only part of '1m3.5s'"),
        (r"\d+:([\d.]+)", "1:03.5", "only part of '1:03.5'"),
        (r"([\d.]+)", "a 900k\nb 1.2M", "'1.2' is in M, which does not convert"),
        (r"([\d.]+)", "a 900\nb 1.2 million", "'1.2' is in million"),
        (r"took (\S+)", "took 1\ntook nan", "'nan' is not a finite number"),
    ],
)
def test_a_match_that_would_be_misread_names_its_cause(regex, output, cause):
    with pytest.raises(NoScore, match=cause):
        Reader(regex=regex).read(output)


@pytest.mark.parametrize(
    ("regex", "baseline", "later", "unit", "score"),
    [
        (r"accuracy (\d+)", "accuracy 71", "accuracy 72", "", 72),
        (r"accuracy (\d+)", "accuracy 71 loss 3", "accuracy 72 loss 2", "", 72),
        (r"accuracy (\d+)", "accuracy 71%", "accuracy 72 %", "%", 72),
        (r"^a +(\d+)", "a  71   slow", "a  72   fast", "", 72),
        (r"([\d.]+)", "950ms", "1.2s", "ms", 1200),
        (r"([\d.]+) (ms|s)", "950 ms", "1.2 s", "ms", 1200),
        (r"([\d.]+ ?m?s)", "950ms", "1.2s", "s", 1.2),
        (r"(\S+ \S+/op)", "950 ns/op", "1.2 µs/op", "s", 1.2e-6),
        (r"([\d.]+ [MG]B/s)", "900 MB/s", "1.2 GB/s", "MB/s", 1200),
        (r"([\d.]+) [MG]B", "900 MB/s", "1.2 GB/s", "MB/s", 1200),
        (r"took (.+)", "took 3 ticks", "took 1 tick", "ticks", 1),
    ],
)
def test_a_match_has_the_unit_that_is_printed(regex, baseline, later, unit, score):
    reading = held_to(Reader(regex=regex), baseline, later)
    assert (reading["units"][SCORE], reading["score"]) == (unit, pytest.approx(score))


@pytest.mark.parametrize("regex", [r"([\d.]+)", r"(.+)"])
@pytest.mark.parametrize(
    ("baseline", "later"),
    [
        ("900M", "1.2B"),
        ("900   M", "1.2   B"),
        ("900", "1.2 million"),
        ("9 lakh", "1.2 crore"),
        ("900", "1.2 crore"),
        ("950 ops/s", "1.2 kops/s"),
        ("900m", "1.2s"),
    ],
)
def test_another_suffix_fails_inside_or_outside_the_group(regex, baseline, later):
    assert "does not convert" in held_to(Reader(regex=regex), baseline, later)["error"]


@pytest.mark.parametrize(
    ("later", "cause"), [("1.2B", "it is in B, which does not convert"), ("1 250M", "'1 250'")]
)
def test_a_bounded_value_that_cannot_be_used_breaks_its_bound(later, cause):
    constraints = Constraints(Objective(), (bound_of("n<=1000", "score"),))
    reading = held_to(Reader(), "n: 900M\n1", f"n: {later}\n2")
    old = Figures(1, {"n": 900}, {})
    [breach] = constraints.breaches(Figures.medians([reading]), old, reading["units"])
    assert cause in breach.cause


@pytest.mark.parametrize(
    ("printed", "limit", "cause"),
    [("5 MB", "5M", "M does not convert"), ("9s", "1m", "m does not convert"), ("3/4", "1", "3/4")],
)
def test_a_bound_that_cannot_be_compared_is_refused(printed, limit, cause):
    read = Reader().read(f"n: {printed}\n1")
    constraints = Constraints(Objective(), (bound_of(f"n<={limit}", "score"),))
    assert cause in constraints.objection(Figures.medians([read]), read["units"])


@given(
    st.text("0123456789 ,.:/-+_eExms\n\"'n=±⁶½", max_size=30), st.sampled_from([*PARTIAL, "(.*)"])
)
def test_any_jumble_is_a_finite_score_or_none(text, regex):
    for reader in (Reader(regex=regex), Reader("n"), Reader()):
        with contextlib.suppress(NoScore):
            assert abs(reader.read(f"n: {text}")["score"]) < float("inf")


def test_a_larger_count_in_another_notation_is_no_gain():
    outputs = [f"instructions: {count}" for count in ("900M", "1.2B", "1 250M", "850M")]
    outcome = result(*printing(*outputs, flags=["--metric-name", "instructions"]))
    assert [node.score for node in tree_of(outcome)] == [900, None, None, 850]


def test_a_bare_match_is_shown_without_a_unit():
    command = printing("accuracy 71", "", flags=["--metric-regex", r"accuracy (\d+)", "--dry-run"])
    assert "Baseline   71" in cli(*command).stdout.splitlines()
