"""Carry out `improve --dry-run`: measure the baseline, call no model, and store nothing."""

from pathlib import Path
from typing import Any

from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.journal.history import History
from branchwise.engine.run import Plan, Run
from branchwise.engine.text import one_line
from branchwise.env import cluster
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.evaluators.base import CodeEvaluation
from branchwise.evaluators.behaviour.evaluator import SameBehaviour
from branchwise.evaluators.metric import significance
from branchwise.evaluators.metric.cases import BY_ORDER, rely_on_order
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import SCORE, Reader
from branchwise.evaluators.metric.time_reserve import most_repeats
from branchwise.jobs.improving.project import open_project
from branchwise.jobs.launch import Launch, Preview
from branchwise.report.format import number, pair
from branchwise.runs.attempt import Attempt

_TURNS = "the metric may be a timing, so one measurement runs at a time"
_SIDE_BY_SIDE = "the metric is not a timing, so --workers can measure side by side"


async def dry_run(place: Path, spec: RunSpec[ImproveTask], launch: Launch) -> None:
    task = spec.task
    constraints, reader = Constraints.of(task), Reader.of(task)
    project, _ = await open_project(place, spec, History())
    async with cluster.connected(spec.env.dask, project.require, spec.model.retry_time) as where:
        with Run(Plan("improve", {"objective": task.goal or ""}), where) as run:
            environment = project.environment(place=where)
            run.state.cleanup.callback(environment.close)
            meter = Meter(run, environment, reader, MachineLock())
            evaluator = MetricEvaluator(meter, project, Standards(constraints), BenchmarkLock())
            baseline = await SameBehaviour(evaluator, project).baseline(
                run.scope, environment.open(project.base)
            )
    result = _result(baseline, constraints, task.repeats, spec.budget.seconds)
    if rely_on_order(baseline.cases or {}, reader.regex):
        result["warnings"].append(BY_ORDER)
    result["protected"] = project.policy.protected()
    launch.preview = Preview(result, _lines(result, baseline.data))


def _result(
    baseline: CodeEvaluation, constraints: Constraints, fixed: int | None, budget: float | None
) -> dict[str, Any]:
    data = baseline.data
    repeats = fixed or most_repeats(data, budget)
    score, noise = baseline.score or 0.0, significance.deviation(data["samples"])
    asked = constraints.required_gain(score, data["yardstick"]["units"][SCORE])
    smallest = max(asked, significance.smallest_gain(noise, repeats, bool(fixed)))
    warnings = [f"The baseline is out of bounds. {data['breach']}"] if "breach" in data else []
    if noise and repeats < significance.MIN_REPEATS:
        warnings.append(f"The metric is noisy, so --repeats {repeats} could never confirm a gain.")
    return {
        "status": "dry_run",
        "baseline": {
            "score": score,
            "metrics": baseline.metrics or {},
            "cases": baseline.cases or {},
        },
        "noise": noise,
        "smallest_gain": smallest,
        "warnings": warnings,
    }


def _lines(result: dict[str, Any], data: Attempt) -> list[str]:
    units = data["yardstick"]["units"]

    def listed(values: dict[str, float], units: dict[str, str]) -> str:
        each = (f"{one_line(n)} = {number(v)}{units.get(n, '')}" for n, v in values.items())
        return ", ".join(each)

    baseline, samples, smallest = result["baseline"], data["samples"], result["smallest_gain"]
    noise = f"none in {len(samples)} readings"
    if result["noise"]:
        each = "worktrees" if data["by_worktree"] else "readings"
        spread = f"{len(samples)} {each} gave {pair(min(samples), max(samples), ' to ')}"
        noise = f"a standard deviation of {result['noise']:.3g}; {spread}"
    share = f" ({smallest / abs(baseline['score']):.2%})" if baseline["score"] else ""
    gain = f"about {smallest:.3g}{share}" if smallest else "anything over a rounding error"
    rows = [
        ("Baseline", f"{number(baseline['score'])} {units[SCORE]}".rstrip()),
        ("Values", listed(baseline["metrics"], units)),
        ("Cases", listed(baseline["cases"], {})),
        ("Tests", str(data["yardstick"]["tests"] or "")),
        ("Noise", noise),
        ("Gain", f"the smallest that could be confirmed is {gain}"),
        ("Workers", _TURNS if data["yardstick"]["is_timing"] else _SIDE_BY_SIDE),
        ("Protected", ", ".join(result["protected"]) or "nothing"),
        *(("Warning", warning) for warning in result["warnings"]),
    ]
    return [f"{name:<10} {text}" for name, text in rows if text]
