"""What models are asked about ideas: to propose them, refine them and choose among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from branchwise.engine.scope import Scope
from branchwise.engine.text import clip, one_line
from branchwise.engine.tree import Node, Tree
from branchwise.improve.data import experiment
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.replies import json_values
from branchwise.models.request import Request, object_schema, prompted
from branchwise.repo.agents.base import OWN_IDEA, Project


def described(node: Node) -> str:
    outcome = f"failed: {one_line(node.error, 120)}" if node.error else f"scored {node.score:.6g}"
    outcome += "" if node.feasible else f", and does not count. {one_line(node.feedback, 160)}"
    return f"{one_line(node.state['idea'], 240)} ({outcome})"


def _repeats(idea: str, earlier: Sequence[str]) -> bool:
    words = set(re.findall(r"\w+", idea.lower()))
    others = (set(re.findall(r"\w+", each.lower())) for each in earlier)
    return any(len(words & other) >= 0.9 * len(words | other) for other in others)


@dataclass(frozen=True)
class Adviser:
    project: Project
    tree: Tree
    goal: str
    effort: str | None = None

    def _request(self, name: str, schema: dict[str, Any], **facts: Any) -> Request:
        tree = self.tree
        prompt = self.project.prompts(
            name, goal=self.goal, maximize=tree.maximize, baseline=tree[0].score, **facts
        )
        return Request(prompted(prompt), schema, reasoning_effort=self.effort)

    def own_idea(self, lessons: Sequence[Node]) -> str:
        """What the agent is told when no model has a new idea for it."""
        tried = [
            f"{described(node)}\n{clip(experiment(node).get('diff', ''), 800)}" for node in lessons
        ]
        if not tried:
            return OWN_IDEA
        return "\n\n".join([OWN_IDEA, "Tried already, so do something else:", *tried])

    async def propose(
        self,
        scope: Scope,
        client: Client,
        parent: Node,
        lessons: Sequence[Node],
        count: int,
        drafts: Sequence[str] = (),
        lead: str = "",
    ) -> list[str]:
        """Up to `count` ideas: with `drafts`, better versions of them; with `lead`, sequels."""
        idea = {"type": "string", "maxLength": 200 if (await client.profile(scope)).small else 1500}
        listed = {"type": "array", "items": idea, "minItems": 1, "maxItems": count}
        schema, facts = object_schema(ideas=listed), {"parent": parent, "lead": lead}

        async def draft(room: int) -> Request:
            view = await self.project.view(parent.state["commit"], self.goal, room // 2)
            fitted = {
                "lessons": [clip(described(node), room // 4 // len(lessons)) for node in lessons],
                "drafts": [clip(each, room // 3 // len(drafts)) for each in drafts],
            }
            request = self._request("ideas", schema, view=view, count=count, **facts, **fitted)
            return replace(request, shared=self.project.shared(self.goal, view))

        reply = await client.complete(scope, draft, "refine" if drafts else "ideas")
        # Small models repeat what they are shown as tried. It would only fail again here.
        spent = [node.state["idea"] for node in lessons if node is parent or node.parent is parent]
        ideas = [] if reply.cut_off else read_ideas(reply.text)
        return [idea for idea in ideas if not _repeats(idea, spent)][:count]

    async def choose(
        self, scope: Scope, client: Client, purpose: str, options: dict[int, str], count: int
    ) -> list[int] | None:
        """Up to `count` of the options' ids. None, with a note, if the choice is unusable."""
        least = 0 if purpose == "prune" else 1
        one = {"type": "integer", "enum": list(options)}
        ids = {"type": "array", "items": one, "minItems": least, "maxItems": count}
        schema = object_schema(ids=ids)

        def read(value: Any) -> list[int]:
            given: Any = value.get("ids") if isinstance(value, dict) else value
            is_list = isinstance(given, list) and len(given) >= least
            if not (is_list and all(type(i) is int and i in options for i in given)):
                raise ValueError(f"`ids` must list some of {list(options)}")
            return list(dict.fromkeys(given))[:count]

        request = self._request("choose", schema, purpose=purpose, options=options, count=count)
        try:
            return await client.structured(scope, request, read, purpose)
        except (UnusableReply, TooLong) as error:
            cause = f"{str(error).rstrip('.')}. The scores decided."
            scope.account.note("fallback", place=scope.path, purpose=purpose, cause=cause)
            return None


def read_ideas(reply: str) -> list[str]:
    """A reply in prose counts as one idea."""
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
