"""Make a node of each change that an agent measures in a conversation, and keep or undo it.

The first experiment takes the place in the budget that the conversation's own step was charged. An
agent that measures nothing has made one experiment, which is that step's node.
"""

import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, cast

from branchwise.agents.base import Feedback, PromptContext, Turn
from branchwise.agents.open_files import OpenFiles
from branchwise.agents.working_copy import WorkingCopy
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.conversations import MEASURE, experiments_of, is_kept, leave_notes
from branchwise.code.digest import outcome
from branchwise.code.problem import CodeProblem
from branchwise.code.proposer import Candidate, candidate
from branchwise.engine.drive import carry_out
from branchwise.engine.errors import Exhausted
from branchwise.engine.excerpts import of_output
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Choice, Step, StepQueue
from branchwise.engine.text import some
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric import wins
from branchwise.repo.git.worktree import DirtyFiles
from branchwise.runs import inbox
from branchwise.runs.attempt import attempt, is_withdrawn

STALL = 4  # experiments in a row that are not kept
_LEFT_OVER = -1  # the number of the call that measures what an agent has left at its end
_NO_CHANGE = "Error: no file has changed since the last experiment, so nothing was measured."
_EDITED = "You changed {} while it was measured, so it is left as it is, with the change in it."
_TURNED_DOWN = "The user has turned down the code that you build on. Change nothing more, and end."
_IS_OVER = "The search is over. Change nothing more, and end now."


class _Verdict(TypedDict):
    """What an agent was told of an experiment. It is stored, so that a replay tells the same."""

    text: str
    should_stop: bool
    kept: int  # the node to go on from
    hints: list[str]  # that were new


@dataclass(frozen=True)
class ConversationProposer:
    """Let an agent make as many experiments as it can, and measure what it leaves at its end."""

    problem: CodeProblem
    agent: AgentProposer
    user_commits: StepQueue
    profile: Callable[[str], Awaitable[str]]
    is_replayed: bool  # A resume goes through the agent's calls again, and does not restart it.

    def start_of(self, step: Step) -> Node:
        """Return the node whose files the agent gets. A restarted one has what was last kept."""
        tree, made = self.problem.run.tree, experiments_of(self.problem.run, step)
        if self.is_replayed or not made:
            return tree[step.choice.parent]
        last = made[-1]
        return last.nodes[0] if is_kept(tree, last.nodes[0]) else tree[last.choice.parent]

    async def propose(
        self, scope: Scope, parent: Node, workspace: Workspace, context: PromptContext
    ) -> Candidate:
        if context.error:  # It measured nothing, and is to fix what it left.
            return await self.agent.propose(scope, parent, workspace, context)
        assert scope.step
        series = _Series(self, scope, scope.step, workspace, context)
        if series.has_lost_commits:
            return candidate(None) | {"is_recorded": True}
        try:
            context = replace(context, experiments=series)
            left = await self.agent.propose(scope, parent, workspace, context)
            if not series.count or left.get("linked"):
                return left
            leave_notes(self.problem.run, scope.step, left.get("account", ""))
            await series.measure_left_over(left)
            return left | {"is_recorded": True}
        finally:
            series.release_node()


