import pytest

from branchwise.report.causes import Causes, cause_in, explained

FRUIT = ["apple", "pear", "plum", "fig", "lime", "date", "kiwi"]
EXITED = "The check exited with status 1."


def grouped(lines):
    causes = Causes()
    for line in lines:
        causes.add(line)
    return [(group.name, group.size) for group in causes.groups()]


@pytest.mark.parametrize(
    "values",
    [range(7), [n / 3 - 1 for n in range(7)], FRUIT, map(repr, FRUIT), [[n, "a"] for n in FRUIT]],
)
def test_failures_that_differ_in_a_value_are_one_group(values):
    lines = [f"ValueError: bad state {value} here" for value in values]
    others = [*["ValueError: no input"] * 2, "KeyError: 'a'"]
    assert grouped(lines + others) == [
        ("ValueError: bad state … here", 7),
        ("ValueError: no input", 2),
        ("KeyError: 'a'", 1),
    ]


@pytest.mark.parametrize("values", [range(7), FRUIT, list(map(repr, FRUIT))])
def test_a_message_that_repeats_keeps_its_row_among_those_that_do_not(values):
    repeated = [f"ValueError: bad state {value} here" for value in values]
    once = [f"ValueError: bad state {number} here" for number in range(100, 200)]
    assert grouped(repeated * 2 + once) == [
        ("ValueError: bad state … here", 100),
        *((line, 2) for line in repeated),
    ]


def test_any_number_of_fixed_messages_keep_their_rows():
    lines = [f"ValueError: {one}{other} is wrong" for one in FRUIT for other in FRUIT]
    assert grouped(lines * 3) == [(line, 3) for line in lines]


def test_five_messages_with_values_keep_five_rows():
    lines = [f"ValueError: {fruit} {number}" for fruit in FRUIT[:5] for number in range(9)]
    assert grouped(lines) == [(f"ValueError: {fruit} …", 9) for fruit in FRUIT[:5]]


def test_values_that_recur_by_chance_stay_one_group():
    lines = [f"ValueError: bad {number % 5000}" for number in range(90_000)]
    assert grouped(lines + ["ValueError: bad -1"] * 10_000) == [
        ("ValueError: bad …", 90_000),
        ("ValueError: bad -1", 10_000),
    ]


def test_a_message_whose_long_number_was_removed_joins_those_with_short_ones():
    lines = ["ValueError: bad 1", "ValueError: bad 2", *["ValueError: bad …"] * 3]
    assert grouped(lines) == [("ValueError: bad …", 5)]


def test_a_removed_failure_is_not_counted():
    causes = Causes()
    first, _, last = (causes.add(line) for line in ("KeyError: 1", "KeyError: 2", "OSError"))
    causes.remove(first)
    causes.remove(last)
    assert [(group.name, group.size) for group in causes.groups()] == [("KeyError: 2", 1)]


def test_values_of_any_length_are_alike():
    values = ["(1,)", "(1, 2)", "(0.…, 3, 4)"]
    assert grouped(f"ValueError: bad {value}" for value in values) == [("ValueError: bad (…)", 3)]
    assert grouped(["KeyError: [1, 2]", "KeyError: ['cut sh…"]) == [("KeyError: …", 2)]


def test_different_causes_stay_apart():
    raised = [f"The program raised {fruit.title()}Error" for fruit in FRUIT]
    assert grouped(raised) == [(line, 1) for line in raised]
    mixed = ["OSError: full"] * 9 + [f"OSError: {fruit} is gone" for fruit in FRUIT]
    assert grouped(mixed) == [("OSError: full", 9), ("OSError: … is gone", 7)]


@pytest.mark.parametrize(
    ("printed", "line"),
    [
        ("ValueError: first\n\nDuring that:\nKeyError: 'x'", "KeyError: 'x'"),
        (">  assert f() == 2\nE       assert 1 == 2", "assert 1 == 2"),
        ("\x1b[31ma.c:3:1: error: no x\x1b[0m\na.c:9:1: error: no y", "a.c:3:1: error: no x"),
        ("error[E0425]: cannot find `x`", "error[E0425]: cannot find `x`"),
    ],
)
def test_the_errors_own_line_is_found_in_a_long_output(printed, line):
    output = "noise\n" * 50 + printed + "\nnoise" * 50
    assert cause_in(EXITED, output) == f"{line}, in the check"
    lines = explained(EXITED, output).split("\n")
    assert (lines[0], lines[-1], len(lines)) == ("…", EXITED, 16)
    assert any(line in each for each in lines)


def test_an_error_that_explains_itself_is_left_alone():
    error = "The metric gave no score: it printed no number."
    assert (cause_in(error, "error: 0.5"), explained(error, "error: 0.5")) == ("", error)
