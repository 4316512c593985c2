"""What every `Evaluator` must do. The project is better the larger the number in value.txt."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest
from in_process import commit, open_project, opened, search, stored_tree
from support import checkout_state, repository

from branchwise.engine.scope import Scope
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.evaluators.base import CodeEvaluation
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.handler import HandlerEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.patches.evaluator import PatchEvaluator


def by_metric(run, project, environment):
    meter = Meter(run, environment, Reader(), MachineLock())
    return MetricEvaluator(
        meter, project, Standards(Constraints(run.tree.objective)), BenchmarkLock()
    )


def by_handler(run, project, environment):
    def handle(path):
        with Path("../log").open("a") as log:
            log.write("\n")
        score = int(Path(path, "value.txt").read_text())
        return SimpleNamespace(score=score, output="", run_had_error=False)

    return HandlerEvaluator(run.tree, handle, MachineLock())


@pytest.fixture(params=["check", "metric", "handler"])
def kind(request, tmp_path):
    logged = f"echo >> {tmp_path}/log"
    scripts = {"check.sh": f"{logged}; test $(cat value.txt) -gt 10"}
    repository(scripts | {"value.txt": "10", "measure.sh": f"{logged}; cat value.txt"})
    make, project = {
        "check": (lambda *parts: PatchEvaluator(*parts, None), {"check": "sh check.sh"}),
        "metric": (by_metric, {"metric": "sh measure.sh"}),
        "handler": (by_handler, {}),
    }[request.param]
    return SimpleNamespace(make=make, project=project, confirms=request.param != "handler")


def test_a_better_commit_wins_and_the_checkout_is_left_alone(kind):
    before = checkout_state()
    changes = ({"value.txt": text} for text in ("broken", "9", "11"))
    problem, conclusion = search(kind.make, *changes, project=kind.project)
    root, broken, _, better = stored_tree()
    assert (conclusion.best.id, conclusion.is_confirmed) == (3, kind.confirms)
    assert better.score > root.score
    assert all((node.score is None) == bool(node.error) for node in stored_tree())
    assert broken.error or broken.score <= root.score
    old, new, evaluator = CodeEvaluation.of(root), CodeEvaluation.of(better), problem.evaluator
    assert evaluator.could_win(new)
    assert (evaluator.is_no_worse(new, old), evaluator.is_no_worse(old, new)) == (True, False)
    assert checkout_state() == before


def test_nothing_is_confirmed_without_a_gain(kind):
    _, conclusion = search(kind.make, {"value.txt": "9"}, project=kind.project)
    assert not conclusion.is_confirmed


def test_a_resume_replays_an_evaluation_and_runs_nothing(kind):
    search(kind.make, project=kind.project)

    async def evaluate(head=None):
        project = await open_project(**kind.project)
        head = head or await commit(project.repository, project.base, {"value.txt": "11"})
        async with opened(project) as (run, branches):
            environment = project.environment(branches)
            run.state.cleanup.callback(environment.close)
            evaluator = kind.make(run, project, environment)
            scope = Scope(run.state, None, "run/evaluation")
            return head, await evaluator.evaluate(scope, environment.open(head), run.tree[0])

    head, first = asyncio.run(evaluate())
    log = Path("../log").read_text()
    assert (asyncio.run(evaluate(head)), Path("../log").read_text()) == ((head, first), log)
