"""What models do between attempts: the second look, the tie-break, and the order of spending."""

import json

import pytest
from scripted import Calls, prompt_of
from solve.patch.calc import PYTEST
from solve.patch.stats import (
    ALSO_RIGHT,
    PLAUSIBLE,
    REPORT,
    RIGHT,
    asserting,
    stats,
)
from support import cli, result, tree_of

pytestmark = pytest.mark.slow
EXAMPLE, WIDE = "median([1, 2, 3, 4]) == 2.5", "median([1, 3, 7, 9]) == 5"
NOTHING = Calls([("finish", {"summary": "I see no fault."})])


def writing(fix=None, claim=None, name="new"):
    path = f"tests/test_{name}.py"
    files = ({"stats.py": fix} if fix else {}) | ({path: asserting(claim, name)} if claim else {})
    named = {"test_command": f"{PYTEST} {path}"} if claim else {}
    writes = [("write", {"path": path, "text": text}) for path, text in files.items()]
    return Calls([*writes, ("finish", {"summary": "Write it.", **named})])


def in_turn(serve, *replies):
    pending = list(replies)
    return serve(lambda body: pending.pop(0) if len(pending) > 1 else pending[0])


def solving(server, *more, nodes=5):
    return ["solve", REPORT, "--check", PYTEST, *server.flags, "--budget-nodes", nodes, *more]


@pytest.fixture
def failing():
    stats(**{"tests/test_bug.py": asserting(EXAMPLE)})


def test_a_reviewers_test_goes_to_the_next_attempt_in_the_same_conversation(serve, failing):
    server = in_turn(serve, writing(PLAUSIBLE), writing(claim=WIDE), writing(RIGHT), NOTHING)
    outcome = result(*solving(server))
    evidence = outcome["evidence"]
    assert (outcome["status"], outcome["best"]["id"], evidence["doubts"]) == ("solved", 2, [])
    assert [(test["author"], test["passed_by"]) for test in evidence["tests"]] == [(None, [2])]
    first, review, follow_up, _ = server.requests
    assert (len(review["messages"]), "else 0.5" in prompt_of(review)) == (1, True)
    assert follow_up["messages"][0] == first["messages"][0]
    assert "6.5 == 5" in follow_up["messages"][-1]["content"]
    assert WIDE in outcome["best"]["patch"]
    assert (result("resume")["best"], len(server.requests)) == (outcome["best"], 4)


def test_a_test_that_no_patch_passes_is_a_doubt_that_reaches_the_commit(serve, failing):
    server = in_turn(serve, writing(RIGHT), writing(claim="median([1, 3]) == 1"), NOTHING)
    outcome = result(*solving(server))
    assert (outcome["status"], outcome["best"]["id"], outcome["nodes"]) == ("solved", 1, 2)
    assert "a second look wrote" in outcome["evidence"]["doubts"][0]
    assert "test_new" not in outcome["best"]["patch"]
    assert "found no test" not in cli("show").stdout


@pytest.mark.parametrize("review", [NOTHING, writing(claim=WIDE), writing(PLAUSIBLE, WIDE)])
def test_a_review_without_a_test_that_the_patch_fails_changes_nothing(serve, failing, review):
    server = in_turn(serve, writing(RIGHT), review)
    outcome = result(*solving(server))
    assert (outcome["nodes"], outcome["warnings"], len(server.requests)) == (1, [], 2)
    assert "A second look found no test" in cli("show").stdout


@pytest.mark.parametrize("budget", [["--budget-nodes", 1], ["--budget-calls", 1]])
def test_without_room_there_is_no_second_look(serve, failing, budget):
    server = in_turn(serve, writing(RIGHT))
    outcome = result(*solving(server, *budget))
    assert (outcome["status"], outcome["evidence"]["reviewed"]) == ("solved", [])
    assert len(server.requests) == 1


def test_a_fix_without_a_test_is_continued_and_agrees_only_with_an_independent_one(serve):
    stats()
    attempts = writing(RIGHT), writing(claim=EXAMPLE), writing(ALSO_RIGHT, WIDE, "wide")
    server = in_turn(serve, *attempts, NOTHING)
    outcome = result(*solving(server))
    assert [node.parent.id for node in tree_of(outcome).nodes[1:]] == [0, 1, 0]
    assert "It adds no test" in server.requests[1]["messages"][-1]["content"]
    assert "(n - 1) // 2" not in prompt_of(server.requests[2])
    assert (outcome["status"], outcome["evidence"]["agreeing"]) == ("self_tested", [3])


def test_a_model_breaks_a_tie_and_sees_where_the_patches_differ(serve):
    stats()
    lower = RIGHT.replace("(values[(n - 1) // 2] + values[n // 2]) / 2", "values[(n - 1) // 2]")
    attempts = writing(lower, "median([1, 5]) == 1", "lower"), writing(RIGHT, WIDE, "wide")
    server = in_turn(serve, *attempts, json.dumps({"reason": "The mean.", "patch": 2}))
    outcome = result(*solving(server, nodes=2))
    assert (outcome["best"]["id"], outcome["evidence"]["tiebreak"]) == (2, True)
    assert all(claim in server.prompts[2] for claim in (WIDE, "median([1, 5]) == 1"))


def test_the_cheaper_model_goes_first_and_the_other_only_after_a_failure(serve, failing):
    server = in_turn(serve, writing(RIGHT.replace("/ 2\n", "/ 3\n")), writing(RIGHT), NOTHING)
    models = ["--model", "gpt-5", "--model", "gpt-5-mini", "--base-url", server.url]
    result("solve", REPORT, "--check", PYTEST, *models, "--budget-nodes", 2)
    assert [request["model"] for request in server.requests] == ["gpt-5-mini", "gpt-5"]
