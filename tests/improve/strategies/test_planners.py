"""The built-in strategies on the engine's loop, and the bridge that replays users' own."""

import shutil
from pathlib import Path

import pytest
from improve.test_branches import assert_true_to_its_branches, branches
from projects import ADD_ONE, improving, project, strategy
from release.cut_runs import PLUGIN, model
from scripted import STALL
from support import ROOT, result, started, tree_of, until, write

from branchwise.engine.journal.history import History

PLUGGED = ["mine", "--plugin", "../mine.py"]


def reword():
    shutil.rmtree("../prompts")
    for template in (ROOT / "src/branchwise").rglob("*.j2"):
        write({template.name: f"Reworded.\n{template.read_text()}"}, "../prompts")
    write({"../mine.py": PLUGIN.replace("An idea", "Another idea")})


@pytest.mark.slow
@pytest.mark.parametrize(
    "chosen", [["llm_tree_search"], ["linear_search"], ["adaptive"], PLUGGED], ids=lambda c: c[0]
)
@pytest.mark.parametrize("cut", [None, 2, 4])
def test_reworded_prompts_repeat_no_call_and_move_no_branch(chosen, cut, serve):
    project()
    write({"../prompts/none": "", "../mine.py": PLUGIN})
    flags = ["--prompts", "../prompts", "--strategy", *chosen]
    whole = serve(model)
    expected = result(*improving(*flags, *whole.flags, agent=None, nodes=4))
    before, paid = branches(), len(whole.requests)
    if cut:
        first = serve(lambda body: STALL if len(first.requests) > cut else model(body))
        with started(*improving(*flags, *first.flags, agent=None, nodes=4)) as process:
            until(lambda: len(first.requests) > cut)
            process.kill()
        before, paid = branches(), cut
    reword()
    second = serve(model)
    outcome = result("resume", "--base-url", second.url)
    assert paid + len(second.requests) == len(whole.requests)
    assert outcome["best"]["score"] == expected["best"]["score"]
    assert branches().items() >= before.items()
    assert_true_to_its_branches(outcome)


def most_open(outcome):
    count, counts = 0, []
    for _, closed in History.read(Path(outcome["run_dir"])).events:
        counts.append(count := count + (-1 if closed else 1))
    return max(counts)


def test_the_tree_strategy_waits_for_no_batch(serve, tmp_path):
    """The first experiment ends only once three later ones have."""
    project()
    others_ended = f"test $(wc -l < {tmp_path}/log) -ge 3"
    agent = (
        f"if mkdir {tmp_path}/first; then until {others_ended}; do sleep .02; done;"
        f" else echo >> {tmp_path}/log; fi; {ADD_ONE}"
    )
    flags = [*serve(model).flags, "--workers", 2, "--agent-timeout", 60]
    flags += ["--strategy", "llm_tree_search"]
    outcome = result(*improving(*flags, agent=agent, nodes=4))
    assert all(node.score for node in tree_of(outcome))
    assert most_open(outcome) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "params", "most"),
    [
        ("llm_tree_search", {}, 3),
        ("llm_tree_search", {"experimentation_per_run": 2}, 2),
        ("llm_tree_search", {"experimentation_per_run": 5}, 3),
        ("linear_search", {}, 1),
    ],
)
def test_how_many_experiments_are_open(kind, params, most):
    project()
    assert most_open(result(*improving(*strategy(kind, **params), "--workers", 3, nodes=6))) == most


SESSIONS = """
import dataclasses
from branchwise.strategies import SearchStrategy, register_strategy

@register_strategy("mine")
class Mine(SearchStrategy):
    def __init__(self, config):
        super().__init__(dataclasses.replace(config, params={"steps": 2}))

    def run(self, context, budget_progress):
        session = self.workspace.create_experiment_session("line")
        for _ in range(self.params["steps"]):
            self.implement_solution("Raise it.", context, session)
"""


def test_each_step_of_a_session_keeps_its_own_branch():
    project()
    write({"../mine.py": SESSIONS})
    outcome = result(*improving("--strategy", *PLUGGED, nodes=4))
    assert [node.score for node in tree_of(outcome)] == [10, 11, 12, 11, 12]
    assert_true_to_its_branches(outcome)
