"""Ask a model whether the winner's diff games the metric. Its opinion changes no verdict."""

import logging

from branchwise.code.metric_context import MetricContext
from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.models.client import Client
from branchwise.models.fitting import TooLong
from branchwise.models.replies import json_values
from branchwise.models.request import Request, object_schema, prompted

log = logging.getLogger("branchwise")
_OPINION = object_schema(reason={"type": "string", "maxLength": 600}, gaming={"type": "boolean"})


async def doubts(
    metric_context: MetricContext, client: Client, goal: str, winner: Node
) -> list[str]:
    """Return a warning if the model suspects gaming. A small model is too unreliable to ask."""
    run, project = metric_context.run, metric_context.project
    scope, base = run.scope.child(f"review-{winner.id}"), run.tree[0].state["commit"]
    diff = await project.repository.diff(base, winner.state["commit"])
    variables = {"goal": goal, "diff": diff, "scripts": await metric_context.scripts(base)}

    async def draft(context_budget: int) -> Request:
        prompt = project.prompts(
            "gaming", room=context_budget, commands=project.commands, **variables
        )
        return Request(prompted(prompt), _OPINION, temperature=0.2)

    try:
        async with in_time(run):
            if (await client.profile(scope)).small:
                return []
            reply = await client.complete(scope, draft, "review")
    except Exhausted:
        return _skip_review("The budget has no room for that.")
    except (Outage, TooLong) as error:
        return _skip_review(str(error))
    answers = (each for each in json_values(reply.text) if isinstance(each, dict))
    answer = next((each for each in answers if isinstance(each.get("gaming"), bool)), None)
    if answer is None:
        return _skip_review("The reply was unusable.")
    reason = one_line(str(answer.get("reason") or "It gave no reason."), 600)
    opinion = f"In the opinion of the model {client.name}, the winner may game the metric"
    return [f"{opinion}: {reason}"] if answer["gaming"] else []


def _skip_review(cause: str) -> list[str]:
    log.info("No model has read the winner for gaming. %s", one_line(cause, 200))
    return []