class _Series:
    """The `Experiments` of one conversation."""

    def __init__(
        self,
        parts: ConversationProposer,
        scope: Scope,
        step: Step,
        workspace: Workspace,
        context: PromptContext,
    ) -> None:
        self._parts, self._problem, self._run = parts, parts.problem, parts.problem.run
        self._scope, self._step, self._workspace, self._context = scope, step, workspace, context
        self._steps = {(s.input or {})["call"]: s for s in experiments_of(self._run, step)}
        self._calls = 0 if parts.is_replayed else max([0, *self._steps])
        self._kept, self._hints = parts.start_of(step), set(context.hints)
        # Until it keeps a change, it goes on from these. The commit may be a merge's.
        self._first, self._first_commit = self._kept, workspace.head
        self._idle_calls = 0  # in a row, that had no change to measure
        self._holds_node = False  # of the budget, so that other workers leave one for this agent

    @property
    def count(self) -> int:
        return len(self._steps)

    @property
    def has_lost_commits(self) -> bool:
        commits = (node.state["commit"] for step in self._steps.values() for node in step.nodes)
        return not self._problem.branches.lost.isdisjoint(commits)

    async def measure(self, turn: Turn) -> Feedback:
        if not self._has_room():
            return Feedback(f"Nothing was measured. {_IS_OVER}", True)
        self._calls += 1
        step = self._steps.get(self._calls)
        if step is None and is_withdrawn(self._kept):
            return Feedback(_TURNED_DOWN, True)
        made = _candidate_of(step) if step else await self._commit(turn)
        self._idle_calls = 0 if made["commit"] or made["error"] else self._idle_calls + 1
        if self._idle_calls:
            return Feedback(_NO_CHANGE, self._idle_calls >= STALL)
        stamps = await self._stamps(turn, made)
        step = step or await self._evaluate(self._calls, made)
        scope = self._scope.child(f"call-{self._calls}")
        verdict = await scope.once("verdict", None, partial(self._verdict, step))
        self._hints.update(verdict["hints"])
        remark = await self._go_on_from(self._run.tree[verdict["kept"]], turn, made, stamps)
        await self._try_users_commits()
        is_over = not self._has_room()
        lines = [verdict["text"], remark, _IS_OVER * is_over]
        return Feedback("\n".join(filter(None, lines)), verdict["should_stop"] or is_over)

    async def measure_left_over(self, left: Candidate) -> None:
        is_new = _LEFT_OVER not in self._steps and not is_withdrawn(self._kept)
        if is_new and (left["commit"] or left["error"]):
            self.require_room()
            await self._evaluate(_LEFT_OVER, left)

    def require_room(self) -> None:
        is_replaying = any(call > self._calls for call in self._steps)
        if self._problem.stop_reason and not is_replaying:
            raise Exhausted("nodes")  # The driver reports the problem's own reason.
        if self._steps and not (is_replaying or self._holds_node):
            self._run.state.ledger.check()
            self._run.state.ledger.nodes += 1
            self._holds_node = True

    def release_node(self) -> None:
        self._run.state.ledger.nodes -= self._holds_node
        self._holds_node = False

    def _has_room(self) -> bool:
        try:
            self.require_room()
        except Exhausted:
            return False
        return True

    async def _commit(self, turn: Turn) -> Candidate:
        """Commit the agent's files, or undo them all if one of them must not change."""
        workspace, policy = self._workspace, self._problem.project.policy
        if not turn.working_copy and policy.hidden:  # An outside agent runs without those files.
            worktree, hidden = await workspace.open(), filter(policy.is_hidden, policy.existing)
            absent = (path for path in hidden if not os.path.lexists(worktree.path / path))
            turn = replace(turn, before=turn.before | {p: worktree.stamp(p) for p in absent})
        made = await self._parts.agent.commit(self._scope, workspace, turn, self._context)
        if made["error"]:
            await self._working_copy(turn).do(OpenFiles.undo)
        return made

    def _working_copy(self, turn: Turn) -> WorkingCopy:
        return self._parts.agent.working_copy(self._scope, self._workspace, turn, self._context)

    async def _stamps(self, turn: Turn, made: Candidate) -> DirtyFiles:
        """Note the changed files of an outside agent, which can edit while it is measured."""
        if turn.working_copy:
            return {}
        workspace = self._workspace
        worktree, commit = await workspace.open(), made["commit"] or workspace.head
        paths = await workspace.repository.paths_changed(workspace.head, commit)
        return {path: worktree.stamp(path) for path in paths}

    async def _go_on_from(self, kept: Node, turn: Turn, made: Candidate, stamps: DirtyFiles) -> str:
        """Undo what is not kept. Spare the files that the agent has edited since, and say so."""
        workspace, self._kept = self._workspace, kept
        commit = self._first_commit if kept is self._first else kept.state["commit"]
        undone = await workspace.repository.paths_changed(made["commit"] or workspace.head, commit)
        now = await self._stamps(turn, made)
        edited = [path for path in undone if stamps.get(path) != now.get(path)]
        await self._working_copy(turn).move(commit, [path for path in undone if path not in edited])
        return _EDITED.format(some(edited)) if edited else ""

    async def _evaluate(self, call: int, made: Candidate) -> Step:
        step_input: dict[str, Any] = {
            "extra": MEASURE, "conversation": self._step.number, "call": call,
            "candidate": made, "account": made.get("account") or "No change",
        }  # fmt: skip
        if is_first := not self._steps:
            step_input["stands_for"] = self._step.number
        if self._kept is self._first and "also" in (given := self._step.input or {}):
            step_input["also"] = given["also"]
        self.release_node()
        choice = Choice(self._kept.id, self._step.choice.action)
        self._steps[call] = self._run.begin(choice, step_input, is_free=is_first)
        await carry_out(self._run, self._problem, self._steps[call])
        return self._steps[call]

    async def _try_users_commits(self) -> None:
        """Measure what `steer --try` has sent, since every worker may be in a long conversation."""
        with contextlib.suppress(Exhausted):
            while not self._problem.stop_reason:
                self._run.state.ledger.check()
                if not (queued := await self._parts.user_commits.next(can_pay=False)):
                    return
                await carry_out(self._run, self._problem, self._run.begin(*queued))

    async def _verdict(self, step: Step) -> _Verdict:
        run, project, node = self._run, self._problem.project, step.nodes[0]
        kept = node if is_kept(run.tree, node) else self._kept
        latest = [each.nodes[0] for each in self._steps.values()][-STALL:]
        has_stalled = len(latest) == STALL and not any(is_kept(run.tree, n) for n in latest)
        hints = [hint for hint in inbox.hints(run.scope) if hint not in self._hints]
        has_git = not project.shell.committed_secrets and _candidate_of(step)["commit"]
        is_unclear = node.score is not None and wins.verdict(run.tree, node) == "unclear"
        text = project.prompts(
            "verdict", node=node, outcome=outcome(node),
            output=of_output(attempt(node).get("output", ""), 3000),
            is_kept=kept is node, undone=node.state["commit"][:12] if has_git else "",
            profile=await self._parts.profile(node.state["commit"]) if kept is node else "",
            is_unclear=is_unclear, has_stalled=has_stalled,
            hints=hints,
        )  # fmt: skip
        return _Verdict(text=text.strip(), should_stop=has_stalled, kept=kept.id, hints=hints)


async def finish_open_experiments(problem: CodeProblem) -> None:
    """Measure what a kill has left open, so that each conversation finds its verdicts."""
    for step in list(problem.run.open.values()):
        if (step.input or {}).get("extra") == MEASURE:
            await carry_out(problem.run, problem, step)


def _candidate_of(step: Step) -> Candidate:
    return cast(Candidate, (step.input or {})["candidate"])
