"""Choose two successful experiments to merge next. A resume rebuilds its state from the journal.

A clean merge needs no call, so it is still made when the tokens or dollars are spent. Rival ways to
do one thing conflict too, which is why resolutions are rationed.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from branchwise.agents.base import COMBINE
from branchwise.code.changes import is_clean_merge, kept_changes
from branchwise.code.problem import CodeProblem
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Step
from branchwise.engine.text import clip
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.schema import unit_of
from branchwise.evaluators.metric.wins import gain, specialists, wins
from branchwise.repo import git, summaries
from branchwise.repo.git.merging import aligned, merge
from branchwise.runs.attempt import summary

_HEADS = 3  # the best wins, none within another, into which the others are merged
# For a conflict to be worth a call, the lesser win must gain this share of the score that both
# began from, and this share of what the greater gains.
_OF_THE_SCORE, _OF_THE_GAIN = 0.01, 0.1
_STEPS_A_MISS = 10  # after a resolved conflict has not helped, before another is paid for


class Merges:
    """A `StepQueue` of merges. A conflict goes to the agent only if enough is at stake."""

    def __init__(
        self, problem: CodeProblem, constraints: Constraints, goal: str, tries: int
    ) -> None:
        self._problem, self._run, self._tree = problem, problem.run, problem.run.tree
        self._repository, self._constraints = problem.project.repository, constraints
        self._for_the_agent = {"goal": goal, "tries": tries}

    async def next(self, can_pay: bool) -> tuple[Choice, dict[str, Any]] | None:
        size = 0
        while size < len(self._tree):  # other steps may end meanwhile
            size = len(self._tree)
            for head, other in self._pairs():
                if step_input := await self._merge_input(head, other, can_pay):
                    return Choice(head.id, "merge"), {
                        "extra": "merge",
                        "also": other.id,
                    } | step_input
        return None

    def _steps(self) -> list[tuple[Step, dict[str, Any]]]:
        return [(s, s.input) for s in self._run.queued if s.input and s.input["extra"] == "merge"]

    def _pairs(self) -> Iterator[tuple[Node, Node]]:
        """Yield pairs to merge, except where one has been tried with an ancestor of the other."""
        tree, met, busy = self._tree, defaultdict[int, set[Node]](set), set[Node]()
        pairs = [note["nodes"] for note in self._run.state.notes if note["topic"] == "apart"]
        for step, step_input in self._steps():
            pairs.append([step.choice.parent, step_input["also"]])
            if step.number in self._run.open and is_clean_merge(step):  # it will end soon
                busy.update(*(tree.lineage(tree[number]) for number in pairs[-1]))
        for one, other in pairs:
            met[one].add(tree[other])
            met[other].add(tree[one])
        lost = self._problem.branches.lost
        candidates = dict.fromkeys([*wins(tree), *specialists(tree)])
        rest = [
            node for node in candidates if node not in busy and node.state["commit"] not in lost
        ]
        for _ in range(_HEADS):
            if not rest:
                return
            head, line = rest[0], tree.lineage(rest[0])
            rest = [node for node in rest if node not in line]
            for other in rest:
                if met[other.id].isdisjoint(line) and head not in tree.lineage(other):
                    yield head, other

    async def _merge_input(self, head: Node, other: Node, can_pay: bool) -> dict[str, Any] | None:
        """Return the input of the step that merges two nodes, or None if they stay apart."""
        ours, theirs = head.state["commit"], other.state["commit"]
        if base := await self._repository.common_base(ours, theirs):
            merged = await merge(self._repository, base, ours, theirs)
            brought = self._new(head, other)
            step_input = {
                "base": base,
                "account": f"Merge: {'; '.join(map(summaries.subject, brought))}",
            }
            if not merged.conflicts and merged.tree not in self._problem.first_with:
                return step_input
            if merged.conflicts and self._is_worth_a_call(head, other):
                if not can_pay:
                    return None  # a larger budget may yet
                idea = await self._resolving((base, ours, theirs), brought, merged.conflicts)
                return step_input | {"idea": idea} | self._for_the_agent
        self._run.state.note("apart", nodes=[head.id, other.id])
        return None

    def _new(self, head: Node, other: Node) -> list[str]:
        """Summarise the chief changes that `other` brings."""
        tree, line = self._tree, self._tree.lineage(head)
        new = [c for c in kept_changes(tree, self._run.queued, other) if tree[c["id"]] not in line]
        chief = sorted(new, key=lambda change: -change["share"])[:5]
        return [change["summary"] for change in chief] or [summary(other)]

    def _is_worth_a_call(self, head: Node, other: Node) -> bool:
        tree, merit = self._tree, self._tree.objective.merit
        paid = [(step, step_input) for step, step_input in self._steps() if "goal" in step_input]
        if head is not tree.best or any(step_input["also"] == other.id for _, step_input in paid):
            return False
        # Rival ways to do one thing conflict too, and no agent can add those up.
        last = paid[-1][0] if paid else None
        has_helped = last and any(gain(tree, node) > 0 for node in last.nodes)
        if last and not has_helped and self._run.steps - last.number < _STEPS_A_MISS:
            return False
        shared = tree.lineage(head) & tree.lineage(other)
        start = max((node.score for node in shared), key=merit) or 0.0
        lesser, greater = (merit(node.score) - merit(start) for node in (other, head))
        asked = self._constraints.required_gain(start, unit_of(tree))
        return lesser >= max(_OF_THE_SCORE * abs(start), _OF_THE_GAIN * greater, asked)

    async def _resolving(
        self, commits: tuple[str, str, str], brought: list[str], conflicts: list[str]
    ) -> str:
        base, _, theirs, _ = await aligned(self._repository, *commits)
        asked = ("diff-tree", "-r", "-p", base, theirs, "--", *conflicts[:100])
        diff = (await git.raw(self._repository.top, *asked)).decode(errors="replace")
        parts = [
            f"{COMBINE} The other one helped too: {clip(' '.join(brought), 1500)}",
            f"Its change to {', '.join(conflicts[:20])} conflicts with this code, and is not in it"
            " yet. Its other files are. Bring in what adds to this code's own gain, and keep both."
            " This is that change:",
            clip(diff, 12_000),
        ]
        return masked("\n".join(parts), is_code=True)
