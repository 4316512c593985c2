"""Show an `improve` run in reports: its experiments, its verdict and the evidence for that."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.engine.steps import Step
from branchwise.engine.tasks import block_on
from branchwise.engine.text import one_line
from branchwise.evaluators.metric.schema import unit_of
from branchwise.evaluators.metric.significance import LEVEL, tolerated
from branchwise.evaluators.metric.wins import changes_in, gain
from branchwise.jobs import repository_view
from branchwise.jobs.improving import tables
from branchwise.repo import summaries
from branchwise.repo.git.branches import reach
from branchwise.report.causes import cause_in
from branchwise.report.format import Scale, error_cause, nothing_scored, number, pair, reference
from branchwise.runs.attempt import attempt, is_withdrawn, standing, summary, winner
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored
from branchwise.runs.view import Shown, Verdict

_MAX_VALUES = 8


class ImproveView(repository_view.RepositoryView):
    noun, state_title = "experiment", "Idea"
    extras = ("verification", "kept")
    doing_after: ClassVar[Mapping[str, str]] = {
        "": "Getting ready",
        "tool": "Using tools",
        "edit": "Checking and measuring its change",
        "merge": "Checking and measuring the merge",
        "check": "Measuring its change",
        "metric": "Measuring its change",
        "fresh metric": "Measuring a would-be winner again",
        "fresh holdout": "Measuring a would-be winner on the holdout",
    }

    def node(self, node: Node) -> Shown:
        state, data = node.state, attempt(node)
        cause = cause_in(node.error or "", data.get("output", "")) or error_cause(node)
        note = cause or one_line(node.feedback, 120)
        if node.duplicate_of is not None:
            note = note or f"the same files as {node.duplicate_of}"
        label = (one_line(summary(node), 70) if node.id else "baseline") + (note and f" ({note})")
        samples, diff = data.get("samples", ()), data.get("diff", "")
        return Shown(
            label, summary(node), cause,
            figures=", ".join(map(number, samples)) if len(set(samples)) > 1 else "",
            branch=state["branch"], diff=diff, output=data.get("output", ""),
            patch=data.get("whole_diff", diff if node.depth == 1 else ""),
        )  # fmt: skip

    def aim(self, step: Step) -> str:
        step_input = step.input or {}
        return str(step_input.get("account") or step_input.get("idea") or step.choice.action)

    def verdict(self, run: Stored) -> Verdict:
        best, tree, reasons = run.best, run.history.tree, _reasons(run)
        path, commands = changes_in(tree, best) if best else [], list[tuple[str, str]]()
        resumable = "subject" in run.history.header["config"]
        if best and path:
            git, name = block_on(reach(run, best))
            if name is None:
                reasons.append(f"The branch and the commit of experiment {best.id} are gone.")
                resumable = resumable and best is not winner(run.history)
            else:
                commands.append(("Read", f"{git} diff {tree[0].state['commit'][:12]} {name}"))
                if run.status == "improved":
                    commands.append(("Merge", f"{git} merge {name}"))
                    commands.append(("Apply", f"branchwise apply {reference(run.folder)} --commit"))
        confirmed = self.proven(run)
        if confirmed and run.status != "improved":
            git, name = block_on(reach(run, confirmed))
            reasons.append(f"Experiment {confirmed.id} was confirmed before, and stands.")
            commands += [("Merge", f"{git} merge {name}")] if name else []
        answer = "\n".join(f"#{node.id}: {summary(node)}" for node in path)
        samples = attempt(tree[0]).get("samples") if len(tree) else None
        return Verdict(
            reasons,
            answer or "The baseline",
            product=None if run.status in ("improved", "unchanged") else "",
            path=[(f"Idea {node.id}", one_line(summary(node), 300)) for node in path],
            commands=commands,
            notes=_notes(run),
            warnings=run.end.get("warnings", ()),
            table=tables.cases(run),
            bounds=tables.bounds(run),
            facts=repository_view.left_out(best) + _facts(run),
            noise=(min(samples), max(samples)) if samples else None,
            resumable=resumable,
        )

    def advice(self, run: Stored) -> tuple[str, ...]:
        is_of_the_command = "subject" in run.history.header["config"]
        return ("hint", "try", "reject", "stop") if is_of_the_command else ()

    def fields(self, node: Node) -> dict[str, Any]:
        return super().fields(node) | _figures(node)

    def proven(self, run: Stored) -> Node | None:
        end = standing(run.history.ends, run.history.tree)
        return winner(run.history) if end and end["best"] not in rejected_nodes(run) else None

    def commit_message(self, run: Stored, node: Node) -> str:
        tree, end = run.history.tree, standing(run.history.ends, run.history.tree)
        score = attempt(node)["withdrawn"]["score"] if is_withdrawn(node) else node.score
        changes = sorted(changes_in(tree, node), key=lambda each: -gain(tree, each))
        figures = [f"{pair(tree[0].score, score)} in the search, unconfirmed."]
        if end and end["best"] == node.id:
            names = {"metric": "Measured again", "holdout": "On the holdout"}
            found = ((title, end["verification"].get(name)) for name, title in names.items())
            figures = [
                f"{title}: {_comparison(facts, tree.objective)}." for title, facts in found if facts
            ]
        if metric := run.identity.get("metric"):
            better = "higher" if tree.maximize else "lower"
            unit = unit_of(tree) and f", in {unit_of(tree)}"
            figures.insert(0, f"The metric is `{one_line(metric, 200)}`{unit}; {better} is better.")
        return summaries.of_several(list(map(summary, changes)), run.objective, figures)

    def worth_keeping(self, run: Stored) -> list[Node | None]:
        """Keep the winner, the best node, and an unverified leader that may still beat them.

        Keep rejected nodes too, since a resume recognizes their changes by their commits.
        """
        tree, rejected = run.history.tree, rejected_nodes(run)
        leading = tree.objective.best(node for node in tree.nodes[1:] if node.id not in rejected)
        if run.status == "improved" and self.proven(run):
            leading = None
        return [winner(run.history), run.best, leading, *(tree[number] for number in rejected)]

    def result(self, run: Stored) -> dict[str, Any]:
        root = next(iter(run.history.tree), Node(None, ""))
        more = {"baseline": {"score": root.score} | _figures(root)}
        return super().result(run) | more


VIEW = ImproveView()


def _figures(node: Node) -> dict[str, Any]:
    return {"metrics": node.metrics or {}, "cases": node.cases or {}}


def _facts(run: Stored) -> list[tuple[str, str]]:
    identity, tree = run.identity, run.history.tree
    metric = one_line(identity.get("metric") or "Your own evaluator", 200)
    if name := identity.get("metric_name"):
        metric += f" (its {one_line(name)})"
    if unit := len(tree) and unit_of(tree):
        metric += f", in {unit}"
    facts = [("Metric", f"{metric}; {'higher' if tree.maximize else 'lower'} is better")]
    checks = [one_line(identity["check"], 200)] if identity.get("check") else []
    if final := identity.get("final_check"):
        checks.append(f"for a winner only, {one_line(final, 200)}")
    facts.append(("Check", "; ".join(checks) or "None, so only the metric has judged the changes"))
    if holdout := identity.get("holdout"):
        facts.append(("Holdout", one_line(holdout, 200)))
    return facts + repository_view.agent(run)


def _notes(run: Stored) -> list[tuple[str, list[str]]]:
    notes = run.history.notes
    tried = {step.input.get("idea") for step in run.history.steps if step.input and step.nodes}
    ideas = {note["id"]: note["text"] for note in notes if note["topic"] == "idea"}
    fallbacks = [f"{n['purpose']}: {n['cause']}" for n in notes if n["topic"] == "fallback"]
    untried = [idea for idea in ideas.values() if idea not in tried]
    return [
        ("Kept files", run.end.get("kept", [])),
        ("Ideas not tried", untried),
        ("Unusable choices by a model", fallbacks),
    ]


def _comparison(facts: dict[str, Any], objective: Objective) -> str:
    """Work the gain out from the figures as they are shown, so that a reader gets the same."""
    if facts["deterministic"]:
        return f"{pair(facts['baseline'], facts['best'])}, the same every time"
    scale = Scale(facts["baseline"], facts["best"], *facts["interval"])
    old, new, low, high = map(scale.rounded, [facts["baseline"], facts["best"], *facts["interval"]])
    gain = new - old if objective.maximize else old - new
    spread = "range" if tolerated(facts["repeats"], LEVEL) < 0 else "99% interval"
    return (
        f"{scale(old)} → {scale(new)}, a gain of {scale(gain)} ({spread} {scale(min(low, gain))} to"
        f" {scale(max(high, gain))}; {facts['repeats']} interleaved measurements a side)"
    )


def _factor(facts: dict[str, Any]) -> str:
    scale = Scale(facts["baseline"], facts["best"], *facts["interval"])
    low, high = sorted(float(scale.rounded(facts[side])) for side in ("baseline", "best"))
    return f" That is a factor of {high / low:,.1f}." if 0 < 1.5 * low <= high else ""


def _reasons(run: Stored) -> list[str]:
    tree, best, check = run.history.tree, run.best, run.end.get("verification") or {}
    if best is None or not best.id or (tree[0].feasible and tree.best is tree[0]):
        return [_no_gain(run)]
    reasons = []
    if metric := check.get("metric"):
        reasons.append(f"Measured again: {_comparison(metric, tree.objective)}.")
        if run.status == "improved":
            reasons[-1] += _factor(metric)
        searched = pair(tree[0].score, best.score)
        if pair(metric["baseline"], metric["best"]) != searched:
            is_same = number(metric["baseline"]) == number(tree[0].score)
            reasons.append(
                f"The {'best' if is_same else 'baseline'} has two figures because readings vary: in"
                f" the search it was {searched}. A search favours lucky readings, so only the fresh"
                " ones count."
            )
    else:
        scores = pair(best.score, tree[0].score, " against ")
        reasons.append(f"Experiment {best.id} scored {scores}, unconfirmed.")
    for bound in metric.get("mended", ()) if metric and check["confirmed"] else ():
        reasons.insert(0, f"The baseline breaks the bound {bound}, and the winner meets it.")
    if metric and (values := list(metric.get("metrics", {}).items())[:_MAX_VALUES]):
        changes = (f"{one_line(n)} {pair(v['baseline'], v['best'])}" for n, v in values)
        hidden = len(metric["metrics"]) - len(values)
        more = f", and {hidden:,} more" if hidden else ""
        reasons.append(f"Beside the score: {', '.join(changes)}{more}.")
    if holdout := check.get("holdout"):
        reasons.append(f"On the holdout: {_comparison(holdout, tree.objective)}.")
    elif metric and metric["deterministic"]:
        reasons.append("It was not checked on other data; --holdout does that.")
    if check.get("final_check"):
        reasons.append("It passed the final check.")
    if check.get("doubt"):
        reasons.append(check["doubt"])
    reasons += _rivals(run, best, check)
    if files := run.end.get("kept"):
        place, here = run.folder / "kept", Path.cwd()
        place = place.relative_to(here) if place.is_relative_to(here) else place
        reasons.append(f"Kept in {place}: {one_line(', '.join(files), 200)}")
    if size := attempt(best).get("size"):
        reasons.append(f"The change: {size}.")
    return reasons


def _no_gain(run: Stored) -> str:
    tree = run.history.tree
    if all(node.score is None for node in tree.nodes[1:]):
        return nothing_scored(run, VIEW)
    if not tree[0].feasible:
        return f"Neither the baseline nor any experiment is within bounds. {tree[0].feedback}"
    beyond = (n for n in tree if not n.feasible and tree.objective.better(n.score, tree[0]))
    if node := max(beyond, key=lambda node: tree.objective.merit(node.score), default=None):
        scored = f"Experiment {node.id} scored {number(node.score)}. {node.feedback}"
        return f"No experiment within bounds beat the baseline, {number(tree[0].score)}. {scored}"
    return f"No experiment beat the baseline, {number(tree[0].score)}."


def _rivals(run: Stored, best: Node, check: dict[str, Any]) -> list[str]:
    """Explain why the experiment with the best score is not the winner."""
    rejected = {each["id"]: each["doubt"] for each in check.get("rejected", ())}
    lines = [
        f"Experiment {node} was not confirmed. {one_line(doubt, 300)}"
        for node, doubt in rejected.items()
        if node != best.id
    ]
    if check.get("simpler_than") is not None:
        rival = run.history.tree[check["simpler_than"]]
        lines.append(
            f"Experiment {rival.id} scored {number(rival.score)}, which is no better beyond noise,"
            " with a larger change."
        )
    return lines
