"""Callbacks that fail, that nest event loops, or whose scores depend on the path."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from library.sdks import asker
from policies.test_conformance import POLICIES
from scripted import prompt_of
from support import cli

from branchwise import MCTS, AStar, Budget, InputError, Model, Pareto, asearch, load, search
from branchwise.step import Runner, TreeSearchStep, gather_result


def children(node):
    return [node.state * 2, node.state * 2 + 1] if node.state < 8 else []


def value(node):
    return node.state


def nested(result):
    return asyncio.run(asyncio.sleep(0, result))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("run", [search, lambda *a, **k: asyncio.run(asearch(*a, **k))])
def test_a_plain_callback_may_run_a_loop_of_its_own(workers, run, serve):
    ask = asker("pydantic-ai chat", serve(prompt_of).url)

    def generate(node):
        yield from nested(children(node))

    for propose in (lambda node: nested(children(node)), generate):
        assert run(1, propose, lambda node: nested(node.state), workers=workers).best.state == 15
    result = run(1, children, lambda node: int(ask(str(node.state))), goal=6, workers=workers)
    assert (result.solved, result.error) == (True, None)


def test_so_may_one_on_an_executor_or_in_a_step():
    with ThreadPoolExecutor(1) as pool:
        assert search(1, children, lambda node: nested(node.state), executor=pool).best.state == 15
    step = TreeSearchStep(
        "nested",
        lambda prompt: nested(["b"]),
        lambda prompt: nested(int(prompt.endswith("b"))),
        candidate_validator=nested,
    )

    async def main():
        result = await gather_result(Runner(step), "a")
        return result.output, asyncio.get_event_loop_policy().get_event_loop().is_running()

    assert asyncio.run(main()) == ("b", True)


@pytest.mark.filterwarnings("ignore:coroutine 'sleep' was never awaited")
@pytest.mark.parametrize("has_a_default_loop", [True, False])
def test_a_plain_callback_may_still_use_the_loop_of_the_search(has_a_default_loop):
    idle = asyncio.new_event_loop()
    asyncio.set_event_loop(idle if has_a_default_loop else None)
    propose = lambda node: asyncio.gather(*(asyncio.sleep(0, each) for each in children(node)))
    evaluate = lambda node: asyncio.get_running_loop().run_in_executor(None, value, node)
    try:
        result = search(1, propose, evaluate, AStar(max_depth=3))
    finally:
        asyncio.set_event_loop(None)
        idle.close()
    assert (result.best.state, result.error) == (15, None)


def failing(callback, states, calls):
    def flaky(node):
        calls.append(node.state)
        if node.state in states:
            raise ConnectionError("The network is down.")
        return callback(node)

    return flaky


@pytest.mark.parametrize("policy", [name for name in POLICIES if name != "sample"])
@pytest.mark.parametrize("workers", [1, 3])
def test_old_failures_are_tried_again_on_request(policy, workers, caplog):
    no_proposal, no_score, evaluated = {2}, {1, 7}, []
    callbacks = failing(children, no_proposal, []), failing(value, no_score, evaluated)
    run = lambda **more: search(
        1, *callbacks, POLICIES[policy](), run_dir="run", workers=workers, **more
    )
    assert sorted(node.state for node in run().tree) == [1, 2, 3, 6, 7, 12, 13]
    assert "retry_failed" not in caplog.text
    assert "ConnectionError" in run(retry_failed=True).error, "they are still failing"
    for states in (no_proposal, no_score, evaluated):
        states.clear()
    assert "retry_failed=True" in repr(run())
    assert "failed evaluations and proposals" in caplog.text
    assert evaluated == []
    for result in (run(retry_failed=True), load("run"), run(), run(retry_failed=True)):
        assert sorted(node.score for node in result.tree) == list(range(1, 16))
        assert (result.error, result.best.state) == (None, 15)
    assert sorted(evaluated) == [1, 4, 5, 7, 8, 9, 10, 11, 14, 15]
    assert "ConnectionError" not in cli("show", "run").stdout
    assert "First exception" not in cli("show", "run").stdout


def test_a_mended_node_may_be_the_goal_and_takes_no_further_node_of_the_budget():
    down = {3}
    arguments = (1, children, failing(value, down, []), AStar(), Budget(2), 3, "run")
    assert search(*arguments).stop_reason == "budget_nodes"
    down.clear()
    result = search(*arguments, retry_failed=True)
    assert (result.solved, result.best.state, len(result.tree)) == (True, 3, 3)


def test_a_retry_pays_for_no_call_that_was_answered_even_if_it_is_cut_short(serve):
    server = serve(prompt_of)
    model, errors = Model("m", server.url), {}

    def callback(name, result):
        def call(node):
            model.ask(f"{name} {node.state}")
            if name in errors:
                raise errors[name]
            return result

        return call

    arguments = (0, callback("propose", []), callback("evaluate", 1))
    errors |= {"propose": NameError, "evaluate": ConnectionError}
    assert search(*arguments, run_dir="run").stop_reason == "proposer_failed"
    errors = {"propose": KeyboardInterrupt}
    with pytest.raises(KeyboardInterrupt):
        search(*arguments, run_dir="run", retry_failed=True)
    errors = {}
    result = search(*arguments, run_dir="run")
    assert (result.stop_reason, result.best.score) == ("no_proposals", 1)
    assert result.usage.calls == load("run").usage.calls == len(server.requests) == 2


MOVES = {"start": ["wrong idea", "right idea"], "wrong idea": ["answer"] * 2}
MOVES["right idea"] = ["answer"]


def by_path(node):
    path = [each.state for each in node.path()]
    return {"wrong idea": 0.5, "answer": int("right idea" in path)}.get(node.state, 0.1)


@pytest.mark.parametrize("policy", [AStar(), AStar(lambda a, b: 0), MCTS(), Pareto()])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_score_may_depend_on_the_path(policy, workers):
    arguments = ("start", lambda node: MOVES.get(node.state), by_path, policy)
    for nodes in (3, 9):
        result = search(
            *arguments, Budget(nodes), run_dir="run", workers=workers, merge_equal=False
        )
    for each in (result, load("run")):
        assert [node.state for node in each.best.path()] == ["start", "right idea", "answer"]
        assert [node.score for node in each.top(9) if node.state == "answer"] == [1, 0]
    assert [node.state for node in search(*arguments).top(9)].count("answer") == 1
    with pytest.raises(InputError, match="merge_equal"):
        search(*arguments, run_dir="run")


def test_astar_goes_on_from_a_dearer_path_to_an_equal_state():
    moves = {"start": ["cheap", "dear"], "cheap": ["door"], "dear": ["door"], "door": ["end"]}
    evaluate = lambda node: int([n.state for n in node.path()] == ["start", "dear", "door", "end"])
    policy = AStar(lambda parent, child: 2 if child.state == "dear" else 1)
    propose = lambda node: moves.get(node.state)
    assert search("start", propose, evaluate, policy, goal=1, merge_equal=False).solved


@pytest.mark.parametrize("wrong", [{"score": 1}, (1, "good"), "1", None])
def test_a_value_that_is_no_score_is_named_as_the_cause(wrong, caplog):
    result = search(None, lambda node: [1, 2], lambda node: wrong, run_dir="run")
    cause = f"The evaluator returned {wrong!r}, not a finite number."
    assert result.stop_reason == "evaluator_failed"
    assert caplog.text.count(cause) == repr(result).count(cause) == 1
    assert ("Evaluation(" in result.error) == isinstance(wrong, dict | tuple)
    assert cause in cli("show", "run").stdout
