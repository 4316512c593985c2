"""Records of earlier releases, as they are read today. `tests/release` resumes whole runs."""

import pytest

from branchwise.engine.journal import upgrade
from branchwise.engine.steps import Choice, Step

PATCH_RUN = {"job": "solve", "identity": {"base": "abc"}}


def receipt(what, result, key="run/confirm-1/a/0"):
    return upgrade.receipt({"what": what, "key": key, "result": result})


@pytest.mark.parametrize(
    ("what", "result", "is_kept"),
    [
        ("comparison", {"error": "The baseline failed when measured again."}, False),
        ("comparison", {"error": "The winner failed when measured again. The metric"}, True),
        ("comparison", {"error": "It killed 3 workers.", "blame": "worker"}, True),
        ("fresh metric", {"error": "The setup exited with status 1."}, False),
        ("metric", {"labels": {"1": "a"}}, False),
        ("metric", {"labels": {"a": "a"}, "suffixes": {}}, True),
        ("final-check", None, True),
    ],
)
def test_only_an_unusable_measurement_is_repeated(what, result, is_kept):
    assert bool(receipt(what, result)) == is_kept


def test_a_verdict_that_followed_an_outage_is_found_under_the_plain_key():
    again = receipt("comparison", {"confirmed": False}, "run/confirm-1/again/again/a/0")
    assert again["key"] == "run/confirm-1/a/0"


def test_a_step_gets_the_id_of_the_first_idea_with_its_text_that_is_still_untried():
    notes = [{"topic": "idea", "id": number, "text": "Cache"} for number in (1, 2, 3)]
    notes.append({"topic": "pruned", "id": 2})
    begun = [Step(1, Choice(0), {"id": 1}, 0)]
    ids = [
        upgrade.begin({"brief": {"key": "1/0", "idea": idea}}, notes, begun)["brief"]["id"]
        for idea in ("Cache", "Other")
    ]
    assert ids == [3, 0]


def test_a_patch_that_timed_out_or_was_refused_is_not_reused():
    nodes = [
        {"data": {"tree": "a", "cause": "stopped"}},
        {"data": {"tree": "b"}, "error": "It changed a test."},
        {"data": {"tree": "a"}, "twin": 1},
        {"data": {"tree": "c", "cause": "failing"}},
    ]
    upgrade.finish({"step": 1, "nodes": nodes}, PATCH_RUN)
    assert [node["data"].get("tree") for node in nodes] == [None, None, None, "c"]
