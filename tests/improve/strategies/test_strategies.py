import asyncio
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from in_process import open_project
from projects import ADD_ONE, improving, project, strategy, unsuspicious
from scripted import prompt_of
from support import cli, git, refusal, result, started, tree_of, until, write

from branchwise import Budget, InputError, Model
from branchwise.engine.journal.history import History
from branchwise.evaluators.metric.scores import Reader
from branchwise.jobs.improving.strategies.plugin import MetricHandler
from branchwise.strategies import (
    CodingAgentConfig,
    ContextData,
    ProblemHandler,
    ProblemRunResult,
    SearchStrategy,
    SearchStrategyFactory,
    register_strategy,
)

PURPOSES = {
    "Prune at most": "prune",
    "to expand": "expand",
    "Select the": "select",
    "Refine them": "refine",
    "Propose": "ideas",
}


def purpose(body):
    return next(name for words, name in PURPOSES.items() if words in prompt_of(body))


def guide(body):
    """Has as many new ideas as are asked for, and chooses the last options."""
    field = body["response_format"]["json_schema"]["schema"]["properties"]
    if "ideas" in field:
        count = field["ideas"]["maxItems"]
        return json.dumps(
            {"ideas": [f"{purpose(body)} {body['model']} {body['seed']}.{n}" for n in range(count)]}
        )
    return json.dumps({"ids": field["ids"]["items"]["enum"][-field["ids"]["maxItems"] :]})


@pytest.fixture
def search(serve):
    project()

    def run(kind="llm_tree_search", nodes=1, script=guide, **params):
        server = serve(unsuspicious(script))
        outcome = result(*improving(*server.flags, *strategy(kind, **params), nodes=nodes))
        history = History.read(Path(outcome["run_dir"]))
        *requests, review = server.requests
        assert "You are reviewing a change" in prompt_of(review)
        return history, Counter(map(purpose, requests)), requests

    return run


def notes(history, topic):
    return [note for note in history.notes if note["topic"] == topic]


def test_one_iteration_with_the_defaults(search):
    history, asked, requests = search()
    assert asked == {"ideas": 1, "refine": 1, "select": 1}
    assert {body["reasoning_effort"] for body in requests} == {"medium"}
    ideas = [note["text"] for note in notes(history, "idea")]
    assert len(ideas) == 5
    assert history.tree[1].state["idea"] == ideas[-1]
    assert ideas[-1].startswith("refine")


def test_reasoning_effort_steps_and_children(search):
    history, asked, requests = search(
        reasoning_effort="high", idea_generation_steps=3, node_expansion_new_childs_count=2
    )
    assert (asked["refine"], len(notes(history, "idea")), requests[0]["reasoning_effort"]) == (
        3,
        2,
        "high",
    )


@pytest.mark.parametrize("limit", [1, 3])
def test_node_expansion_limit(search, limit):
    assert (
        search(nodes=2, node_expansion_limit=limit, exploration_budget_percent=100)[1]["ideas"]
        == 1 + limit
    )


def test_experiments_per_iteration_and_the_first_factor(search):
    history = search(nodes=6, experimentation_per_run=2, first_experiment_factor=2)[0]
    assert [step.input["key"][0] for step in history.steps[1:]] == list("111122")
    assert [node.parent.id for node in history.tree.nodes[1:5]] == [0] * 4


@pytest.mark.slow
@pytest.mark.parametrize(("percent", "chosen_by_model"), [(0, 0), (30, 1), (100, 3)])
def test_exploration_budget_percent(search, percent, chosen_by_model):
    history, asked, _ = search(nodes=4, exploration_budget_percent=percent)
    assert asked["expand"] == chosen_by_model
    for node in history.tree.nodes[1:]:  # each from its nearest evaluated ancestor's commit
        assert git("rev-parse", f"{node.state['branch']}^") == node.parent.state["commit"]


