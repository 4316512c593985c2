import asyncio
import re
from pathlib import Path

import pytest
from support import ROOT

from branchwise import Budget, Choice, InputError, search
from branchwise.engine.ask_tell import AskTell
from branchwise.engine.journal.history import History
from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan, Run
from branchwise.engine.steps import ROOT as START
from branchwise.policies.sample import Sample
from branchwise.step import Runner, TreeSearchStep, gather_result

PLAN = Plan("search", {}, folder=Path("run"))


def planted(run):
    step = run.begin(START)
    step.nodes.append(Node(None, "0"))
    run.finish(step)
    return AskTell(run, Sample())


def test_steps_are_told_in_any_order_twice_and_after_a_restart():
    with Run(PLAN) as run:
        asking = planted(run)
        first, second = asking.ask(), asking.ask()
        second.nodes.append(Node(run.tree[0], "2"))
        asking.tell(second)
        asking.tell(second)
    with Run(PLAN) as run:
        asking = AskTell(run, Sample())
        again = asking.ask()
        assert again.number == first.number
        again.nodes.append(Node(run.tree[0], "1"))
        asking.tell(again)
    assert [node.state for node in History.read(PLAN.folder).tree] == [0, 2, 1]


def test_a_history_reads_on_from_where_it_stopped():
    history = History()
    for nodes in (1, 2, 5):
        search(0, lambda n: [n.state + 1], lambda n: n.state, budget=Budget(nodes), run_dir="run")
        history.read_on(PLAN.folder)
        whole = History.read(PLAN.folder)
        assert (history.tree.records(), history.charged) == (whole.tree.records(), nodes)


def test_a_note_is_written_once_and_compared_with_no_other():
    class Counted(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Counted.comparisons += 1
            return super().__eq__(other)

    for _ in range(2):
        with Run(PLAN) as run:
            for number in range(2000):
                run.state.note("idea", text=Counted(number))
    assert len(History.read(PLAN.folder).notes) == 2000
    assert Counted.comparisons == 0


@pytest.mark.parametrize(("maximize", "good", "bad"), [(True, 3, 1), (False, 1, 3)])
def test_the_objective(maximize, good, bad):
    objective, nodes = Objective(maximize, goal=2), [Node(None, "") for _ in range(4)]
    for node, score in zip(nodes, (None, bad, good, good), strict=True):
        node.score = score
    assert objective.best(nodes) is nodes[2]
    assert [objective.reached(node.score) for node in nodes] == [False, False, True, True]
    assert [objective.better(bad, node) for node in nodes] == [True, False, False, False]


@pytest.mark.parametrize("step_first", [True, False])
def test_a_search_and_a_step_share_no_folder(step_first):
    step = TreeSearchStep("s", lambda prompt: ["b"], lambda prompt: 0.5)
    calls = [
        lambda: search("a", lambda node: ["b"], lambda node: 0.1, goal=1, run_dir="run"),
        lambda: asyncio.run(gather_result(Runner(step, run_dir="run"), "a")),
    ]
    calls[step_first]()
    before = Path("run/journal.jsonl").read_bytes()
    with pytest.raises(InputError, match="use a new run folder"):
        calls[not step_first]()
    assert Path("run/journal.jsonl").read_bytes() == before


def test_a_misspelt_action_calls_no_proposer():
    class Misspelt:
        def choose(self, tree, rng):
            return Choice(0, "cheep")

    called = []
    with pytest.raises(InputError, match="Did you mean 'cheap'"):
        search(0, {"cheap": called.append, "dear": called.append}, lambda node: 0, Misspelt())
    assert called == []


def test_reports_and_commands_compare_no_job_by_name():
    job = r"""["'](solve|improve|bench|search)["']"""
    for folder in ("report", "cli"):
        for path in (ROOT / "src/branchwise" / folder).rglob("*"):
            if path.suffix in (".py", ".js", ".html") and "vendor" not in path.parts:
                assert not re.search(rf"(==|!=|\bin|case) \(?{job}", path.read_text()), path
