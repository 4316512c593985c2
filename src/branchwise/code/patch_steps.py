"""Plan the steps of `solve --check`: what each attempt is told, and what it starts from."""

from dataclasses import replace
from typing import TypedDict, cast

from branchwise.agents.base import PromptContext
from branchwise.code.infill.patches import InfillProposer
from branchwise.code.proposer import Proposer, StepPlan, commit_once
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, one_line
from branchwise.evaluators.patches.evaluator import PatchEvaluator
from branchwise.evaluators.patches.new_tests import files_of
from branchwise.policies.repairing import FIX, INFILL
from branchwise.repo.split import with_files
from branchwise.runs import inbox
from branchwise.runs.attempt import attempt, kept_patch
from branchwise.runs.rejections import rejections

FOLLOW_UP = "follow up"  # the action of a step that answers a reviewer's test
_MAKE_PASS = "Fix the cause of that failure, so that the check passes."
_FIX_REPORT = "Fix the cause of what the goal describes."
_ANSWER_REVIEW = (
    "Make that test pass too. If it demands what the goal does not, change nothing, and say so."
)
_MAX_DIFF, _MAX_REFUSED = 3000, 2  # characters of an earlier change, and attempts


class PatchInput(TypedDict, total=False):
    """What a step is told of the attempts before it. It is stored, so a resume asks the same."""

    round: int  # how many results the user had turned down
    refused: dict[str, str]  # attempts that passed, by their ids, with why they were refused
    continues: bool  # it is the first to go on from its parent, and so from that conversation
    has_fallback: bool  # the budget has an attempt left after it
    finding: str  # the key of a reviewer's test that it is to pass
    model: str  # for that


class PatchSteps:
    def __init__(
        self, evaluator: PatchEvaluator, task: str, agent: Proposer, infill: InfillProposer
    ) -> None:
        self._evaluator, self._task, self._agent, self._infill = evaluator, task, agent, infill
        self._run, self._project = evaluator.selection.run, evaluator.selection.project

    async def plan(self, step: Step, scope: Scope, parent: Node) -> StepPlan:
        action, given, evaluator = step.choice.action, _input_of(step), self._evaluator
        is_green = evaluator.reproduces and not parent.id
        idea = _FIX_REPORT if is_green else _MAKE_PASS
        context = PromptContext(
            self._task, "\n\n".join([idea, *self._notes(step, parent)]), model=action,
            failure="" if is_green else parent.feedback, hints=inbox.hints(scope),
            wants_test=evaluator.wants_tests, has_fallback=given.get("has_fallback", False),
            conversation=attempt(parent).get("conversation", "") if given.get("continues") else "",
        )  # fmt: skip
        if action == FOLLOW_UP:
            return await self._follow_up(step, parent, context)
        is_infill = action == FIX or action.startswith(INFILL)
        command = attempt(parent).get("test_command", "")
        return StepPlan(self._infill if is_infill else self._agent, context, test_command=command)

    async def annotate(self, node: Node, scope: Scope) -> None:
        """Keep the node's whole patch, what it was shown, and whether imports could fix it."""
        data, commit = attempt(node), node.state["commit"]
        patch = await self._project.repository.patch(self._project.base, commit)
        data["patch"] = kept_patch(patch)
        if scope.step and node.parent:
            data["round"] = _input_of(scope.step).get("round", 0)
            data["shown"] = list(scope.step.choice.context)
        if node.score is not None and node.duplicate_of is None and await self._infill.fix(node):
            data["mendable"] = True

    async def _follow_up(self, step: Step, parent: Node, context: PromptContext) -> StepPlan:
        """Start from the reviewed fix with the reviewer's test, so that the agent can run it."""
        given, selection, project = _input_of(step), self._evaluator.selection, self._project
        await selection.load([parent])
        test, patch = selection.new_tests[given["finding"]], selection.patches[parent.id]
        outcome = await selection.new_tests.outcome(test, patch.fix, patch.fingerprint)
        failure = (
            f"The check passes, but a reviewer has added a test that fails: `{test['command']}`\n"
            f"{outcome['text']}"
        )
        idea = "\n\n".join([_ANSWER_REVIEW, *self._notes(step, parent)])
        context = replace(
            context, idea=idea, failure=failure, model=given["model"], wants_test=False
        )

        async def commit() -> dict[str, str]:
            files, message = files_of(test), "Add a reviewer's test"
            return {
                "commit": await with_files(
                    project.repository, project.base, patch.fix, files, message
                )
            }

        scope = self._run.scope.child(f"follow-up-{step.number}")
        start = (await commit_once(scope, "merge", project.repository, commit))["commit"]
        return StepPlan(self._agent, context, start, test_command=test["command"])

    def _notes(self, step: Step, parent: Node) -> list[str]:
        """Tell the agent what the files already have, and how other attempts went."""
        tree, notes = self._run.tree, []
        if parent.id:
            change = clip(attempt(parent)["patch"], _MAX_DIFF)
            notes.append(f"The files already have this change:\n{change}")
        reviews = (attempt(node).get("reflection") for node in parent.path()[-3:])
        notes += [f"Review: {review}" for review in reviews if review]
        turned_down = rejections(self._run.state.notes[: step.notes_before])
        refused = {each.node: "The user turned it down." for each in turned_down}
        refused |= {int(node): why for node, why in _input_of(step).get("refused", {}).items()}
        ancestors = {node.id for node in parent.path()}
        others = (tree[n] for n in step.choice.context if n not in {*ancestors, *refused})
        notes += [_earlier(n, n.error or n.feedback) for n in others if n.duplicate_of is None]
        return notes + [_earlier(tree[n], why) for n, why in [*refused.items()][-_MAX_REFUSED:]]


def _input_of(step: Step) -> PatchInput:
    return cast(PatchInput, step.input or {})


def _earlier(node: Node, outcome: str) -> str:
    """Offer a failed attempt: its summary, what became of it, and its change."""
    data = attempt(node)
    summary = f" ({one_line(data['account'], 300)})" if data.get("account") else ""
    change = clip(data.get("patch", ""), _MAX_DIFF)
    offer = (
        f"\nThe files do not have its change. Use what is right in it:\n{change}" if change else ""
    )
    return f"Another attempt failed{summary}: {one_line(outcome, 400)}{offer}"
