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
    lines = [f"ValueError: bad state {value} here" for value in values] * 35
    others = [*["ValueError: no input"] * 2, "KeyError: 'a'"]
    assert grouped(lines + others) == [
        ("ValueError: bad state … here", 245),
        ("ValueError: no input", 2),
        ("KeyError: 'a'", 1),
    ]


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
