"""Show an `improve` run in reports: its experiments, its verdict and the evidence for that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from branchwise.engine.node import Node
from branchwise.engine.steps import Step
from branchwise.engine.tasks import block_on
from branchwise.engine.text import one_line
from branchwise.evaluators.metric.constraints import bound_of
from branchwise.evaluators.metric.schema import unit_of
from branchwise.jobs import repository_view
from branchwise.jobs.improving import (
    behaviour,
    benchmark_view,
    changes_view,
    measurements_view,
    tables,
)
from branchwise.jobs.improving.reasons import comparison, explained
from branchwise.repo import summaries
from branchwise.repo.git.branches import reach
from branchwise.report.causes import cause_in
from branchwise.report.format import error_cause, number, pair, reference
from branchwise.runs.attempt import attempt, is_withdrawn, standing, summary, winner
from branchwise.runs.evidence import RunEvidence
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored
from branchwise.runs.view import Description, Shown, Verdict


class ImproveView(repository_view.RepositoryView):
    noun, state_title, table_title = "experiment", "Idea", "Cases"
    extras = ("verification", "kept", "parts", "earlier")
    doing_after: ClassVar[Mapping[str, str]] = {
        "": "Getting ready",
        "tool": "Using tools",
        "answer": "Using tools",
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
        figures = [measurements_view.sentence(node)]
        if len(set(samples)) > 1:
            median = "Its score is the median of these readings:"
            lead = "Its own readings were" if figures[0] else median
            figures.append(f"{lead} {', '.join(map(number, samples))}.")
        return Shown(
            label, summary(node), cause, figures=" ".join(filter(None, figures)),
            branch=state["branch"], diff=diff, output=data.get("output", ""),
            patch=data.get("whole_diff", diff if node.depth == 1 else ""),
        )  # fmt: skip

    def aim(self, step: Step) -> str:
        step_input = step.input or {}
        return str(step_input.get("account") or step_input.get("idea") or step.choice.action)

    def verdict(self, run: Stored) -> Verdict:
        best, tree, reasons = run.best, run.history.tree, explained(run, self)
        reasons += changes_view.reasons(run) + behaviour.reasons(run) + benchmark_view.reasons(run)
        path, commands = changes_view.rows(run), list[tuple[str, str]]()
        resumable = "subject" in run.history.header["config"]
        if best and best.id:
            git, name = block_on(reach(run, best))
            if name is None:
                reasons.append(f"The branch and the commit of experiment {best.id} are gone.")
                resumable = resumable and best is not winner(run.history)
            else:
                start = self.start_of_change(run, best)
                commands.append(("Read", f"{git} diff {start[:12]} {name}"))
                if run.status == "improved":
                    commands.append(("Merge", f"{git} merge {name}"))
                    commands.append(("Apply", f"branchwise apply {reference(run.folder)} --commit"))
        confirmed = self.proven(run)
        if confirmed and run.status != "improved":
            git, name = block_on(reach(run, confirmed))
            reasons.append(f"Experiment {confirmed.id} was confirmed before, and stands.")
            commands += [("Merge", f"{git} merge {name}")] if name else []
        answer = "\n".join(f"{label}: {text}" for label, text in changes_view.rows(run, 2000))
        samples = attempt(tree[0]).get("samples") if len(tree) else None
        return Verdict(
            reasons,
            answer or "The baseline",
            product=None if run.status in ("improved", "unchanged") else "",
            path=path,
            commands=commands,
            notes=_notes(run) + behaviour.notes(run),
            warnings=run.end.get("warnings", ()),
            table=tables.cases(run),
            bounds=tables.bounds(run),
            facts=repository_view.left_out(best) + _facts(run) + behaviour.facts(run),
            noise=(min(samples), max(samples)) if samples else None,
            resumable=resumable,
        )

    def best_result(self, run: Stored) -> Node | None:
        """Once the run has ended without a confirmed gain, it has no result."""
        return None if run.status == "unchanged" else super().best_result(run)

    def evidence(self, run: Stored) -> RunEvidence:
        best = self.best_result(run)
        shares = changes_view.shares(run, best) if best else []
        return RunEvidence(comparisons=measurements_view.comparisons(run), shares=shares)

    def directions(self, run: Stored) -> dict[str, str]:
        """Give the direction of the objective, and of each metric with a bound on one side."""
        bounds = [bound_of(text, "") for text in run.identity.get("require") or ()]
        sides = {(bound.name, bound.objective.maximize) for bound in bounds}
        known = {name: is_max for name, is_max in sides if (name, not is_max) not in sides}
        if name := run.identity.get("metric_name"):
            known[name] = run.history.tree.maximize
        return {name: "max" if is_max else "min" for name, is_max in known.items()}

    def start_of_change(self, run: Stored, node: Node) -> str:
        earlier = run.end.get("earlier") if node is run.best else None
        return str(earlier["start"] if earlier else run.history.tree[0].state["commit"])

    def advice(self, run: Stored) -> tuple[str, ...]:
        is_of_the_command = "subject" in run.history.header["config"]
        return ("hint", "try", "reject", "stop") if is_of_the_command else ()

    def fields(self, node: Node) -> dict[str, Any]:
        return super().fields(node) | _figures(node)

    def proven(self, run: Stored) -> Node | None:
        end = standing(run.history.ends, run.history.tree)
        return winner(run.history) if end and end["best"] not in rejected_nodes(run) else None

    def describe(self, run: Stored, node: Node) -> Description:
        tree, end = run.history.tree, standing(run.history.ends, run.history.tree)
        score = attempt(node)["withdrawn"]["score"] if is_withdrawn(node) else node.score
        end = end if end and end["best"] == node.id else {}
        figures = [f"{pair(tree[0].score, score)} in the search, unconfirmed."]
        if end:
            names = {"metric": "Measured again", "holdout": "On the holdout"}
            found = ((title, end["verification"].get(name)) for name, title in names.items())
            figures = [
                f"{title}: {comparison(facts, tree.objective)}." for title, facts in found if facts
            ]
        if metric := benchmark_view.identity(run).get("metric"):
            better = "higher" if tree.maximize else "lower"
            unit = unit_of(tree) and f", in {unit_of(tree)}"
            figures.insert(0, f"The metric is `{one_line(metric, 200)}`{unit}; {better} is better.")
        changes, remarks = changes_view.for_commit(run, node, end)
        figures += remarks + behaviour.for_commit(run, node) + benchmark_view.for_commit(run)
        changes, cause = summaries.without_causes(changes or [summary(node)])
        files = repository_view.files_changed(run, node, self.start_of_change(run, node))
        cases = tables.cases(replace(run, end=end))
        symptom = f"The metric was {number(tree[0].score)} {unit_of(tree)}".strip() + "."
        return Description(node.id, changes, figures, files, cause, symptom, cases=cases)

    def worth_keeping(self, run: Stored) -> list[Node | None]:
        """Keep the winner, the best node, and an unverified leader that may still beat them.

        Keep rejected nodes too, since a resume recognizes their changes by their commits. Keep
        the node that a winner was made smaller from, since a resume may build on that.
        """
        tree, rejected = run.history.tree, rejected_nodes(run)
        leading = tree.objective.best(node for node in tree.nodes[1:] if node.id not in rejected)
        if run.status == "improved" and self.proven(run):
            leading = None
        nodes = [winner(run.history), run.best, leading, *(tree[number] for number in rejected)]
        return nodes + [node.parent for node in nodes if node and "replaces" in attempt(node)]

    def result(self, run: Stored) -> dict[str, Any]:
        root = next(iter(run.history.tree), Node(None, ""))
        more = {"baseline": {"score": root.score} | _figures(root)}
        return super().result(run) | more | changes_view.result(run) | benchmark_view.result(run)


VIEW = ImproveView()


def _figures(node: Node) -> dict[str, Any]:
    return {"metrics": node.metrics or {}, "cases": node.cases or {}}


def _facts(run: Stored) -> list[tuple[str, str]]:
    identity, tree = benchmark_view.identity(run), run.history.tree
    metric = one_line(identity.get("metric") or "Your own evaluator", 200)
    if name := identity.get("metric_name"):
        metric += f" (its {one_line(name)})"
    if unit := len(tree) and unit_of(tree):
        metric += f", in {unit}"
    facts = [("Metric", f"{metric}; {'higher' if tree.maximize else 'lower'} is better")]
    checks = [one_line(identity["check"], 200)] if identity.get("check") else []
    if final := identity.get("final_check"):
        checks.append(f"for a winner only, {one_line(final, 200)}")
    none = "None" if behaviour.facts(run) else "None, so only the metric has judged the changes"
    facts.append(("Check", "; ".join(checks) or none))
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
