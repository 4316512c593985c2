"""What an agent and a critic are told of an attempt."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from branchwise.agents.base import PromptContext
from branchwise.code.critic import CRITIQUE, read_critique, tiebreak
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, one_line
from branchwise.engine.tree import Tree
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.prompts import Prompts
from branchwise.models.request import Request, prompted
from branchwise.runs.attempt import attempt

_IDEA = "Fix the cause of that failure, so that the check passes."


def context(task: str, tree: Tree, step: Step, hints: Sequence[str]) -> PromptContext:
    parent, notes = tree[step.choice.parent], [_IDEA]
    if parent.id:
        notes.append(f"The files already have this change:\n{clip(attempt(parent)['patch'], 3000)}")
    reviews = (attempt(node).get("reflection") for node in parent.path()[-3:])
    notes += [f"Review: {review}" for review in reviews if review]
    line = {node.id for node in parent.path()}
    others = (tree[number] for number in step.choice.context if number not in line)
    notes += [_lesson(node) for node in others if node.duplicate_of is None]
    idea = "\n\n".join(notes)
    return PromptContext(task, idea, model=step.choice.action, failure=parent.feedback, hints=hints)


def _lesson(node: Node) -> str:
    outcome = one_line(node.error or node.feedback, 400)
    return f"Another attempt failed: {outcome}\n{clip(attempt(node).get('diff', ''), 800)}".strip()


@dataclass(frozen=True)
class Critic:
    task: str
    prompts: Prompts
    clients: Sequence[Client]

    async def review(self, node: Node, step: Step, scope: Scope) -> None:
        data, client = attempt(node), self.clients[(step.number - 1) % len(self.clients)]

        async def draft(context_budget: int) -> Request:
            facts = {"task": self.task, "patch": data["patch"], "feedback": node.feedback}
            prompt = self.prompts("review", room=context_budget, **facts)
            return Request(prompted(prompt), CRITIQUE, temperature=0.2)

        # What the check has said is worth keeping without the critic.
        with contextlib.suppress(Exhausted, UnusableReply, TooLong):
            reward, data["reflection"] = await client.structured(
                scope, draft, read_critique, "critic"
            )
            data["reward"], data["tiebreak"] = reward, tiebreak(reward, data["total"])
