"""What is kept of a command's output."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwise.engine.excerpts import of_output, with_errors

NOISE = "".join(f"step {n} done\n" for n in range(5000))
ERRORS = [
    "src/error.c:12:3: error: expected ';'",
    "ValueError: bad input",
    "E       assert 1 == 2",
    "FAILED tests/test_a.py::test_ok - assert False",
    "--- FAIL: TestParse (0.00s)",
    "thread 'main' panicked at src/lib.rs:4:5:",
    "not ok 7 - adds",
    "npm ERR! code ELIFECYCLE",
    "make: *** [all] Stopped",
    "main.c:(.text+0x1): undefined reference to `f'",
    "Segmentation fault",
    "java.lang.IllegalStateException: closed",
    "  ✕ renders İİİ",
    "1 failed, 3 passed",
    "sh: 1: gcc: not found",
    "cat: a.txt: No such file or directory",
]
LESS_PLAIN = [
    "TypeError: Passed value is not a list",
    "ERROR: Passed argument is invalid",
    "PASSWORD authentication failed: FATAL",
    "TypeError: 0 is not a function",
    "error: 0 is not a valid size",
    "./pkg/main.go:12:5: undefined: fooBar",
    "    calc_test.go:14: got 3, want 4",
    "a.py:10:5: F821 undefined name x",
    "Out of memory",
    "Illegal instruction",
    "deadlock detected",
    "Timeout after 30s",
    "CONFLICT (content)",
]


def test_output_that_fits_is_untouched():
    text = "  indented\n\n\nok\n^^^\n" + "x" * 2000 + "  "
    assert with_errors(text, 5000) == text


@pytest.mark.parametrize("error", ERRORS + LESS_PLAIN)
def test_an_error_in_the_middle_stays_with_the_lines_around_it(error):
    shown = with_errors(f"{NOISE}above\n{error}\n\nbelow\n{NOISE}", 5000)
    assert f"\nabove\n{error}\n\nbelow\n" in shown
    assert shown.startswith("step 0 done\n")
    assert shown.endswith("step 4999 done\n")
    left_out = re.findall(r"(?m)^\[\.\.\. ([\d,]+) lines left out \.\.\.\]$", shown)
    assert sum(int(n.replace(",", "")) - 1 for n in left_out) + shown.count("\n") == 10_004


WORDS = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(3000)]


@pytest.mark.parametrize("error", ERRORS + LESS_PLAIN)
def test_an_error_stays_though_no_two_lines_are_alike(error):
    before, after = ("\n".join(part) for part in (WORDS[:1500], WORDS[1500:]))
    assert error in of_output(f"{before}\n{error}\n{after}")


@pytest.mark.parametrize(
    ("noise", "line"),
    [(NOISE, "step 7 went wrong"), ("".join(f"Built {w}\n" for w in WORDS), "Bad system call")],
    ids=["numbers", "words"],
)
def test_a_rare_line_in_repetitive_output_stays(noise, line):
    assert line in with_errors(f"{noise}{line}\n{noise}", 5000)


def test_many_scattered_errors_all_stay():
    errors = [*ERRORS, *(f"error: part {n} is broken" for n in range(25))]
    shown = with_errors(NOISE.join(["", *(f"{error}\n" for error in errors), ""]), 5000)
    assert [error for error in errors if error not in shown] == []
    assert len(shown) <= 5000


@pytest.mark.parametrize(
    "flood",
    [
        "error: request {n} was retried",
        "test_{word} raises an error ... ok",
        "tests/test_a.py::test_{word}[error] PASSED [ 1%]",
        "compiling src/errors/{word}.c with -Werror: 0 errors",
        "a.c:1: warning: unused {word}",
        "FAILED {word}",
    ],
)
def test_a_flood_does_not_hide_the_one_other_error(flood):
    words = ("".join(chr(97 + int(digit)) for digit in str(n)) for n in range(3000))
    lines = "".join(flood.format(n=n, word=word) + "\n" for n, word in enumerate(words))
    text = f"{lines}error: the disk is gone\n{lines}"
    assert "error: the disk is gone" in with_errors(text, 5000)
    assert "error: the disk is gone" in of_output(text)


def test_it_counts_the_errors_that_did_not_fit():
    shown = with_errors("error: again\n" * 1000, 1000)
    assert shown.endswith(f"{1000 - shown.count('again')} more lines with signs of an error.]")


def test_an_error_inside_one_long_line_stays():
    shown = with_errors("x" * 100_000 + " KeyError: name " + "y" * 100_000, 5000)
    assert " KeyError: name " in shown
    assert (shown.count("characters left out"), 4000 < len(shown) <= 5000) == (2, True)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["\n", "a", "x" * 400, "error", "\nE   ", "✖", "İ"]), max_size=300))
def test_an_excerpt_is_bounded_and_made_of_the_output(parts):
    text = "".join(parts)
    shown = with_errors(text, 1000).partition("\n[Left out:")[0]
    assert len(shown) <= 1000
    assert all(part in text for part in re.split(r"\[\.\.\. .*? \.\.\.\]\n?", shown))
