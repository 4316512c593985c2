"""Provide `Model`, with which Python code asks a language model, in a callback or alone."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any, TypeVar, Unpack, overload

import pydantic

from branchwise.config import sources
from branchwise.engine.errors import whole_number
from branchwise.engine.node import Node
from branchwise.engine.objective import Evaluation
from branchwise.models import clients, loop
from branchwise.models.callbacks import Evaluator, Proposer
from branchwise.models.caller import Caller
from branchwise.models.questions import (
    Options,
    Prompt,
    Schema,
    answer,
    described,
    question,
    validator,
)

M = TypeVar("M", bound=pydantic.BaseModel)


class Model:
    """A language model. `name` is as for `--model`; the default is the configured or embedded one.

    A call made inside a callback is charged to that search's budget, and recorded in its journal.

    `price` is in dollars per million input and output tokens. Arguments that are left out come from
    branchwise.yaml and the BRANCHWISE_* variables.
    """

    def __init__(
        self,
        name: str | None = None,
        base_url: str | None = None,
        *,
        api_key_env: str | None = None,
        price: tuple[float, float] | None = None,
    ) -> None:
        config = sources.load_model()
        given: dict[str, Any] = {"api_key_env": api_key_env, "price": price}
        given = {key: value for key, value in given.items() if value is not None}
        if base_url is not None:  # the configured key is for the configured server
            given = {"base_url": base_url, "api_key_env": None, "price": None, "model": []} | given
        if name is not None and given:
            given["model"] = [name]
        given = sources.checked("model", given, "The model's {}")
        config = replace(config, names=given.pop("model", config.names), **given)
        if name is None:
            config = clients.with_model(config)
        self.name: str = name or config.names[0]
        self.caller = Caller(config, self.name)
        self.caller.client()  # a wrong name or a missing key is refused here

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @overload
    def ask(self, prompt: Prompt, schema: None = None, **options: Unpack[Options]) -> str: ...
    @overload
    def ask(self, prompt: Prompt, schema: type[M], **options: Unpack[Options]) -> M: ...
    @overload
    def ask(self, prompt: Prompt, schema: dict[str, Any], **options: Unpack[Options]) -> Any: ...

    def ask(
        self,
        prompt: Prompt,
        schema: Schema | None = None,
        *,
        system: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
    ) -> Any:
        """Return the reply's text or, with a JSON schema or a pydantic class, a matching value.

        `prompt` is text, or a list of messages with `role` and `content`. Raises ValueError if the
        prompt cannot be fitted or is filtered, or the reply is cut off or twice fails the schema.

        The temperature is 0.8 by default, and `max_tokens` includes reasoning. A prompt that is too
        long loses the middle of its longest stretch outside code fences, with a warning.
        """
        options = Options(system=system, temperature=temperature, max_tokens=max_tokens)
        call = loop.submit(self._ask(prompt, schema, options))
        try:
            return call.result()
        finally:
            call.cancel()

    @overload
    async def aask(
        self, prompt: Prompt, schema: None = None, **options: Unpack[Options]
    ) -> str: ...
    @overload
    async def aask(self, prompt: Prompt, schema: type[M], **options: Unpack[Options]) -> M: ...
    @overload
    async def aask(
        self, prompt: Prompt, schema: dict[str, Any], **options: Unpack[Options]
    ) -> Any: ...

    async def aask(
        self,
        prompt: Prompt,
        schema: Schema | None = None,
        *,
        system: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
    ) -> Any:
        """Run `ask` from async code."""
        options = Options(system=system, temperature=temperature, max_tokens=max_tokens)
        return await self._ask(prompt, schema, options)

    def _ask(
        self, prompt: Prompt, schema: Schema | None, options: Options
    ) -> Coroutine[Any, Any, Any]:
        asked = question(prompt, None if schema is None else described(schema), **options)
        check = None if schema is None else validator(schema)
        return answer(self.caller.client(), self.caller.scope(), asked, check)

    def proposer(
        self, instruction: str, schema: Schema | None = None, count: int = 3
    ) -> Callable[[Node], Awaitable[list[Any]]]:
        """Make a `propose` that asks for `count` next states. They are text, or match `schema`.

        The model sees the whole state, its feedback, and as many of the last 20 steps as fit.
        """
        whole_number("count", count)
        return Proposer(self.caller, instruction, schema, count)

    def evaluator(
        self, instruction: str, schema: Schema | None = None
    ) -> Callable[[Node], Awaitable[Evaluation]]:
        """Make an `evaluate` that asks for a score from 0 to 1, or for the `score` of `schema`.

        The other fields of `schema` become the feedback. A state that is too long for the model
        makes a failed node.
        """
        return Evaluator(self.caller, instruction, schema)


class CommandModel(Model):
    """A model that a command has configured already."""

    def __init__(self, caller: Caller) -> None:
        self.name, self.caller = caller.name, caller
