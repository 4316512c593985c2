"""An `improve` run in reports."""

import contextlib
import shlex
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.tasks import block_on
from branchwise.engine.text import one_line
from branchwise.engine.tree import Node
from branchwise.improve.branches import locate
from branchwise.improve.data import experiment
from branchwise.report.format import error_cause, nothing_scored, number
from branchwise.runs.stored import Stored
from branchwise.runs.view import Shown, Verdict, View


class ImproveView(View):
    noun, state_title, measured = "experiment", "Idea", True
    extras = ("verification",)

    def node(self, node: Node) -> Shown:
        state, data, cause = node.state, experiment(node), error_cause(node)
        label = one_line(state["idea"], 70) + (f" ({cause})" if cause else "")
        return Shown(
            label if node.id else "baseline", state["idea"], cause,
            branch=state["branch"], diff=data.get("diff", ""), output=data.get("output", ""),
        )  # fmt: skip

    def verdict(self, run: Stored) -> Verdict:
        best, tree, grounds = run.best, run.history.tree, _grounds(run)
        path, commands = best.path()[1:] if best else [], list[tuple[str, str]]()
        resumable = "subject" in run.history.header["config"]
        if best and path:
            git, name = block_on(_reach(run, best))
            if name is None:
                grounds.append(f"The branch and the commit of experiment {best.id} are gone.")
                resumable = resumable and best is not tree.best
            else:
                commands.append(("Read", f"{git} diff {tree[0].state['commit'][:12]} {name}"))
                if run.status == "improved":
                    commands.append(("Merge", f"{git} merge {name}"))
        answer = "\n\n".join(f"#{node.id}: {node.state['idea']}" for node in path)
        samples = experiment(tree[0]).get("samples") if len(tree) else None
        return Verdict(
            grounds,
            answer or "The baseline",
            product=None if run.status in ("improved", "unchanged") else "",
            path=[(f"Idea {node.id}", one_line(node.state["idea"], 300)) for node in path],
            commands=commands,
            asides=_asides(run),
            noise=(min(samples), max(samples)) if samples else None,
            resumable=resumable,
        )

    def fields(self, node: Node) -> dict[str, Any]:
        return {"branch": node.state["branch"], "commit": node.state["commit"]}

    def result(self, run: Stored) -> dict[str, Any]:
        tree = run.history.tree
        return super().result(run) | {"baseline": {"score": tree[0].score if len(tree) else None}}


VIEW = ImproveView()


async def _reach(run: Stored, node: Node) -> tuple[str, str | None]:
    """How to call git on the run's repository, and the name of the node's commit there now."""
    top = Path(run.identity["repository"])
    branch, commit = node.state["branch"], node.state["commit"]
    name: str | None = branch
    with contextlib.suppress(InputError, Outage):  # a report can be read on any machine
        repository = await locate(run)
        top = repository.top
        if (await repository.branches(branch)).get(branch) != commit:
            name = None if await repository.lacking([commit]) else commit[:12]
    return "git" if Path.cwd().is_relative_to(top) else f"git -C {shlex.quote(str(top))}", name


def _asides(run: Stored) -> list[tuple[str, list[str]]]:
    notes, tried = run.history.notes, {node.state["idea"] for node in run.history.tree}
    ideas = {note["id"]: note["text"] for note in notes if note["topic"] == "idea"}
    fallbacks = [f"{n['purpose']}: {n['cause']}" for n in notes if n["topic"] == "fallback"]
    untried = [idea for idea in ideas.values() if idea not in tried]
    return [("Ideas not tried", untried), ("Unusable choices by a model", fallbacks)]


def _comparison(facts: dict[str, Any]) -> str:
    scores = f"{number(facts['baseline'])} → {number(facts['best'])}"
    if facts["deterministic"]:
        return f"{scores}, the same every time"
    low, high = facts["interval"]
    return (
        f"{scores}, a gain of {facts['gain']:.3g} (99% interval {low:.3g} to {high:.3g}; "
        f"{facts['repeats']} interleaved measurements a side)"
    )


def _grounds(run: Stored) -> list[str]:
    tree, best, check = run.history.tree, run.best, run.end.get("verification") or {}
    if best is None or tree.best is None or not tree.best.id:
        if all(node.score is None for node in tree.nodes[1:]):
            return [nothing_scored(run, VIEW)]
        return [f"No experiment beat the baseline, {number(tree[0].score)}."]
    grounds = []
    if metric := check.get("metric"):
        grounds.append(f"Measured again: {_comparison(metric)}.")
        ratio = sorted([metric["baseline"], metric["best"]])
        if run.status == "improved" and 0 < 1.5 * ratio[0] <= ratio[1]:
            grounds[-1] += f" That is a factor of {ratio[1] / ratio[0]:,.1f}."
    else:
        scores = f"{number(best.score)} against {number(tree[0].score)}"
        grounds.append(f"Experiment {best.id} scored {scores}, unconfirmed.")
    if holdout := check.get("holdout"):
        grounds.append(f"On the holdout: {_comparison(holdout)}.")
    elif metric and metric["deterministic"]:
        grounds.append("It was not checked on other data; --holdout does that.")
    if check.get("doubt"):
        grounds.append(check["doubt"])
    if size := experiment(best).get("size"):
        grounds.append(f"The change: {size}.")
    return grounds
