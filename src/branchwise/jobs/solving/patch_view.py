"""Show a `solve --check` run in reports: its attempts, its verdict and its patch."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

from branchwise.engine.journal.records import Facts
from branchwise.engine.masking import MASK
from branchwise.engine.node import Node
from branchwise.engine.tasks import block_on
from branchwise.engine.text import one_line, plural
from branchwise.engine.values import canonical
from branchwise.evaluators.tests.scoring import CAUSES, OF_OWN_TEST
from branchwise.jobs import repository_view
from branchwise.jobs.solving import SUCCESSES, patch_evidence, tests_view
from branchwise.repo import summaries
from branchwise.repo.git.branches import reach
from branchwise.report.format import error_cause, nothing_scored, reference
from branchwise.runs.attempt import MAX_PATCH, attempt
from branchwise.runs.evidence import RunEvidence
from branchwise.runs.stored import Stored
from branchwise.runs.view import Description, Shown, Verdict


class PatchView(repository_view.RepositoryView):
    noun, state_title, feedback_title = "attempt", "Change", "Check"
    doing_after: ClassVar[Mapping[str, str]] = {
        "": "Getting ready",
        "tool": "Using tools",
        "answer": "Using tools",
        "edit": "Running the check",
        "refill": "Trying fillings",
        "filling": "Trying fillings",
    }

    def node(self, node: Node) -> Shown:
        data = attempt(node)
        cause = error_cause(node) or CAUSES.get(data.get("cause", ""))
        if node.duplicate_of is not None:
            cause = "The same files as an earlier attempt"
        return Shown(
            _label(node), data.get("account", ""), cause, _outcome(node),
            branch=node.state["branch"], diff=data.get("diff", ""), output=data.get("output", ""),
            reflection=data.get("reflection", ""), reward=data.get("reward"),
            patch=data.get("patch", ""),
        )  # fmt: skip

    def verdict(self, run: Stored) -> Verdict:
        if (best := _returned(run)) is None:
            return Verdict(reasons(run))
        commands = list[tuple[str, str]]()
        if best.id:
            git, name = block_on(reach(run, best))
            if name is not None:
                commands.append(("Read", f"{git} diff {run.identity['base'][:12]} {name}"))
                if run.status in SUCCESSES:
                    commands.append(("Apply", f"branchwise apply {reference(run.folder)}"))
        commands += patch_evidence.commands(run)
        steps = ((node.id, attempt(node).get("account")) for node in best.path())
        check = "Check", one_line(run.identity["check"], 200)
        return Verdict(
            reasons(run),
            product=_exact_patch(run, best), commands=commands,
            table=patch_evidence.table(run),
            path=[(f"Step {number}", one_line(text, 300)) for number, text in steps if text],
            warnings=run.end.get("warnings", ()),
            facts=[
                *patch_evidence.facts(run), *repository_view.left_out(best), check,
                *repository_view.agent(run),
            ],
        )  # fmt: skip

    def best_result(self, run: Stored) -> Node | None:
        best = super().best_result(run)
        return None if best and patch_evidence.is_refused(run, best) else best

    def evidence(self, run: Stored) -> RunEvidence:
        return tests_view.evidence(run)

    def advice(self, run: Stored) -> tuple[str, ...]:
        return "hint", "reject", "stop"

    def proven(self, run: Stored) -> Node | None:
        successes = (end for end in reversed(run.history.ends) if end["status"] in SUCCESSES)
        return next((_of_end(run, end) for end in successes), None)

    def whole_change(self, run: Stored, node: Node) -> str:
        return super().whole_change(run, (_returned(run) if node is run.best else None) or node)

    def worth_keeping(self, run: Stored) -> list[Node | None]:
        return [run.best, self.proven(run)]

    def describe(self, run: Stored, node: Node) -> Description:
        won = run.as_won_by(node)
        run, whole = (won, _of_end(won, won.end)) if won else (run, node)
        accounts = [text for each in node.path() if (text := attempt(each).get("account"))]
        changes, cause = summaries.without_causes(accounts)
        passes = bool(won) or attempt(node).get("cause") in ("", *OF_OWN_TEST)
        passed, total = attempt(node).get("passed", 0), attempt(node).get("total", 0)
        claims = [patch_evidence.of_check(run, passes, passed, total)]
        return Description(
            node.id, changes, claims + (patch_evidence.for_commit(run) if won else []),
            repository_view.files_changed(run, whole), cause, patch_evidence.symptom(run),
            patch_evidence.before_and_after(run, node, passes, is_result=bool(won)), passes=passes,
        )  # fmt: skip

    def result(self, run: Stored) -> dict[str, Any]:
        result = super().result(run)
        if best := _returned(run):
            result["best"] |= self.fields(best) | {"patch": _exact_patch(run, best)}
        return result


VIEW = PatchView()


def reasons(run: Stored) -> list[str]:
    """Explain the run's status, without asking git."""
    if (best := _returned(run)) is None:
        return ["The starting code was not checked."]
    return [_reason(run, best), *patch_evidence.reasons(run)]


