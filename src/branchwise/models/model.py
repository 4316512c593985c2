"""A language model, for use in callbacks or alone."""

import json
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import pydantic

from branchwise.engine.errors import InputError, whole_number
from branchwise.engine.objective import Evaluation
from branchwise.engine.scope import Scope
from branchwise.engine.tree import Node
from branchwise.models import clients, loop
from branchwise.models.caller import Caller
from branchwise.models.client import Client
from branchwise.models.fitting import TooLong
from branchwise.models.prompts import Prompts
from branchwise.models.request import Draft, Request, object_schema, prompted, schema_request
from branchwise.settings import sources
from branchwise.settings.schema import ModelSettings

Schema = dict[str, Any] | type[pydantic.BaseModel]
VERDICT = object_schema(
    feedback={"type": "string", "maxLength": 300},
    score={"type": "number", "minimum": 0, "maximum": 1},
)


class Model:
    """`name` is as for `--model`; without one, the configured or the embedded model is used.

    A call made inside a callback is charged to that search's budget, and recorded in its journal.
    """

    def __init__(
        self,
        name: str | None = None,
        base_url: str | None = None,
        *,
        api_key_env: str | None = None,
        price: tuple[float, float] | None = None,
    ) -> None:
        settings = sources.load(ModelSettings)
        given: dict[str, Any] = {"api_key_env": api_key_env, "price": price}
        given = {key: value for key, value in given.items() if value is not None}
        if base_url is not None:  # the configured key is for the configured server
            given = {"base_url": base_url, "api_key_env": None, "price": None, "model": []} | given
        if name is not None and given:
            given["model"] = [name]
        settings = settings.but(**sources.checked(ModelSettings, given, "The model's {}"))
        if name is None:
            settings = clients.with_model(settings)
        self.name: str = name or settings.model[0]
        self.caller = Caller(settings, self.name)
        self.caller.client()  # a wrong name or a missing key is refused here

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def ask(self, prompt: str, schema: Schema | None = None) -> Any:
        """The reply's text, or with a JSON schema or a pydantic class, a value that matches it.

        Raises ValueError if the prompt cannot be fitted or is filtered, or if the reply is cut off
        or twice fails to match the schema.
        """
        call = loop.submit(self._ask(prompt, schema))
        try:
            return call.result()
        finally:
            call.cancel()

    async def aask(self, prompt: str, schema: Schema | None = None) -> Any:
        return await self._ask(prompt, schema)

    def _ask(self, prompt: str, schema: Schema | None) -> Coroutine[Any, Any, Any]:
        if not isinstance(prompt, str):
            raise InputError(f"A prompt must be text, not {type(prompt).__name__}.")
        scope, client = self.caller.scope(), self.caller.client()
        return _answer(client, scope, _request(prompt, schema), schema)

    def proposer(
        self, instruction: str, schema: Schema | None = None, count: int = 3
    ) -> Callable[[Node], Awaitable[list[Any]]]:
        """A `propose` that asks for `count` next states. They are text, or match `schema`."""
        whole_number("count", count)
        return _Proposer(self, instruction, candidates_schema(schema, count), count)

    def evaluator(
        self, instruction: str, schema: Schema | None = None
    ) -> Callable[[Node], Awaitable[Evaluation]]:
        """An `evaluate` that asks for a score from 0 to 1, or for the `score` field of `schema`."""
        described = _described(schema or VERDICT)
        if "score" not in described.get("properties", ()):
            raise InputError("An evaluator's schema needs a number named `score`.")
        return _Evaluator(self, instruction, described)


class CommandModel(Model):
    """A model of a command's settings."""

    def __init__(self, caller: Caller) -> None:
        self.name, self.caller = caller.name, caller


def _request(prompt: str, schema: Schema | None) -> Request:
    if schema is None:
        return Request(prompted(prompt))
    described = _described(schema)
    return Request(prompted(prompt + schema_request(described)), described)


async def _answer(
    client: Client, scope: Scope, asked: Request | Draft, schema: Schema | None
) -> Any:
    try:
        if schema is not None:
            return await client.structured(scope, asked, _validator(schema))
        reply = await client.complete(scope, asked)
    except TooLong as error:  # which fails this callback, and not the search
        raise ValueError(str(error)) from None
    if reply.filtered:
        raise ValueError(f"The content filter of {client.name} stopped the call.")
    if reply.cut_off:
        raise ValueError(f"The reply of {client.name} was cut off at {reply.limit} tokens.")
    return reply.text.strip()


def _described(schema: Schema) -> dict[str, Any]:
    if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
        return schema.model_json_schema()
    import jsonschema

    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(
            f"schema must be a JSON schema or a pydantic class: {error.message}"
        ) from None
    return schema


def _validator(schema: Schema) -> Callable[[Any], Any]:
    if isinstance(schema, type):
        return schema.model_validate
    import jsonschema

    def validate(value: Any) -> Any:
        json.dumps(value, allow_nan=False)
        for error in jsonschema.Draft202012Validator(schema).iter_errors(value):
            raise ValueError(f"{error.json_path}: {error.message}")
        return value

    return validate


def candidates_schema(item: Schema | None, count: int) -> dict[str, Any]:
    items = dict(_described(item or {"type": "string"}))
    shared = {"$defs": items.pop("$defs")} if "$defs" in items else {}
    listed = {"type": "array", "items": items, "minItems": 1, "maxItems": count}
    return object_schema(candidates=listed) | shared


def _shown(node: Node) -> str:
    state = node.state
    return state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)


@dataclass(frozen=True)
class _Prompted:
    model: Model
    instruction: str
    schema: dict[str, Any]

    async def _answer(self, template: str, node: Node, **facts: Any) -> Any:
        caller, path, ancestor = self.model.caller, list[str](), node.parent
        while ancestor is not None and ancestor.text != "null" and len(path) < 20:
            path.insert(0, _shown(ancestor))
            ancestor = ancestor.parent
        state = None if node.text == "null" else _shown(node)
        facts |= {"instruction": self.instruction, "path": path, "state": state}
        prompts = Prompts(["branchwise.models"], caller.settings.prompts)

        async def draft(room: int) -> Request:
            return _request(prompts(template, room=room, **facts), self.schema)

        return await _answer(caller.client(), caller.scope(), draft, self.schema)


@dataclass(frozen=True)
class _Proposer(_Prompted):
    count: int

    async def __call__(self, node: Node) -> list[Any]:
        answer = await self._answer("propose", node, count=self.count, feedback=node.feedback)
        return list(answer["candidates"])


class _Evaluator(_Prompted):
    async def __call__(self, node: Node) -> Evaluation:
        return as_evaluation(await self._answer("evaluate", node))


def as_evaluation(answer: dict[str, Any]) -> Evaluation:
    """All but the score is feedback."""
    rest = {key: value for key, value in answer.items() if key != "score"}
    texts = [value for value in rest.values() if isinstance(value, str)]
    feedback = " ".join(texts) if len(texts) == len(rest) else json.dumps(rest, default=str)
    return Evaluation(answer.get("score"), feedback)  # type: ignore[arg-type]
