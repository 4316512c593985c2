"""`--dry-run`: measures the baseline, calls no model, and stores nothing."""

from pathlib import Path
from secrets import token_hex
from typing import Any

from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.journal.history import History
from branchwise.engine.run import Plan, Run
from branchwise.engine.text import one_line
from branchwise.env import cluster
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.shell import Reading
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric import significance
from branchwise.evaluators.metric.cases import BY_ORDER, rely_on_order
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import CommandEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import SCORE
from branchwise.jobs.improving import preflight
from branchwise.repo.git.worktrees import Worktrees, home_of
from branchwise.report.format import number, pair
from branchwise.runs.experiment import Experiment
from branchwise.runs.job import Launch, Preview


async def dry_run(place: Path, spec: RunSpec[ImproveTask], launch: Launch) -> None:
    found = await preflight.inspect(place, spec, History())
    commands, constraints = found.commands, found.constraints
    repository, tag = found.project.repository, f"bw-{token_hex(4)}"
    worktrees = Worktrees(repository, tag, home_of(repository) / tag, found.submodules)
    async with cluster.connected(spec.env.dask, commands.require, spec.model.retry_time) as where:
        with Run(Plan("improve", {}), where) as run:
            run.state.cleanup.callback(worktrees.sweep)
            meter = Meter(run, commands, worktrees, MachineLock())
            workspace = Workspace(worktrees, commands, found.base)
            evaluator = CommandEvaluator(meter, constraints, found.hint, BenchmarkLock())
            reading, facts = await evaluator.baseline(run.scope, workspace)
    result = _result(reading, facts, constraints, spec.task.repeats or significance.USUAL_REPEATS)
    if rely_on_order(reading["cases"], commands.reader.regex):
        result["warnings"].append(BY_ORDER)
    result["protected"] = found.project.policy.protected()
    launch.preview = Preview(result, _lines(result, facts, reading["units"]))


def _result(
    reading: Reading, facts: Experiment, constraints: Constraints, repeats: int
) -> dict[str, Any]:
    score, noise = reading["score"] or 0.0, significance.deviation(facts["samples"])
    asked = constraints.least_gain(score, reading["units"][SCORE])
    smallest = max(asked, significance.smallest_gain(noise, repeats))
    warnings = [f"The baseline is out of bounds. {facts['breach']}"] if "breach" in facts else []
    if noise and repeats < significance.LEAST_REPEATS:
        warnings.append(f"The metric is noisy, so --repeats {repeats} could never confirm a gain.")
    return {
        "status": "dry_run",
        "baseline": {"score": score, "metrics": reading["metrics"], "cases": reading["cases"]},
        "noise": noise,
        "smallest_gain": smallest,
        "warnings": warnings,
    }


def _lines(result: dict[str, Any], facts: Experiment, units: dict[str, str]) -> list[str]:
    def listed(values: dict[str, float], units: dict[str, str]) -> str:
        each = (f"{one_line(n)} = {number(v)}{units.get(n, '')}" for n, v in values.items())
        return ", ".join(each)

    baseline, samples, smallest = result["baseline"], facts["samples"], result["smallest_gain"]
    noise = f"none in {len(samples)} readings"
    if result["noise"]:
        each = "worktrees" if facts["by_worktree"] else "readings"
        spread = f"{len(samples)} {each} gave {pair(min(samples), max(samples), ' to ')}"
        noise = f"a standard deviation of {result['noise']:.3g}; {spread}"
    share = f" ({smallest / abs(baseline['score']):.2%})" if baseline["score"] else ""
    gain = f"about {smallest:.3g}{share}" if smallest else "anything over a rounding error"
    rows = [
        ("Baseline", f"{number(baseline['score'])} {units[SCORE]}".rstrip()),
        ("Values", listed(baseline["metrics"], units)),
        ("Cases", listed(baseline["cases"], {})),
        ("Tests", str(facts["yardstick"]["tests"] or "")),
        ("Noise", noise),
        ("Gain", f"the smallest that could be confirmed is {gain}"),
        ("Protected", ", ".join(result["protected"]) or "nothing"),
        *(("Warning", warning) for warning in result["warnings"]),
    ]
    return [f"{name:<10} {text}" for name, text in rows if text]
