"""Turn the arguments of `Model.ask` into a request, and its reply into text or a checked value."""

import json
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict

import pydantic

from branchwise.engine.errors import Exhausted, InputError, whole_number
from branchwise.engine.scope import Scope
from branchwise.engine.values import as_score
from branchwise.models.client import Client
from branchwise.models.fitting import TooLong
from branchwise.models.request import Draft, Message, Request, prompted, schema_request

Prompt = str | Sequence[Mapping[str, Any]]
Schema = dict[str, Any] | type[pydantic.BaseModel]
Check = Callable[[Any], Any]  # returns the value to use, or raises ValueError
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}


class Options(TypedDict, total=False):
    system: str | None
    temperature: float | None
    max_tokens: int | None  # of the reply, reasoning included


def question(
    prompt: Prompt,
    schema: dict[str, Any] | None,
    *,
    system: str | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Request:
    """Check a user's prompt and options, and build the request."""
    if not isinstance(system, str | None):
        raise InputError(f"system must be text, not {type(system).__name__}.")
    preamble = [Message("system", system)] if system else []
    request = Request((*preamble, *_messages(prompt)), schema)
    if temperature is not None:
        if (number := as_score(temperature)) is None or number < 0:
            raise InputError(f"temperature must be a number of at least 0, not {temperature!r}.")
        request = replace(request, temperature=number, is_tuned=True)
    if max_tokens is not None:
        whole_number("max_tokens", max_tokens)
        request = replace(request, limit=int(max_tokens), is_tuned=True)
    return request if schema is None else request.adding(schema_request(schema))


def _messages(prompt: Prompt) -> Sequence[Message]:
    if isinstance(prompt, str):
        return prompted(prompt)
    if not isinstance(prompt, list | tuple) or not prompt:
        raise InputError(
            f"A prompt must be text or a list of messages, not {reprlib.repr(prompt)}."
        )
    for each in prompt:
        has_text = isinstance(each, Mapping) and isinstance(each.get("content"), str)
        if not has_text or str(each.get("role")) not in _ROLES:
            raise InputError(
                f'A message is {{"role": "system", "user" or "assistant", "content": text}}, not '
                f"{reprlib.repr(each)}. For tools or images, use an SDK with http_client()."
            )
    return [Message(_ROLES[each["role"]], each["content"]) for each in prompt]


async def answer(client: Client, scope: Scope, source: Request | Draft, check: Check | None) -> Any:
    """Ask the model. Return the reply's text, or with `check`, its validated JSON."""
    try:
        if check is not None:
            return await client.structured(scope, source, check)
        reply = await client.complete(scope, source)
    except TooLong as error:  # as a ValueError it fails only this callback, not the search
        raise ValueError(str(error)) from None
    except Exhausted as stop:
        scope.halt(stop)
        raise
    if reply.filtered:
        raise ValueError(f"The content filter of {client.name} stopped the call.")
    if reply.garbled:
        raise ValueError(f"The server of {client.name} could not read its reply: {reply.garbled}")
    if reply.cut_off:
        raise ValueError(
            f"The reply of {client.name} was cut off at {reply.limit} tokens. "
            "Ask for less, or give a larger max_tokens."
        )
    return reply.text.strip()


def described(schema: Schema) -> dict[str, Any]:
    """Return the JSON schema of a pydantic class, or check a JSON schema and return it."""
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


def validator(schema: Schema) -> Check:
    """Return a function that checks a value against the schema."""
    if isinstance(schema, type):
        return schema.model_validate
    import jsonschema

    def validate(value: Any) -> Any:
        json.dumps(value, allow_nan=False)
        for error in jsonschema.Draft202012Validator(schema).iter_errors(value):
            raise ValueError(f"{error.json_path}: {error.message}")
        return value

    return validate
