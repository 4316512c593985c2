"""Ask models to propose ideas, to refine them and to choose among them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from branchwise.agents.base import files_for, shared_prefix
from branchwise.code.metric_context import MetricContext
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip, one_line
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.replies import json_values
from branchwise.models.request import Request, object_schema, prompted

_MAX_KNOWN = 10  # ideas that a prompt lists as proposed already


def repeats(idea: str, earlier: Iterable[str]) -> bool:
    """Check whether an idea has nearly the same words as an earlier one."""
    words = set(re.findall(r"\w+", idea.lower()))
    others = (set(re.findall(r"\w+", each.lower())) for each in earlier)
    return any(len(words & other) >= 0.9 * len(words | other) for other in others)


@dataclass(frozen=True)
class Adviser:
    metric_context: MetricContext
    goal: str
    effort: str | None = None

    def _request(self, name: str, schema: dict[str, Any], **variables: Any) -> Request:
        project = self.metric_context.project
        prompt = project.prompts(name, goal=self.goal, commands=project.commands, **variables)
        return Request(prompted(prompt), schema, reasoning_effort=self.effort)

    async def propose(
        self,
        scope: Scope,
        client: Client,
        parent: Node,
        known: Sequence[str],
        count: int,
        drafts: Sequence[str] = (),
        lead: str = "",
    ) -> list[str]:
        """Return up to `count` ideas that are not `known`.

        With `drafts`, the model refines those. With `lead`, it takes that untried idea further.
        """
        idea = {"type": "string", "maxLength": 200 if (await client.profile(scope)).small else 1500}
        listed = {"type": "array", "items": idea, "minItems": 1, "maxItems": count}
        schema, project = object_schema(ideas=listed), self.metric_context.project
        context = await self.metric_context.build(scope, parent, self.goal, "")
        latest = [one_line(text, 160) for text in known[-_MAX_KNOWN:]]
        variables = {"assignment": context, "parent": parent, "lead": lead, "known": latest}

        async def draft(context_budget: int) -> Request:
            view = await files_for(
                project, parent.state["commit"], context.subject, context_budget // 2
            )
            fitted = [clip(each, context_budget // 4 // len(drafts)) for each in drafts]
            request = self._request(
                "ideas", schema, view=view, shown=view.files, room=context_budget, count=count,
                drafts=fitted, **variables,
            )  # fmt: skip
            return replace(request, shared=shared_prefix(project, self.goal, view))

        reply = await client.complete(scope, draft, "refine" if drafts else "ideas")
        ideas = [] if reply.cut_off else read_ideas(reply.text)
        return [idea for idea in ideas if not repeats(idea, known)][:count]

    async def choose(
        self,
        scope: Scope,
        client: Client,
        best: Node,
        purpose: str,
        options: dict[int, str],
        count: int,
    ) -> list[int] | None:
        """Pick up to `count` option ids. If the reply is unusable, note that and return None."""
        minimum = 0 if purpose == "prune" else 1
        one = {"type": "integer", "enum": list(options)}
        ids = {"type": "array", "items": one, "minItems": minimum, "maxItems": count}
        schema = object_schema(ids=ids)

        def read(value: Any) -> list[int]:
            given: Any = value.get("ids") if isinstance(value, dict) else value
            is_list = isinstance(given, list) and len(given) >= minimum
            if not (is_list and all(type(i) is int and i in options for i in given)):
                raise ValueError(f"`ids` must list some of {list(options)}")
            return list(dict.fromkeys(given))[:count]

        context = await self.metric_context.build(scope, best, self.goal, "")
        variables = {"assignment": context, "purpose": purpose, "options": options, "count": count}

        async def request(context_budget: int) -> Request:
            return self._request("choose", schema, room=context_budget // 2, shown=[], **variables)

        try:
            return await client.structured(scope, request, read, purpose)
        except (UnusableReply, TooLong) as error:
            cause = f"{str(error).rstrip('.')}. The scores decided."
            scope.state.note("fallback", place=scope.path, purpose=purpose, cause=cause)
            return None


def read_ideas(reply: str) -> list[str]:
    """Parse the ideas in a reply. A reply in prose counts as one idea."""
    for value in json_values(reply):
        if isinstance(value, dict) and ("ideas" in value or "idea" in value):
            value = value.get("ideas", value.get("idea"))
        elif not (isinstance(value, list) and reply.lstrip().startswith(("[", "```"))):
            continue
        items = value if isinstance(value, list) else [value]
        texts = (": ".join(map(str, i.values())) if isinstance(i, dict) else i for i in items)
        ideas = (clip(text.strip(), 4000) for text in texts if isinstance(text, str))
        return list(dict.fromkeys(filter(None, ideas)))
    return [clip(reply.strip(), 4000)] if reply.strip() else []