def test_pruning_starts_at_a_fifth_of_the_budget_and_takes_at_most_a_fifth(search):
    history, _, requests = search(nodes=6, node_expansion_limit=1, idea_generation_steps=0)
    order = list(map(purpose, requests))
    assert order[: order.index("prune")].count("select") == 2
    assert "Prune at most 1 " in prompt_of(requests[order.index("prune")])  # of 8 untried
    pruned = {note["id"] for note in notes(history, "pruned")}
    texts = {note["text"] for note in notes(history, "idea") if note["id"] in pruned}
    assert texts
    assert not texts & {node.state["idea"] for node in history.tree}


def test_the_idea_model_and_the_ensemble(search):
    requests = search(idea_generation_model="chief", idea_generation_ensemble_models=["a", "b"])[2]
    asked = sorted((purpose(body), body["model"]) for body in requests)
    assert asked == [("ideas", "a"), ("ideas", "b"), ("refine", "chief"), ("select", "chief")]
    assert all(f"ideas {name} " in prompt_of(requests[2]) for name in "ab")


def test_an_unusable_choice_falls_back_on_the_scores_and_is_recorded(search):
    script = lambda body: guide(body) if purpose(body) in ("ideas", "refine") else '{"ids": [999]}'
    history = search(nodes=3, script=script)[0]
    assert [node.score for node in history.tree] == [10, 11, 12, 13]
    assert "select" in {note["purpose"] for note in notes(history, "fallback")}
    assert "Unusable choices by a model" in cli("show").stdout


def test_linear_search(search):
    history, asked, requests = search(
        "linear_search",
        5,
        lambda body: f"Idea {body['seed']}, in prose.",
        idea_generation_model="chief",
    )
    assert (asked, {body["model"] for body in requests}) == ({"ideas": 5}, {"chief"})
    assert [node.parent.id for node in history.tree.nodes[1:]] == [0, 1, 2, 3, 4]
    assert re.findall(r"→ (\d+)", prompt_of(requests[-1])) == ["14", "13", "12", "11"]


def test_adaptive(search):
    history, asked, _ = search("adaptive", 8, idea_generation_model="chief")
    assert asked == {"ideas": 8}
    assert history.tree.best.score > 12


def test_a_bad_parameter_is_refused():
    project()
    assert "Did you mean 'code_debug_tries'" in refusal(
        *improving(*strategy("linear_search", debug_tries=1))
    )
    assert "cannot be 200" in refusal(
        *improving(*strategy("llm_tree_search", exploration_budget_percent=200))
    )


PLUGIN = """
import uuid
from branchwise.strategies import SearchStrategy, register_strategy

@register_strategy("mine")
class Mine(SearchStrategy):
    def run(self, context, budget_progress):
        idea = self.llm.ask(f"{self.params['word']} at {budget_progress:.0f}") + EXTRA
        best = self.get_best_experiment()
        name = f"a b/../{uuid.uuid4()}"
        self._implement_n_debug(idea, context, 0, name, best and best.branch_name)
"""


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["''", "str(uuid.uuid4())"], ids=["steady", "erratic"])
def test_a_custom_strategy_gets_budgets_and_resume(extra, serve, tmp_path):
    project()
    write({"../mine.py": PLUGIN.replace("EXTRA", extra)})
    server = serve(unsuspicious(lambda body: "Raise it."))
    agent = (
        f"grep -q 12 value.txt && mkdir {tmp_path}/hung && sleep 600; echo >> {tmp_path}/log;"
        f" {ADD_ONE}"
    )
    flags = ["--plugin", "../mine.py", *strategy("mine", word="think"), *server.flags]
    with started(*improving(*flags, agent=agent, nodes=4)) as process:
        until((tmp_path / "hung").exists)
        process.kill()
    outcome = result("resume", "--budget-nodes", 5)
    assert [node.score for node in tree_of(outcome)] == [10, 11, 12, 13, 14, 15]
    assert server.prompts[:-1] == [f"think at {progress}" for progress in (0, 25, 50, 60, 80)]
    assert (tmp_path / "log").read_text() == "\n" * 5


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [("pass", 1, "stopped making experiments"), ("{}['x']", 3, "KeyError at")],
)
def test_a_strategy_that_does_nothing_or_raises(body, code, said):
    project()
    write({"../mine.py": PLUGIN.partition("        idea =")[0] + f"        {body}"})
    done = cli(*improving("--plugin", "../mine.py", "--strategy", "mine"), code=code)
    assert said in (done.stderr if code == 3 else done.stdout)


