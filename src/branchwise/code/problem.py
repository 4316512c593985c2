"""Search over the commits of a repository. `solve --check` and `improve` are both this problem.

Each step has a proposer make a commit, holds that to the edit policy, has the evaluator score it,
takes scratch files out, and gives it a branch. A job supplies the proposers and the evaluator.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from branchwise.agents.base import PromptContext
from branchwise.code.proposer import Candidate, StepPlan
from branchwise.code.trimming import Trimmer
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.excerpts import of_output
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.values import canonical, digest
from branchwise.env.base import Environment
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion, Evaluator
from branchwise.repo.git.branches import Branches
from branchwise.runs.attempt import Attempt, attempt, combined_notes, file_notes, last_linked

# Decides how a step makes its candidate from the parent.
PlanStep = Callable[[Step, Scope, Node], Awaitable[StepPlan]]
# Adds to a finished node what a job wants to keep beside its evaluation, such as a critic's view.
Annotate = Callable[[Node, Scope], Awaitable[None]]


class CodeProblem:
    def __init__(
        self,
        run: Run,
        project: Project,
        branches: Branches,
        environment: Environment,
        evaluator: Evaluator,
        plan_step: PlanStep,
        annotators: Sequence[Annotate] = (),
        *,
        names_root: bool = False,
    ) -> None:
        """Take in a run's stored nodes, and watch for new ones.

        With `names_root`, the starting commit gets a branch too. `solve` asks for that, because it
        may start from a snapshot of uncommitted files, which git would otherwise delete. That job
        also sets `stop_reason` itself, once it has enough attempts that pass.
        """
        self.run, self.project, self.branches = run, project, branches
        self.environment, self.evaluator = environment, evaluator
        self._plan_step, self._annotators = plan_step, annotators
        self._names_root = names_root
        self.stop_reason: str | None = None
        self.first_with: dict[str, Node] = {}  # the earliest node with each git tree
        self._evaluations: dict[str, CodeEvaluation] = {}  # by git tree
        self._evaluating: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._damaged_file = ""  # a linked file of the user's that an agent has just changed
        self._remember(run.tree.nodes)
        run.watch(self._added)
        run.state.cleanup.callback(environment.close)

    async def create_root(self, step: Step, scope: Scope) -> None:
        workspace = self.environment.open(self.project.base)
        evaluation = await self.evaluator.baseline(scope, workspace)
        await workspace.release()
        data = Attempt(took=scope.state.ledger.seconds, diff="")
        if evaluation.is_reusable:
            data["tree"] = await self.project.repository.tree_of(workspace.head)
        branch = workspace.head
        if self._names_root:
            branch = await self.branches.create(f"{self.branches.prefix}/0", branch, self.run.tree)
        state = {"idea": "The baseline", "branch": branch, "commit": workspace.head}
        await self._finish(step, scope, Node(None, canonical(state)), evaluation, data)

    async def expand(self, step: Step, scope: Scope) -> None:
        parent, step_input = self.run.tree[step.choice.parent], step.input or {}
        start = parent.state["commit"]
        if start in self.branches.lost:
            node = Node(parent, canonical(parent.state | {"idea": "Not tried"}))
            node.error = "The commit that it builds on is gone from the repository."
            return step.nodes.append(node)

        plan = await self._plan_step(step, scope, parent)
        workspace = self.environment.open(plan.start or start)
        evaluation, data = await self._propose_and_evaluate(scope, parent, plan, workspace)
        if evaluation is None:
            await workspace.release()
            return await self.environment.worktrees.let_go(step.number)
        if "replaces" in step_input:
            data["replaces"] = step_input["replaces"]
        second = self.run.tree[step_input["also"]] if "also" in step_input else None  # of a merge
        data["files"] = combined_notes(file_notes(parent, second), data.get("files"))
        commit = workspace.head
        if plan.trims and evaluation.score is not None and self.evaluator.could_win(evaluation):
            commit, evaluation = await self._trim(
                scope, parent, workspace, plan.start or start, evaluation, data
            )
        # Failure after failure may come from what earlier builds have left in the worktree.
        is_suspect = evaluation.error and commit != start and self.run.tree[-1].error
        await (workspace.close() if is_suspect else workspace.release())

        data["diff"] = await self.project.repository.diff(start, commit)
        wanted = step_input.get("branch") or f"{self.branches.prefix}/{self._number(step)}"
        branch = await self.branches.create(wanted, commit, self.run.tree)
        await self.environment.worktrees.let_go(step.number)
        # A user's strategy names its branches, and expects to find its own idea again.
        idea = step_input["idea"] if "branch" in step_input else data["account"]
        node = Node(parent, canonical({"idea": idea, "branch": branch, "commit": commit}))
        node.also = step_input.get("also")
        await self._finish(step, scope, node, evaluation, data)

    async def conclude(self) -> Conclusion:
        """Have the evaluator choose the result, and point out what could have swayed it."""
        if self._damaged_file:
            raise LinkedFileChanged(self._damaged_file)
        project, conclusion = self.project, await self.evaluator.confirm(self.finalists())
        if conclusion.is_confirmed and (best := conclusion.best):
            changed = await project.repository.paths_changed(project.base, best.state["commit"])
            conclusion.warnings.extend(project.policy.warnings(changed))
        return conclusion

    def finalists(self) -> list[Node]:
        """List the nodes whose commits git still has."""
        return [node for node in self.run.tree if node.state["commit"] not in self.branches.lost]

    def note_damage(self, linked: str) -> None:
        """End the search if an agent has changed this file of the user's own."""
        self._damaged_file = self._damaged_file or linked
        if self._damaged_file:
            self.stop_reason = "linked"

    def _number(self, step: Step) -> int:
        """Number a step's branch. One that stands for another step takes that one's number."""
        number: int = (step.input or {}).get("stands_for", step.number)
        earlier = (each for each in self.run.queued if each.number < number)
        return number - sum("stands_for" in (each.input or {}) for each in earlier)

    async def _propose_and_evaluate(
        self, scope: Scope, parent: Node, plan: StepPlan, workspace: Workspace
    ) -> tuple[CodeEvaluation | None, Attempt]:
        """Try until a candidate has a score, or the plan's retries are used up.

        There is no evaluation if the proposer's changes have become nodes already.
        """
        data, start, context = Attempt(account=plan.summary), workspace.head, plan.context
        if context.plan:
            data["asked"] = context.plan
        if plan.test_command:
            data["test_command"] = plan.test_command
        evaluation: CodeEvaluation | None = None
        for number in range(1 + max(0, plan.retries or 0)):
            inner = scope if plan.retries is None else scope.child(f"try-{number}")
            try:
                candidate = await plan.proposer.propose(inner, parent, workspace, context)
            except Exhausted:
                if evaluation is None:
                    raise
                break  # The failure stands, since the budget cannot pay for fixing it.
            if candidate.get("is_recorded"):
                return None, data
            data["tries"] = number + 1
            data |= candidate.get("data", {})
            command = data.get("test_command", "")
            # The files may have been right already, and only the command for their tests wrong.
            is_renamed = parent.id and command != plan.test_command and not candidate["error"]
            if commit := candidate["commit"] or (workspace.head if is_renamed else None):
                workspace.head = commit
                data["account"] = candidate.get("account") or data["account"]
                data["files"] = combined_notes(data.get("files"), candidate.get("files"))
                evaluation = await self._evaluate(inner, parent, workspace, command, plan.is_afresh)
            elif evaluation is None or candidate["error"]:
                unchanged = f"The agent changed nothing.\n{candidate['remark']}".strip()
                evaluation = CodeEvaluation(error=candidate["error"] or unchanged)
            if linked := candidate.get("linked"):
                data["linked"] = linked
            if not evaluation.error or not (commit or candidate["may_retry"]):
                break
            so_far = await self.project.repository.diff(start, workspace.head)
            context = _for_retry(context, evaluation, candidate, so_far)
        return evaluation or CodeEvaluation(), data

    async def _evaluate(
        self,
        scope: Scope,
        parent: Node,
        workspace: Workspace,
        test_command: str,
        is_afresh: bool = False,
    ) -> CodeEvaluation:
        """Hold a commit from any proposer to the edit policy, and then evaluate it.

        The same files are evaluated only once in a run, unless that evaluation timed out.
        """
        if objections := await self._objections(parent, workspace.head):
            return CodeEvaluation(error=f"The change is not allowed. {'. '.join(objections[:5])}.")
        tree = await self.project.repository.tree_of(workspace.head)
        tree += f" {digest(test_command)}" if test_command else ""
        if is_afresh and tree in self._evaluations:
            return await self.evaluator.evaluate(scope, workspace, parent, test_command)
        async with self._evaluating[tree]:
            if tree not in self._evaluations:
                evaluation = await self.evaluator.evaluate(scope, workspace, parent, test_command)
                if not evaluation.is_reusable:
                    return evaluation
                self._evaluations[tree] = replace(evaluation, data=evaluation.data | {"tree": tree})
        return self._evaluations[tree]

    async def _objections(self, parent: Node, commit: str) -> list[str]:
        """List what a commit must not change, apart from what an ancestor was allowed to.

        A resumed run may have such an ancestor, if the policy has become stricter since.
        """
        project = self.project
        objections_to = partial(project.policy.objections, project.repository, project.base)
        objections = await objections_to(commit)
        scored = next((node for node in reversed(parent.path()) if node.score is not None), None)
        allowed = await objections_to(scored.state["commit"]) if objections and scored else []
        return [objection for objection in objections if objection not in allowed]

    async def _trim(
        self,
        scope: Scope,
        parent: Node,
        workspace: Workspace,
        start: str,
        whole: CodeEvaluation,
        data: Attempt,
    ) -> tuple[str, CodeEvaluation]:
        """Return the commit without scratch files, and its evaluation. Update `data` to match."""
        evaluations = {workspace.head: whole}

        async def is_as_good(scope: Scope, smaller: Workspace) -> bool:
            evaluation = await self._evaluate(scope, parent, smaller, data.get("test_command", ""))
            evaluations[smaller.head] = evaluation
            return evaluation.score is not None and self.evaluator.is_no_worse(evaluation, whole)

        trimmer = Trimmer(self.project.policy, scope, workspace)
        commit, data["account"], data["files"] = await trimmer.trim(
            start, data["account"], data["files"], is_as_good
        )
        return commit, evaluations[commit]

    async def _finish(
        self, step: Step, scope: Scope, node: Node, evaluation: CodeEvaluation, data: Attempt
    ) -> None:
        evaluation.store_in(node, data)
        if earlier := self.first_with.get(attempt(node).get("tree", "")):
            node.duplicate_of, node.goal = earlier.id, False
        for annotate in self._annotators:
            await annotate(node, scope)
        step.nodes.append(node)

    def _added(self, nodes: list[Node]) -> None:
        self._remember(nodes)
        self.note_damage(last_linked(nodes))

    def _remember(self, nodes: list[Node]) -> None:
        """Take in nodes that have joined the tree, and decide whether the search is over."""
        for node in nodes:
            data = attempt(node)
            if not node.id:
                self.project.policy.learn(data["products"], data.get("collected"))
            if "tree" in data and self.first_with.setdefault(data["tree"], node) is node:
                self._evaluations[data["tree"]] = CodeEvaluation.of(node)
        tree, best = self.run.tree, self.run.tree.best
        if best is not None and tree.objective.reached(best.score):
            self.stop_reason = "target"


class LinkedFileChanged(Outage):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"An agent changed {path} through --link. That is your own copy, and later results"
            " could not be trusted. Restore it, then resume."
        )


def _for_retry(
    context: PromptContext, failure: CodeEvaluation, candidate: Candidate, so_far: str
) -> PromptContext:
    error = f"{failure.error}\n{of_output(failure.data.get('output', ''), 3000)}".strip()
    if not candidate["commit"] and candidate["remark"] not in error:
        error = f"{error}\n{candidate['remark']}"
    return replace(context, error=error, so_far=so_far)
