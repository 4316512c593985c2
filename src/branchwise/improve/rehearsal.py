"""`--dry-run`: measures the baseline, calls no model, and stores nothing."""

from pathlib import Path
from secrets import token_hex
from typing import Any

from branchwise.engine.journal.history import History
from branchwise.engine.run import Plan, Run
from branchwise.engine.text import one_line
from branchwise.execution import cluster
from branchwise.improve import preflight
from branchwise.improve.data import Experiment
from branchwise.improve.measure import significance
from branchwise.improve.measure.cases import BY_ORDER, rely_on_order
from branchwise.improve.measure.demands import Demands
from branchwise.improve.measure.evaluators import CommandEvaluator
from branchwise.improve.measure.meter import Meter
from branchwise.improve.measure.quiet import Quiet
from branchwise.improve.measure.scores import SCORE
from branchwise.repo.agents.lull import Lull
from branchwise.repo.checkout import Checkout
from branchwise.repo.git.worktrees import Workspace, home_of
from branchwise.repo.shell import Reading
from branchwise.report.format import number, pair
from branchwise.runs.job import Launch, Preview
from branchwise.settings.schema import ImproveSettings


async def rehearse(place: Path, settings: ImproveSettings, launch: Launch) -> None:
    found = await preflight.inspect(place, settings, History())
    commands, demands = found.commands, found.demands
    repository, tag = found.project.repository, f"bw-{token_hex(4)}"
    workspace = Workspace(repository, tag, home_of(repository) / tag, found.submodules)
    async with cluster.connected(settings.dask, commands.require, settings.retry_time) as where:
        with Run(Plan("improve", {}), where) as run:
            run.account.cleanup.callback(workspace.sweep)
            meter = Meter(run, commands, workspace, Quiet())
            checkout = Checkout(workspace, commands, found.base)
            evaluator = CommandEvaluator(meter, demands, found.hint, Lull())
            reading, facts = await evaluator.baseline(run.scope, checkout)
    result = _result(reading, facts, demands, settings.repeats or significance.USUAL_REPEATS)
    if rely_on_order(reading["cases"], commands.reader.regex):
        result["warnings"].append(BY_ORDER)
    result["protected"] = found.project.rules.protected()
    launch.preview = Preview(result, _lines(result, facts, reading["units"]))


def _result(reading: Reading, facts: Experiment, demands: Demands, repeats: int) -> dict[str, Any]:
    score, noise = reading["score"] or 0.0, significance.deviation(facts["samples"])
    asked = demands.least_gain(score, reading["units"][SCORE])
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