class Value(ProblemHandler):
    def run(self, path):
        return ProblemRunResult(int(Path(path, "value.txt").read_text()))

    def get_problem_context(self):
        return "Raise the value."


def made(kind, command=ADD_ONE, handler=None, **options):
    agent = CodingAgentConfig("command", agent_specific={"command": command})
    return SearchStrategyFactory.create(
        kind, handler or Value(), coding_agent_config=agent, **options
    )


CONTEXT = ContextData("Raise the value.", "Be bold.")


def test_the_factory_and_checking_out_the_best(serve):
    project()
    server = serve(guide)
    search = made("llm_tree_search", llm=Model("m", server.url), params={"node_expansion_limit": 1})
    for progress in (0, 50):
        search.run(CONTEXT, progress)
    assert "Be bold." in server.prompts[0]
    assert [result.node_id for result in search.get_experiment_history()] == [1, 2]
    assert len(git("worktree", "list").splitlines()) == 1
    write({"measure.sh": "my work"})
    with pytest.raises(InputError, match=r"uncommitted work in measure\.sh"):
        search.checkout_to_best_experiment_branch()
    assert git("branch", "--show-current") == "main"
    git("stash")
    search.checkout_to_best_experiment_branch()
    assert git("branch", "--show-current") == search.get_best_experiment().branch_name
    search.close()
    assert "unconfirmed" in cli("show").stdout


def test_the_helpers():
    project()

    @register_strategy("by hand")
    class ByHand(SearchStrategy):
        def run(self, context, budget_progress):
            session = self.workspace.create_experiment_session("first try", "main")
            broken = self.implement_solution("Break it.", context, session)
            assert broken.run_had_error
            assert (
                self.debug_solution("Break it.", context, broken.error_message, session).score == 7
            )
            assert (session.path / "value.txt").read_text() == "7\n"
            assert self._implement_n_debug(
                "Break it.", context, 0, "second", "first try"
            ).run_had_error
            self._implement_n_debug("Break it.", context, 1, "second")

    search = made(
        "by hand",
        "grep -q ValueError $BRANCHWISE_PROMPT_FILE && echo 7 > value.txt || echo x > value.txt",
    )
    search.run(CONTEXT, 0)
    assert [
        (r.score, r.branch_name.rpartition("/")[2]) for r in (*search.failures, *search.history)
    ] == [(None, "second"), (7, "second-2")]


def test_a_program_that_drives_a_strategy_gets_a_budget_and_a_resume(tmp_path):
    project()
    write({"branchwise.yaml": "search_strategy: {type: linear_search}\nallow_write: .."})
    handler = Value()
    handler.maximize_scoring = False
    for nodes in (2, 3):
        command = f"echo >> {tmp_path}/log; echo $(wc -l < {tmp_path}/log) > value.txt"
        search = made(None, command, handler, budget=Budget(nodes=nodes), run_dir="../run")
        while not search.stop_reason:
            search.run(CONTEXT, 0)
        search.close()
    assert [result.score for result in search.get_experiment_history(best_last=True)] == [3, 2, 1]


def test_under_the_command_the_handler_builds_and_measures_a_folder_and_leaves_it():
    project()
    opened = asyncio.run(open_project(["*.txt"], build="cp value.txt built", metric="cat built"))
    assert MetricHandler("Goal", opened, Reader(), maximize=True).run(".").score == 10
    assert Path("built").read_text() == "10\n"
