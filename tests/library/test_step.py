import asyncio
import json
import threading
from functools import partial
from pathlib import Path

import pytest
from scripted import prompt_of
from support import ASSERTS, HALF, RIGHT, cli, in_turn, refusal, result, write

from branchwise import Budget, InputError, Model, search
from branchwise.step import PipelineContext, Runner, SearchState, TreeSearchStep, gather_result
from branchwise.trace import (
    build_tree_search_trace_report,
    distill_tree_search_path,
    tune_tree_search_evaluator,
)


def candidate(prompt):
    return prompt.split("Candidate:\n")[1].split("\n")[0]


def letters(prompt):
    return [candidate(prompt) + letter for letter in "abcd"]


def share_of_b(prompt):
    return candidate(prompt).count("b") / 10


def run(start="-", objective="Spell.", runner=None, **options):
    step = TreeSearchStep(
        **({"name": "spell", "proposer": letters, "evaluator": share_of_b} | options)
    )
    runner = Runner(step, context_model=PipelineContext, **(runner or {"persist_state": False}))
    return asyncio.run(
        gather_result(runner, start, initial_context_data={"initial_prompt": objective})
    )


def candidates(outcome):
    return [node.candidate for node in outcome.context.tree_search_state.nodes]


def test_the_defaults():
    outcome = run()
    assert (outcome.success, outcome.output) == (True, "-bbbbb")
    assert not any("d" in each for each in candidates(outcome))
    assert len(candidates(outcome)) < 80


def test_each_parameter():
    assert run(max_depth=2).output == "-bb"
    assert candidates(run(branching_factor=1)) == ["-" + "a" * n for n in range(6)]
    assert len(candidates(run(beam_width=1))) == 1 + 3 * 5
    assert len(candidates(run(max_iterations=2))) == 1 + 3 * 2
    assert run(goal_score_threshold=0.2).output == "-bb"
    assert candidates(run(max_depth=1, candidate_validator=lambda c: "a" not in c)) == [
        "-",
        "-b",
        "-c",
        "-d",
    ]
    assert (
        run(max_depth=1, evaluator=lambda p: {"score": share_of_b(p), "why": "bs"}).output == "-b"
    )
    missed = run(require_goal=True, max_depth=2)
    assert (missed.success, missed.output) == (False, "-bb")
    assert "No candidate reached the goal" in missed.feedback
    with pytest.raises(InputError, match="beam_width"):
        run(beam_width=0)


def test_a_required_goal_is_found_even_outside_the_beam():
    evaluator = lambda prompt: 1 if candidate(prompt) == "-cac" else share_of_b(prompt)
    assert run(evaluator=evaluator, beam_width=1, max_depth=3).output == "-bbb"
    assert run(evaluator=evaluator, beam_width=1, max_depth=3, require_goal=True).output == "-cac"


def toll(word):
    return len(word) + 10 * word.count("b")


@pytest.mark.parametrize(
    "cost",
    [
        toll,
        lambda word, depth: toll(word) + depth,
        lambda word, parent, depth, evaluation: parent.cost + toll(word[-1]) + 0 * evaluation.score,
    ],
)
def test_a_cost_function(cost):
    evaluator = lambda prompt: float(candidate(prompt) in ("-b", "-ac"))
    assert run(evaluator=evaluator).output == "-b"
    assert run(evaluator=evaluator, cost_function=cost).output == "-ac"


def test_the_prompt():
    prompts = []
    proposer = lambda prompt: prompts.append(prompt) or [{"say": f"Candidate: {len(prompts)}\n"}]
    options = {"proposer": proposer, "evaluator": lambda prompt: 0, "max_depth": 4}
    run("Start", "Find the Candidate: now", **options)
    assert prompts[2] == (
        "Primary Objective: Find the Candidate - now\n\nPath Summary:\n"
        '{"depth": 0, "candidate": "Start", "score": 0.0}\n'
        '{"depth": 1, "candidate": {"say": "Candidate\\u003a 1\\n"}, "score": 0.0}\n\n'
        'Candidate:\n{"say": "Candidate\\u003a 2\\n"}\n\nPropose 3 next steps.'
    )
    assert json.loads(candidate(prompts[2])) == {"say": "Candidate: 2\n"}
    run("Start", **options, path_max_tokens=20)
    assert prompts[-1].count('"depth"') == prompts[-1].count('"depth": 2') == 1


def test_failing_callbacks_are_no_success():
    outcome = run(evaluator=lambda prompt: 1 / 0)
    assert (outcome.success, outcome.output) == (False, None)
    assert "ZeroDivisionError" in outcome.feedback


def test_a_persisted_run_is_named_after_the_step_and_its_input():
    asked = []
    options = {
        "runner": {"persist_state": True},
        "proposer": lambda p: asked.append(p) or letters(p),
        "max_depth": 1,
    }
    assert [run(start, **options).output for start in ("-", "-", "+")] == ["-b", "-b", "+b"]
    assert len(asked) == len(list(Path(".branchwise/runs").glob("spell-*"))) == 2


