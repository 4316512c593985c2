"""Generated inputs, the signs of a lucky fit, and the vote."""

from random import Random

import pytest

from branchwise.code.infill.step import Change
from branchwise.code.program.agreement import Voter, is_clear, summary, winner
from branchwise.code.program.inputs import varied_calls
from branchwise.code.program.overfitting import Behaviour, doubts, weight

CODE = "def f(n):\n    return n"
ORIGINS = {str(n): "100" for n in range(20)}


def behaving(function, code=CODE):
    return Behaviour(code, {str(n): str(function(n)) for n in [*range(20), 100]})


@pytest.mark.parametrize(
    ("new", "sign"),
    [
        (behaving(lambda n: -n, "def f(n):\n    return g()"), "leaves `n` unused"),
        (behaving(lambda n: 7), "same answer to 20 of 20"),
        (behaving(lambda n: n if n < 100 else 0), "as the failing code did on 20 of 20"),
        (behaving(lambda n: -n if n < 5 else "an exception"), "crashes or hangs on 15 of 20"),
    ],
)
def test_each_sign_of_a_lucky_fit_is_named(new, sign):
    [doubt] = doubts(new, behaving(lambda n: n), ORIGINS)
    assert sign in doubt


def test_a_general_fix_raises_no_doubt_and_neither_do_a_few_inputs():
    assert not doubts(behaving(lambda n: n + 1), behaving(lambda n: n), ORIGINS)
    assert not doubts(behaving(lambda n: 7), behaving(lambda n: n), {"1": "100", "2": "100"})


def test_straying_costs_only_near_a_test_that_the_old_code_passed():
    change, old = Change("", b"", "", distance=1), behaving(lambda n: n)
    near, far = (behaving(lambda n, top=top: n + (n < top)) for top in (5, 15))
    assert weight(change, near, old, ORIGINS) > weight(change, far, old, ORIGINS)
    assert weight(change, behaving(lambda n: n + 1), old, ORIGINS) == 1


def test_fillings_that_agree_outvote_a_weightier_one():
    voters = [Voter(1, {"q": "a"}, 1), Voter(2, {"q": "b"}, 0.5), Voter(3, {"q": "b"}, 0.75)]
    assert (winner(voters).node, summary(voters)["agreeing"]) == (3, 2)
    assert not is_clear(voters)
    assert is_clear([*voters, Voter(4, {"q": "b"}, 2)])


def test_generated_calls_are_new_repeatable_and_try_equal_numbers():
    tests = ["assert below([20, 70], 100)\nassert len([1]) == 1"]
    calls = varied_calls(tests, {"below"}, Random(0))
    assert calls == varied_calls(tests, {"below"}, Random(0))
    assert set(calls.values()) == {"below([20, 70], 100)"} - calls.keys()
    assert any(eval(call, {"below": lambda numbers, top: top in numbers}) for call in calls)


def test_a_set_is_written_alike_in_every_process():
    calls = varied_calls(["f({'c', 'a', 'b', 'd'}, (1,))"], {"f"}, Random(0))
    assert set(calls.values()) == {"f({'a', 'b', 'c', 'd'}, (1,))"}