def _returned(run: Stored) -> Node | None:
    return _of_end(run, run.end) if run.status in SUCCESSES else run.best


def _of_end(run: Stored, end: Facts) -> Node:
    """Return the attempt that an end record names, with the test that it was confirmed with."""
    node = run.history.tree[end["best"]]
    if end.get("commit", node.state["commit"]) == node.state["commit"]:
        return node
    returned = copy.copy(node)
    returned.text = canonical(node.state | {"branch": end["branch"], "commit": end["commit"]})
    returned.data = {**attempt(node), "patch": ""}
    return returned


def _exact_patch(run: Stored, node: Node) -> str:
    """Read the patch from git. If that has lost it, use the journal's copy if it is exact."""
    kept = attempt(node).get("patch", "")
    is_exact = len(kept) < MAX_PATCH and MASK not in kept
    return repository_view.patch_from_git(run, node) or (kept if is_exact else "")


def _label(node: Node) -> str:
    summary = one_line(attempt(node).get("account", ""), 60)
    if not node.id:
        return f"starting code: {_outcome(node)}"
    return f"{_outcome(node)}: {summary}" if summary and not node.error else _outcome(node)


def _outcome(node: Node) -> str:
    data = attempt(node)
    if node.duplicate_of is not None:
        return f"the same as {node.duplicate_of}"
    if node.error:
        return one_line(node.error)
    tests = f"{data['passed']}/{data['total']} tests" if data["total"] else ""
    if data["cause"] in ("", "failing"):
        return tests or ("fails" if data["cause"] else "passes")
    return CAUSES[data["cause"]].lower() + (tests and f" ({tests})")


def _reason(run: Stored, best: Node) -> str:
    data, name = attempt(best), f"Attempt {best.id}" if best.id else "The starting code"
    tests = f", with {plural(data['total'], 'test')}," if data.get("total") else ","
    if left_out := patch_evidence.left_out(run):
        tests = f", apart from {plural(len(left_out), 'test')} left out,"
    if run.status == "self_tested":
        return (
            f"{name} passes a test that a model wrote, and that your starting code fails. In a"
            f" fresh worktree it also passed your check{tests.rstrip(',')}."
        )
    if run.status == "solved":
        return f"{name} passed your check{tests} and again in a fresh worktree."
    if all(node.score is None for node in run.history.tree.nodes[1:]):
        return nothing_scored(run, VIEW)
    if not (best.id or data["cause"]):
        return "Your check passes already, and no attempt brought a fix with a test of the bug."
    if not best.id:
        return f"No attempt did better than the {_label(best)}."
    rank = "best" if VIEW.best_result(run) else "closest"
    return f"The {rank} is attempt {best.id}: {_outcome(best)}."
