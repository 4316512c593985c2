"""Propose a commit by infill repair, or by adding the imports that a failure asks for."""

from branchwise.agents.base import PromptContext
from branchwise.code.infill import import_fixes
from branchwise.code.infill.commits import CommitInfillEvaluator, EditableCode, failure_of
from branchwise.code.infill.step import Change, InfillSearch
from branchwise.code.proposer import Candidate, candidate, commit_once
from branchwise.engine.masking import without_secrets
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.tree import Tree
from branchwise.env.base import Environment
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.tests.runner import CheckRunner
from branchwise.models.clients import ModelSet
from branchwise.policies.repairing import FIX, INFILL
from branchwise.repo import git, summaries
from branchwise.repo.git import trees
from branchwise.runs.attempt import Attempt


class InfillProposer:
    def __init__(
        self,
        tree: Tree,
        project: Project,
        environment: Environment,
        evaluator: CheckRunner,
        models: ModelSet,
    ) -> None:
        self._tree, self._project, self._environment = tree, project, environment
        self._evaluator, self._models = evaluator, models
        self._evaluators: dict[int, CommitInfillEvaluator] = {}  # by the parent's id

    async def propose(
        self, scope: Scope, parent: Node, workspace: Workspace, context: PromptContext
    ) -> Candidate:
        """`context.model` is the policy's action: a fix, or an infill by the model it names."""
        if context.model == FIX:
            change, failure, data = await self.fix(parent), "There is no import to add.", Attempt()
        else:
            client = self._models(context.model.removeprefix(INFILL))
            task, evaluator = "\n".join([context.goal, *context.hints]), await self._for(parent)
            infill = InfillSearch(evaluator, client, scope, task, parent, self._tree)
            change, failure = await infill.best(), infill.failure
            data = Attempt(refill=infill.node_data["refill"], shared=infill.node_data["shared"])
        made = candidate(None, error=failure)
        if change:
            made = await self._commit(scope, workspace.head, change)
        made["data"] = data
        return made

    async def fix(self, node: Node) -> Change | None:
        """Find imports from the standard library that would end a node's NameError."""
        if "NameError" not in (failure := failure_of(node)):
            return None
        code = await EditableCode.of(self._project, node.state["commit"])
        for path in dict.fromkeys(path for path, _ in code.cited(failure, code.editable)[::-1]):
            if change := import_fixes.fix(await code.source(path), failure):
                return change
        return None

    async def _for(self, parent: Node) -> CommitInfillEvaluator:
        """Return the parent's evaluator. Only that one keeps its workspace."""
        if parent.id not in self._evaluators:
            code = await EditableCode.of(self._project, parent.state["commit"])
            scorer = self._evaluator.scorer(await self._evaluator.start())
            self._evaluators[parent.id] = CommitInfillEvaluator(
                parent, code, self._environment, self._evaluator.check, scorer
            )
        for other in self._evaluators.keys() - {parent.id}:
            await self._evaluators[other].close()
        return self._evaluators[parent.id]

    async def _commit(self, scope: Scope, parent: str, change: Change) -> Candidate:
        repository, summary = self._project.repository, without_secrets(change.summary)

        async def commit() -> Candidate:
            blob = await git.git(
                repository.top, "hash-object", "-w", "--stdin", stdin=change.content
            )
            file = (await repository.files(parent))[change.path]._replace(blob=blob)
            tree = await trees.with_files(repository, parent, {change.path: file})
            made = await repository.commit(tree, [parent], summaries.message(summary))
            if scope.step:
                await self._environment.worktrees.hold(scope.step.number, made)
            return candidate(made, summary)

        return await commit_once(scope, "edit", repository, commit)