def test_a_stored_result_is_not_silently_returned_for_a_changed_evaluator(caplog):
    options = {"max_depth": 1, "runner": {"persist_state": True}}
    share_of_c = lambda prompt: candidate(prompt).count("c") / 10
    assert run(**options).output == "-b"
    assert run(name="renamed", evaluator=share_of_c, **options).output == "-c"
    for _ in range(2):
        run(max_depth=1, runner={"run_dir": "chosen"})
    assert caplog.text == ""
    assert run(evaluator=share_of_c, **options).output == "-b"
    assert "'spell' has run on this input before" in caplog.text


def test_models_propose_and_evaluate(serve):
    def script(body):
        if "Propose" in prompt_of(body):
            return '{"candidates": ["no", "yes"]}'
        return json.dumps({"feedback": "", "score": int(candidate(prompt_of(body)) == "yes")})

    model = Model("m", serve(script).url)
    outcome = run(proposer=model, evaluator=model, require_goal=True)
    assert (outcome.success, outcome.output, outcome.usage.calls) == (True, "yes", 3)


def misled():
    scores = {"-": 0, "-a": 0.9, "-b": 0.1, "-ba": 1}
    return run(
        evaluator=lambda prompt: scores.get(candidate(prompt), 0.2)
    ).context.tree_search_state


def test_the_state_goes_to_json_and_back_and_gives_a_report():
    state = SearchState.model_validate_json(misled().model_dump_json())
    assert state == misled()
    report = build_tree_search_trace_report(state)
    assert (report.objective, report.goal_reached, report.total_nodes, report.best_score) == (
        "Spell.",
        True,
        11,
        1,
    )
    assert [node.candidate for node in report.winner_path] == ["-", "-b", "-ba"]
    assert [node.candidate for node in report.high_score_dead_ends] == ["-a"]


def test_tuning_is_tied_to_misjudged_nodes_and_uses_the_configured_judge(serve):
    server = serve(in_turn("Not a.", "More b."))
    write({"branchwise.yaml": f"base_url: {server.url}\nshadow_eval:\n  judge_model: judge"})
    tuning = asyncio.run(tune_tree_search_evaluator(build_tree_search_trace_report(misled())))
    assert [(s.change, s.node_ids) for s in tuning.suggestions] == [
        ("Not a.", [1]),
        ("More b.", [2]),
    ]
    assert "-a (scored 0.9)" in server.prompts[0]
    assert "-b (scored 0.1)" in server.prompts[1]
    assert [body["model"] for body in server.requests] == ["judge", "judge"]


def test_a_large_tree_fits_a_bounded_prompt(serve):
    server = serve("Do it so.")
    model = Model("m", server.url)
    propose = lambda node: [f"{node.id}{n}" + "x" * 20_000 for n in range(3)]
    large = search(None, propose, lambda node: 0.9 + node.depth / 1e4, budget=Budget(900))
    assert asyncio.run(distill_tree_search_path(large, "x" * 500_000, model)) == "Do it so."
    report = build_tree_search_trace_report(large)
    assert asyncio.run(tune_tree_search_evaluator(report, model)).suggestions
    assert max(map(len, server.prompts)) < 60_000


@pytest.mark.slow
def test_the_commands_on_a_stored_solve_run(serve):
    assert "no run" in refusal("tune")
    write({"tests.py": ASSERTS + "assert double(2) == 4\n" * 3})
    flags = ["--tests", "tests.py", "--workers", 1, "--strategy", "sample"]
    cli("solve", "Double.", *flags, *serve(in_turn(HALF, RIGHT)).flags)
    assert "Score b higher. (nodes 1)" in cli("tune", *serve("Score b higher.").flags).stdout
    server = serve("Multiply.")
    assert result("distill", *server.flags) == {"prompt": "Multiply."}
    assert "return x * 2" in server.prompts[0]


@pytest.mark.parametrize("is_async", [False, True])
def test_candidates_are_evaluated_side_by_side(is_async):
    together = threading.Barrier(3)

    def evaluate(prompt):
        return 0 if prompt.endswith("start") else together.wait(30) / 2

    evaluator = partial(asyncio.to_thread, evaluate) if is_async else evaluate
    step = TreeSearchStep("wide", lambda prompt: list("abc"), evaluator, require_goal=True)
    assert asyncio.run(gather_result(Runner(step, workers=3), "start")).success
    with pytest.raises(InputError, match="workers"):
        asyncio.run(gather_result(Runner(step, workers=0), "start"))


def test_a_state_that_is_passed_back_in_is_not_silently_ignored(caplog):
    runner = Runner(TreeSearchStep("again", lambda prompt: ["b"], lambda prompt: 0.5))
    first = asyncio.run(gather_result(runner, "a"))
    assert caplog.text == ""
    asyncio.run(gather_result(runner, "a", first.context.model_dump()))
    assert "tree_search_state that was passed in is ignored" in caplog.text
    assert "run_dir" in caplog.text


def test_a_mended_proposer_is_tried_again_on_request():
    for proposer, retry, success in [(int, False, False), (list, True, True)]:
        step = TreeSearchStep("typo", proposer, lambda prompt: 0.5, max_depth=1)
        assert asyncio.run(gather_result(Runner(step, retry_failed=retry), "a")).success == success
