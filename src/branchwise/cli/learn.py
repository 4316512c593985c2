"""Run `branchwise tune` and `distill`, which ask a model what a stored run teaches."""

from typing import Any

from branchwise import trace
from branchwise.cli import output
from branchwise.config import sources
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.tasks import block_on
from branchwise.engine.text import plural
from branchwise.models import clients
from branchwise.models.caller import Caller
from branchwise.models.model import CommandModel, Model
from branchwise.runs import folders


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    folder, file = folders.find(flags.pop("subject", None)), flags.pop("config", None)
    objective = flags.pop("objective", None)
    config = sources.load_model(flags, file)
    name = None if "model" in flags else config.judge_model
    config = config if name else clients.with_model(config)
    model = CommandModel(Caller(config, name or config.names[0]))
    learn = _tune if command == "tune" else _distill
    try:
        result, lines = block_on(learn(folder, objective, model))
    except InputError:
        raise
    except ValueError as error:
        raise Outage(f"{error} Try again, or give a larger --model.") from None
    if as_json:
        output.json(result)
    else:
        output.lines(lines)
    return 0


async def _distill(
    folder: trace.Trace, objective: str | None, model: Model
) -> tuple[dict[str, Any], list[str]]:
    prompt = await trace.distill_tree_search_path(folder, objective, model)
    return {"prompt": prompt}, [prompt]


async def _tune(
    folder: trace.Trace, objective: str | None, model: Model
) -> tuple[dict[str, Any], list[str]]:
    report = trace.build_tree_search_trace_report(folder, objective)
    tuning = await trace.tune_tree_search_evaluator(report, model)
    dead = len(report.high_score_dead_ends)
    lines = [f"Of {plural(report.total_nodes, 'node')}, {dead:,} scored well and led nowhere."]
    for each in tuning.suggestions:
        lines.append(f"- {each.change} (nodes {', '.join(map(str, each.node_ids))})")
    unneeded = "No node was misjudged, so there is nothing to change."
    lines.append(f"These are the opinion of {model.name}." if tuning.suggestions else unneeded)
    return tuning.model_dump(), lines
