"""Plan the steps of `solve --check`: an agent's turn, an infill, or a fix of missing imports."""

from branchwise.agents.base import PromptContext
from branchwise.code.infill.patches import InfillProposer
from branchwise.code.proposer import Proposer, StepPlan
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, one_line
from branchwise.engine.tree import Tree
from branchwise.env.project import Project
from branchwise.policies.repairing import FIX, INFILL
from branchwise.runs import inbox
from branchwise.runs.attempt import MAX_PATCH, attempt

_IDEA = "Fix the cause of that failure, so that the check passes."


class PatchSteps:
    def __init__(
        self, tree: Tree, project: Project, task: str, agent: Proposer, infill: InfillProposer
    ) -> None:
        self._tree, self._project, self._task = tree, project, task
        self._agent, self._infill = agent, infill

    async def plan(self, step: Step, scope: Scope, parent: Node) -> StepPlan:
        action = step.choice.action
        context = PromptContext(
            self._task, self._idea(step, parent), model=action, failure=parent.feedback,
            hints=inbox.hints(scope),
        )  # fmt: skip
        is_infill = action == FIX or action.startswith(INFILL)
        return StepPlan(self._infill if is_infill else self._agent, context)

    async def annotate(self, node: Node, scope: Scope) -> None:
        """Keep the node's whole patch, and note whether adding imports could fix its failure."""
        data, commit = attempt(node), node.state["commit"]
        patch = await self._project.repository.patch(self._project.base, commit)
        data["patch"] = clip(masked(patch, is_code=True), MAX_PATCH)
        if node.score is not None and node.duplicate_of is None and await self._infill.fix(node):
            data["mendable"] = True

    def _idea(self, step: Step, parent: Node) -> str:
        """Tell the agent what the files already have, and how other attempts went."""
        notes = [_IDEA]
        if parent.id:
            change = clip(attempt(parent)["patch"], 3000)
            notes.append(f"The files already have this change:\n{change}")
        reviews = (attempt(node).get("reflection") for node in parent.path()[-3:])
        notes += [f"Review: {review}" for review in reviews if review]
        ancestors = {node.id for node in parent.path()}
        others = (self._tree[number] for number in step.choice.context if number not in ancestors)
        notes += [_failure_of(node) for node in others if node.duplicate_of is None]
        return "\n\n".join(notes)


def _failure_of(node: Node) -> str:
    outcome = one_line(node.error or node.feedback, 400)
    return f"Another attempt failed: {outcome}\n{clip(attempt(node).get('diff', ''), 800)}".strip()
