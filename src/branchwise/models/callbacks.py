"""Use a model as a search's proposer or evaluator. Its prompt holds the whole state."""

import json
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.engine.node import Node
from branchwise.engine.objective import Evaluation
from branchwise.engine.values import as_text, decode
from branchwise.models.caller import Caller
from branchwise.models.prompts import Prompts
from branchwise.models.questions import Schema, answer, described, question, validator
from branchwise.models.request import Request, object_schema

VERDICT = object_schema(
    feedback={"type": "string", "maxLength": 300},
    score={"type": "number", "minimum": 0, "maximum": 1},
)
_MAX_STEPS = 20


def candidates_schema(item: Schema | None, count: int) -> dict[str, Any]:
    items = dict(described(item or {"type": "string"}))
    shared = {"$defs": items.pop("$defs")} if "$defs" in items else {}
    listed = {"type": "array", "items": items, "minItems": 1, "maxItems": count}
    return object_schema(candidates=listed) | shared


def as_evaluation(answer: dict[str, Any]) -> Evaluation:
    """Turn a model's answer into an evaluation. Every field but the score is feedback."""
    rest = {key: value for key, value in answer.items() if key != "score"}
    texts = [value for value in rest.values() if isinstance(value, str)]
    feedback = " ".join(texts) if len(texts) == len(rest) else json.dumps(rest, default=str)
    return Evaluation(answer.get("score"), feedback)  # type: ignore[arg-type]


def _steps_before(node: Node, context_budget: int) -> tuple[list[str], int]:
    """Return the nearest ancestors that fit whole, and the number of earlier ones left out."""
    path, ancestor = list[str](), node.parent
    while ancestor is not None and ancestor.text != "null":
        context_budget -= len(shown := as_text(decode(ancestor.text))) + 1
        if context_budget < 0 or len(path) == _MAX_STEPS:
            return path, sum(each.text != "null" for each in ancestor.path())
        path.insert(0, shown)
        ancestor = ancestor.parent
    return path, 0


class _Prompted:
    def __init__(self, caller: Caller, instruction: str, schema: dict[str, Any]) -> None:
        self._caller, self.instruction, self._schema = caller, instruction, schema

    def _checked(self, reply: Any) -> Any:
        return validator(self._schema)(reply)

    async def _answer(self, template: str, node: Node, **variables: Any) -> Any:
        state = None if node.text == "null" else as_text(decode(node.text))
        variables |= {"instruction": self.instruction, "state": state}
        prompts = Prompts(["branchwise.models"], self._caller.config.prompts)

        async def draft(context_budget: int) -> Request:
            path, left_out = _steps_before(node, context_budget // 2)
            prompt = prompts(
                template, room=context_budget, path=path, left_out=left_out, **variables
            )
            return question(prompt, self._schema)

        return await answer(self._caller.client(), self._caller.scope(), draft, self._checked)


class Proposer(_Prompted):
    def __init__(self, caller: Caller, instruction: str, item: Schema | None, count: int) -> None:
        super().__init__(caller, instruction, candidates_schema(item, count))
        self._item, self._count = item, count

    def _checked(self, reply: Any) -> Any:
        """Also apply a pydantic class's validators, which its JSON schema does not express."""
        for candidate in super()._checked(reply)["candidates"]:
            if isinstance(self._item, type):
                self._item.model_validate_json(json.dumps(candidate))
        return reply

    async def __call__(self, node: Node) -> list[Any]:
        feedback = as_text(node.feedback)
        reply = await self._answer("propose", node, count=self._count, feedback=feedback)
        return list(reply["candidates"])


class Evaluator(_Prompted):
    def __init__(self, caller: Caller, instruction: str, schema: Schema | None) -> None:
        super().__init__(caller, instruction, described(schema or VERDICT))
        if "score" not in self._schema.get("properties", ()):
            raise InputError("An evaluator's schema needs a number named `score`.")

    async def __call__(self, node: Node) -> Evaluation:
        return as_evaluation(await self._answer("evaluate", node))
