"""Fail a change that would win on the metric, but behaves differently from the baseline.

The checks are the user's --same, and each reviewer's probe that has shown a real difference.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip, one_line
from branchwise.env.base import Call
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion
from branchwise.evaluators.behaviour.evidence import Evidence, Probe, reviews
from branchwise.evaluators.behaviour.outputs import CompareOutputs, Finding
from branchwise.evaluators.metric import kept
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.rejected import withdraw
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.runs.attempt import Attempt, is_withdrawn

log = logging.getLogger("branchwise")
_SAME = "output of --same"  # the name under which the run stores the baseline's digest
_MAX_SOURCE = 1200  # characters of a probe's files that go with a failure


class Check(NamedTuple):
    probe: Probe
    node: int | None = None  # for which a reviewer wrote it
    difference: str = ""  # that it showed there

    @property
    def name(self) -> str:
        command = f"`{one_line(self.probe['command'], 200)}`"
        return command if self.node is None else f"the probe {command}"

    def failure(self, diff: str = "") -> CodeEvaluation:
        source = "\n".join(f"{path}:\n{text}" for path, text in self.probe["files"].items())
        output = f"{diff or self.difference}\n\n{clip(source, _MAX_SOURCE)}".strip()
        return CodeEvaluation(
            error=f"The output of {self.name} differs from the baseline's.",
            data=Attempt(output=output, difference={"probe": self.node}),
        )


class SameBehaviour:
    """An `Evaluator` around that of the metric."""

    def __init__(self, metric: MetricEvaluator, project: Project) -> None:
        self.metric, self._project = metric, project
        self._run, self._environment = metric.meter.run, metric.meter.environment

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        evaluation = await self.metric.baseline(scope, workspace)
        if command := self._project.commands.get("same"):
            probe = Probe(command=command, files={}, expected="", unwanted="")
            finding = await self._compare(probe, workspace)
            if finding["kind"] == "differs":
                finding["text"] = f"prints differently in two worktrees.\n{finding['text']}"
            if finding["kind"] != "same":
                raise BrokenBaseline(
                    f"--same {finding['text']}\nIt must succeed on the baseline, and always print"
                    " the same there: no times, addresses or unseeded random values."
                )
            self._run.state.learn(_SAME, finding["old"])
            dirty = await self._environment.run(Call(Workspace.dirty_files), workspace)
            written = self._project.policy.outermost_new(dirty)
            evaluation.data["products"] = sorted({*evaluation.data["products"], *written})
        return evaluation

    async def evaluate(
        self, scope: Scope, workspace: Workspace, parent: Node, test_command: str = ""
    ) -> CodeEvaluation:
        evaluation = await self.metric.evaluate(scope, workspace, parent)
        for check in self._checks() if self.could_win(evaluation) else ():
            # What a model's probe writes must not stay where an agent works or a metric runs.
            work = partial(self._compare, check.probe, workspace)
            if check.probe["files"]:
                work = partial(self.compare_afresh, check.probe, workspace.head)
            finding = await scope.once("same", [workspace.head, check.node], work)
            if finding["kind"] == "differs":
                return replace(check.failure(finding["text"]), is_reusable=finding["is_reusable"])
        return evaluation

    def could_win(self, evaluation: CodeEvaluation) -> bool:
        return self.metric.could_win(evaluation)

    def is_no_worse(self, evaluation: CodeEvaluation, than: CodeEvaluation) -> bool:
        return self.metric.is_no_worse(evaluation, than)

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        """Confirm winners by the metric, until one also passes each check in a fresh workspace."""
        while True:
            conclusion, evidence = await self.metric.confirm(finalists), Evidence(doubts=[])
            if conclusion.is_confirmed and (winner := conclusion.best):
                evidence = await self._examine_winner(winner)
                if is_withdrawn(winner):
                    self.put_kept_files_away(conclusion)
                    continue
            return conclusion._replace(evidence=conclusion.evidence | {"evidence": evidence})

    async def enforce(self, nodes: list[Node]) -> None:
        """Rule out each of these nodes that could win, and on which a probe shows a difference."""
        tree = self._run.tree
        for check in (check for check in self._checks() if check.node is not None):
            if (reviewed := tree[check.node or 0]).score is not None:
                self._rule_out(reviewed, check)
            rivals = [node for node in nodes if node.id and self.could_win(CodeEvaluation.of(node))]
            try:
                async with in_time(self._run):
                    for node in sorted(rivals, key=lambda node: -tree.objective.merit(node.score)):
                        await self._examine(node, check)
            except Exhausted:
                continue  # A winner is examined in any case.

    def has_passed(self, node: Node, reviewed: int) -> bool:
        """Say whether a node was seen to pass the probe that was written for another."""
        return bool(self._run.state.learned.get(_key(node, reviewed), {}).get("kind") == "same")

    def put_kept_files_away(self, conclusion: Conclusion) -> None:
        """Remove what --keep has copied from a winner that has been ruled out since."""
        if conclusion.best and conclusion.evidence.get("kept") and self._run.plan.folder:
            kept.put_away(self._run.plan.folder, conclusion.best.id)

    async def compare_afresh(self, probe: Probe, commit: str) -> Finding:
        workspace = self._environment.open(commit, fresh=True)
        finding = await self._compare(probe, workspace)
        await workspace.close()
        return finding

    async def _compare(self, probe: Probe, workspace: Workspace) -> Finding:
        task = CompareOutputs(probe, sorted(self._project.policy.hidden))
        async with self.metric.meter.machine_lock():
            finding = await self._environment.run(task, workspace)
        if finding["kind"] == "broken" and probe["expected"] and not probe["files"]:
            raise Outage(
                f"--same worked before, and now {finding['text']}\n"
                "No experiment is at fault. Fix what has changed on the machine, then resume."
            )
        return finding

    def _checks(self) -> Iterator[Check]:
        if command := self._project.commands.get("same"):
            expected = self._run.state.learned[_SAME]
            yield Check(Probe(command=command, files={}, expected=expected, unwanted=""))
        for review in reviews(self._run.state):
            if review["probe"] and review["difference"]:
                yield Check(review["probe"], review["node"], review["difference"])

    async def _examine_winner(self, winner: Node) -> Evidence:
        """Run each check. One that cannot be run is a doubt."""
        evidence = Evidence(doubts=[])
        for check in self._checks():
            try:
                async with in_time(self._run):
                    finding = await self._examine(winner, check)
            except Exhausted:
                late = f"Time ran out before {check.name} could be run on the winner afresh."
                evidence["doubts"].append(late)
                continue
            if finding["kind"] == "differs":
                break
            if finding["kind"] == "broken":
                cause = one_line(finding["text"], 300)
                evidence["doubts"].append(f"It was not checked by {check.name}, which {cause}")
            elif check.node is None:
                evidence["same"] = True
        return evidence

    async def _examine(self, node: Node, check: Check) -> Finding:
        """Run a check on a stored node once, and rule the node out if it differs."""
        work = partial(self.compare_afresh, check.probe, node.state["commit"])
        finding = await self._run.state.learn_once(_key(node, check.node), work)
        if finding["kind"] == "differs":
            self._rule_out(node, check, finding["text"])
        return finding

    def _rule_out(self, node: Node, check: Check, diff: str = "") -> None:
        failure = check.failure(diff)
        log.info("Experiment %d is ruled out. %s", node.id, failure.error)
        withdraw(self._run, node, failure.error or "", failure.data)


def _key(node: Node, reviewed: int | None) -> str:
    return f"{'--same' if reviewed is None else f'the probe of {reviewed}'} on {node.id}"
