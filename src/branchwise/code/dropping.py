"""Find the parts of the leader's change that gain nothing, by measuring it without each of them.

Each trial is compared with the whole change, so that small losses cannot add up. Only the metric
counts here, and not the holdout. A dependence between parts that no name shows is found only by the
user's check, --same or the review.
"""

import logging
import posixpath
import re
from collections.abc import Iterable
from functools import partial
from typing import TypedDict

from branchwise.code.changes import KeptChange, kept_changes
from branchwise.code.problem import CodeProblem
from branchwise.code.proposer import commit_once
from branchwise.engine.journal.records import Facts
from branchwise.engine.masking import without_secrets
from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.env import toolchains
from branchwise.evaluators.base import Evaluator
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.standings import scored
from branchwise.repo import runners, summaries
from branchwise.repo.parts import Change, Edit, Part

log = logging.getLogger("branchwise")
# These go with the rest of a change, though no name need link them to it.
_BOOKKEEPING = re.compile(
    r"(?i)(^|/)(change(s|log)|news|history|licen[cs]e|notice|manifest\.in|\.git\w+)([./]|$)"
)


class _Trial(TypedDict):
    """What became of the change without some parts. It is stored."""

    is_as_good: bool
    loss: float  # 0 unless it was clearly worse


class Dropping:
    """Take parts away one after another. What remains is always compared with the whole change."""

    def __init__(
        self, problem: CodeProblem, metric: MetricEvaluator, judge: Evaluator, leader: Node
    ) -> None:
        self._problem, self._metric, self._judge, self._leader = problem, metric, judge, leader
        self._run, self._tree = problem.run, problem.run.tree
        self._repository, self._base = problem.project.repository, problem.branches.base
        self._changes = kept_changes(self._tree, self._run.queued, leader)
        self._own_edits: dict[int, list[Edit]] = {}  # by experiment
        self._parts: list[Part] = []
        self._dropped: list[Part] = []
        self._remainder = ""  # the tree without those
        self._losses: dict[Part, float] = {}

    async def try_parts(self, most: int) -> None:
        """Measure up to `most` smaller changes. If this is cancelled, its findings so far hold."""
        change = await Change.between(self._repository, self._base, self._leader.state["commit"])
        project = self._problem.project
        is_unchecked = project.commands.keys().isdisjoint(["check", "same"])
        self._parts = await change.parts(lambda p: not project.policy.is_protected(p), is_unchecked)
        if len(self._parts) < 2:
            return
        for each in self._changes:
            self._own_edits[each["id"]] = await self._edits_of(self._tree[each["id"]])
        for part in sorted(filter(self._may_go, self._parts), key=self._known_share)[:most]:
            if len(self._dropped) + 1 == len(self._parts):
                break
            tree = await change.without([*self._dropped, part])
            name = f"{self._leader.id} as {tree}"
            trial = await self._run.state.learn_once(name, partial(self._measure, tree, part))
            if trial["is_as_good"]:
                self._dropped.append(part)
                self._remainder = tree
            elif trial["loss"]:
                self._losses[part] = trial["loss"]

    def shares(self) -> list[Facts]:
        """List the parts that were seen to gain, each with its share of the whole gain."""
        merit = self._tree.objective.merit
        gain = merit(self._leader.score) - merit(self._tree[0].score)
        total = max(gain, sum(self._losses.values()))
        ranked = sorted(self._losses.items(), key=lambda each: -each[1])
        return [{"where": _place(part), "share": loss / total} for part, loss in ranked]

    async def step_input(self) -> Facts | None:
        """Commit what remains, and return the input of the step that makes a node of it.

        The commit follows the baseline, so that git's history has no trace of what was dropped.
        """
        if not self._dropped:
            return None
        changes = [(each["id"], text) for each in self._changes if (text := self._reworded(each))]
        account = f"Experiment {self._leader.id}, without the parts that gain nothing"
        texts = [text for _, text in changes] or [account]
        message = summaries.of_several(texts, self._run.plan.identity["objective"])
        commit = await self._commit(self._remainder, message)
        return {
            "extra": "drop", "replaces": self._leader.id, "commit": commit, "account": account,
            "changes": changes,
        }  # fmt: skip

    async def _commit(self, tree: str, message: str) -> str:
        return await self._repository.commit(tree, [self._base], without_secrets(message))

    async def _edits_of(self, node: Node) -> list[Edit]:
        commits = scored(node.parent or node).state["commit"], node.state["commit"]
        if not self._problem.branches.lost.isdisjoint(commits):
            return []
        return (await Change.between(self._repository, *commits)).changed

    def _may_go(self, part: Part) -> bool:
        """Spare the user's own edits, new tests, and the lists of dependencies and of changes."""
        paths = {edit.path for edit in part}
        users = (own for n, own in self._own_edits.items() if self._tree[n].action == "try")
        return not (
            any(_meet(own, part) for own in users)
            or all(map(runners.is_test, paths))
            or toolchains.used_by(paths)
            or any(_BOOKKEEPING.search(path) and not runners.is_code(path) for path in paths)
        )

    def _known_share(self, part: Part) -> float:
        """Estimate a part's share of the gain from the experiments that made it."""
        share = 0.0
        for each in self._changes:
            if _meet(own := self._own_edits[each["id"]], part):
                share += each["share"] / sum(_meet(own, other) for other in self._parts)
        return share

    async def _measure(self, tree: str, part: Part) -> _Trial:
        log.info("Measuring experiment %d without its change to %s.", self._leader.id, _place(part))
        leader, objective = self._leader, self._tree.objective
        scope = self._run.scope.child(f"drop-{leader.id}-{tree}")

        async def commit() -> dict[str, str]:
            return {"commit": await self._commit(tree, "Drop a part\n")}

        made = (await commit_once(scope, "drop", self._repository, commit))["commit"]
        paired = await self._metric.compare(scope, made, leader)
        if not paired or paired["verdict"] == "unclear":
            return _Trial(is_as_good=False, loss=0.0)
        loss = max(0.0, objective.merit(leader.score) - objective.merit(paired["score"]))
        misses_target = objective.reached(leader.score) and not objective.reached(paired["score"])
        if paired["verdict"] == "worse" or misses_target:
            return _Trial(is_as_good=False, loss=loss)
        # This takes no new readings, and holds it to the bounds, to --same and to the probes.
        workspace = self._problem.environment.open(made)
        evaluation = await self._judge.evaluate(scope.child("judge"), workspace, leader)
        await workspace.release()
        return _Trial(is_as_good=evaluation.score is not None and evaluation.feasible, loss=0.0)

    def _reworded(self, change: KeptChange) -> str:
        """Return what is still true of an experiment's summary, if any of its change remains."""
        own, summary = self._own_edits[change["id"]], change["summary"]
        gone = [edit for edit in own if any(_meet([edit], part) for part in self._dropped)]
        remaining = [edit for part in self._parts if part not in self._dropped for edit in part]
        if not gone:
            return summary
        if not (kept := [edit for edit in own if _meet([edit], remaining)]):
            return ""
        if rest := summaries.without_mentions(summary, _names(gone) - _names(kept)):
            return f"{rest.rstrip('.')}. (Only the change to {_place(kept)} is kept.)"
        return f"Change {_place(kept)}"


def _meet(these: Iterable[Edit], those: Iterable[Edit]) -> bool:
    return any(one.overlaps(other) for one in these for other in those)


def _names(edits: list[Edit]) -> set[str]:
    files = {posixpath.basename(edit.path) for edit in edits}
    return files | {posixpath.splitext(name)[0] for name in files} | {e.title for e in edits}


def _place(edits: Iterable[Edit]) -> str:
    titles: dict[str, list[str]] = {}
    for edit in edits:
        titles.setdefault(edit.path, []).extend(filter(None, [edit.title]))
    return one_line(summaries.places(titles), 200)
