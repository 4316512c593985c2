"""Describe what each open step of a run is doing, from its last journal record."""

from typing import NamedTuple

from branchwise.engine.steps import Step
from branchwise.engine.text import one_line
from branchwise.report import calls
from branchwise.report.format import duration
from branchwise.runs.stored import Stored
from branchwise.runs.view import View


class Activity(NamedTuple):
    name: str
    parent: int | None
    aim: str
    doing: str


def activities(run: Stored, view: View) -> list[Activity]:
    """List the open steps. A finished run has none, even if its budget left steps open."""
    if run.status not in ("running", "interrupted", "failed"):
        return []
    steps = [_of_step(run, view, step) for step in run.history.open.values()]
    if steps or run.status != "running":
        return steps
    doing = _doing(run, view, None)
    return [Activity("Between steps", None, "", doing)] if doing else []


def _of_step(run: Stored, view: View, step: Step) -> Activity:
    doing = "Interrupted. A resume continues it."
    if run.status == "running":
        doing = _doing(run, view, step.number) or "Working"
    if not step.number:
        return Activity("The start", None, "", "Evaluating" if run.status == "running" else doing)
    return Activity(f"Step {step.number}", step.choice.parent, one_line(view.aim(step), 200), doing)


def _doing(run: Stored, view: View, step: int | None) -> str:
    history = run.history
    if (last := history.latest.get(step)) is None:
        return "" if step is None else view.doing_after.get("", "")
    if last["kind"] == "reserve" and last["t"] > history.resumed_at:
        return f"Waiting for a model or an agent, for {duration(int(history.seconds - last['t']))}"
    if last["kind"] != "receipt":
        return "" if step is None else "About to ask again"
    if "hold" in last and (tools := calls.tools(last)):
        return f"Using tools: {tools}"
    return view.doing_after.get(last["what"], "")
