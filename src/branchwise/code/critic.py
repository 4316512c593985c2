"""Ask a model for its opinion of an attempt, as LATS does. The opinion only orders equal scores."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.values import as_score
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.prompts import Prompts
from branchwise.models.request import Draft, Request, object_schema, prompted
from branchwise.runs.attempt import attempt

CRITIQUE = object_schema(
    reasoning={"type": "string", "maxLength": 400},
    reward={"type": "number", "minimum": 0, "maximum": 1},
) | {"additionalProperties": False}


async def criticize(
    node: Node, client: Client, scope: Scope, draft: Draft, is_tested: bool = True
) -> float:
    """Store a model's reward and reflection in the node, and return the reward."""
    data = attempt(node)
    reward, data["reflection"] = await client.structured(scope, draft, read_critique, "critic")
    data["reward"] = reward
    if is_tested:  # The tiebreak is then worth less than one test.
        data["tiebreak"] = 0.9 * reward / max(1, data["total"])
    return reward


def read_critique(value: Any) -> tuple[float, str]:
    reward = as_score(value.get("reward")) if isinstance(value, dict) else None
    if reward is None or not 0 <= reward <= 1:
        raise ValueError("`reward` must be a number from 0 to 1")
    return reward, str(value.get("reasoning") or "")[:2000]


@dataclass(frozen=True)
class PatchCritic:
    """Review each new patch that fails the check. The models, if any, take turns."""

    task: str
    prompts: Prompts
    clients: Sequence[Client]

    async def annotate(self, node: Node, scope: Scope) -> None:
        is_new_failure = node.score is not None and node.duplicate_of is None and not node.goal
        if not (is_new_failure and node.parent and scope.step and self.clients):
            return

        async def draft(context_budget: int) -> Request:
            shown = {"task": self.task, "patch": attempt(node)["patch"], "feedback": node.feedback}
            prompt = self.prompts("review", room=context_budget, **shown)
            return Request(prompted(prompt), CRITIQUE, temperature=0.2)

        client = self.clients[(scope.step.number - 1) % len(self.clients)]
        # What the check has said is worth keeping without the critic.
        with contextlib.suppress(Exhausted, UnusableReply, TooLong):
            await criticize(node, client, scope, draft)
