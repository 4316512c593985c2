"""Stream replies from the vendors' native APIs through Pydantic AI. Needs the extra `hosted`."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import pydantic
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings, ThinkingLevel
from pydantic_ai.tools import ToolDefinition

from branchwise.engine.text import one_line
from branchwise.models.profile import Profile
from branchwise.models.protocols import wire
from branchwise.models.protocols.chat import build_answer
from branchwise.models.protocols.usage import ReportedUsage
from branchwise.models.protocols.wire import Address, Answer, Refusal
from branchwise.models.request import Message, Request, ToolCall

_RESPONSE = pydantic.TypeAdapter(messages.ModelResponse)
_COUNT_MARGIN = 0.02  # vendors say that their token counts are estimates


class Hosted:
    def __init__(self, protocol: str, address: Address, name: str, deadline: float) -> None:
        self._model = _model(protocol, address, name)
        self._address, self._deadline = address, deadline

    def profile(self) -> Profile:
        known = cast(dict[str, Any], self._model.profile)
        reasons = known.get("thinking_enabled_by_default") or None
        return Profile(
            known.get("context_window"), known.get("anthropic_max_output_tokens"), reasons=reasons
        )

    async def send(self, request: Request, limit: int, limit_name: str) -> Answer:
        settings = self._settings(request) | ModelSettings(max_tokens=limit)
        stream = direct.model_request_stream(
            self._model, _history(request), instrument=False,
            model_settings=settings, model_request_parameters=_parameters(request),
        )  # fmt: skip
        with self._as_refusals():
            async with asyncio.timeout(self._deadline), stream as events:
                async for _ in events:
                    pass
        response = events.get()
        if response.finish_reason in (None, "error"):
            raise Refusal("the stream ended before the reply did", is_transient=True, served=True)
        return _answer(response)

    async def count(self, request: Request) -> int | None:
        arguments = _history(request), self._settings(request), _parameters(request)
        with self._as_refusals():
            async with asyncio.timeout(60):
                counted = (await self._model.count_tokens(*arguments)).input_tokens
        return counted and int(counted * (1 + _COUNT_MARGIN)) + 16

    def _settings(self, request: Request) -> ModelSettings:
        # Cache writes cost extra, so a prompt with a shared prefix caches only that prefix.
        settings = ModelSettings(max_retries=0, cache=not request.shared)
        if effort := request.reasoning_effort:
            settings["thinking"] = cast(ThinkingLevel, effort != "none" and effort)
        if request.temperature is not None and not self._model.profile.get("supports_thinking"):
            settings["temperature"] = request.temperature
        return settings

    @contextmanager
    def _as_refusals(self) -> Iterator[None]:
        """Convert the exceptions of Pydantic AI and the SDKs into `Refusal`."""
        try:
            yield
        except exceptions.ModelHTTPError as error:
            text = self._address.mask_key(json.dumps(error.body, default=str))
            wait = (error.headers or {}).get("retry-after")
            refusal = wire.refusal(error.status_code, text, json.loads(text), wait)
            raise replace(refusal, served=error.in_stream) from None
        except exceptions.UserError as error:  # nothing was sent
            raise Refusal(one_line(str(error), 300), 400, str(error)) from None
        except Exception as error:  # each SDK has its own error for an unreadable stream
            causes = [e for e in _causes(error) if isinstance(e, (*wire.UNREACHABLE, TimeoutError))]
            if causes:
                raise wire.connection_error(causes[0], self._deadline) from None
            cause = self._address.mask_key(str(error)) or type(error).__name__
            raise replace(wire.refusal(200, cause, None), served=True) from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _model(protocol: str, address: Address, name: str) -> Model:
    """Build the Pydantic AI model. Import only the SDK in use, since each takes a second."""
    key, http = address.key, wire.http_client(address.url)
    root = re.sub(r"/v1(beta)?(/openai)?$", "", address.url)
    if protocol in ("anthropic", "bedrock"):
        from anthropic import AsyncAnthropic, AsyncAnthropicBedrockMantle
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        sdk = AsyncAnthropic if protocol == "anthropic" else AsyncAnthropicBedrockMantle
        client = sdk(api_key=key, base_url=root, http_client=http)
        return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
    if protocol == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(
            name, provider=GoogleProvider(api_key=key, base_url=root, http_client=http)
        )
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.providers.openai import OpenAIProvider

    openai = OpenAIProvider(address.url, key, http_client=http)
    unstored = OpenAIResponsesModelSettings(openai_store=False)
    return OpenAIResponsesModel(name, provider=openai, settings=unstored)


def _parameters(request: Request) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool["name"],
            description=tool["description"],
            parameters_json_schema=tool["parameters"],
        )
        for tool in request.tools
    ]
    if request.schema is None:
        return ModelRequestParameters(function_tools=tools)
    reply = OutputObjectDefinition(request.schema, name="reply")
    return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=reply)


def _history(request: Request) -> list[messages.ModelMessage]:
    history: list[messages.ModelMessage] = []
    for number, message in enumerate(request.messages):
        if message.role == "assistant":
            history.append(_response(message))
            continue
        parts: Sequence[messages.ModelRequestPart] = [
            _part(message, 0 if number else request.shared)
        ]
        if history and isinstance(history[-1], messages.ModelRequest):
            parts = [*cast(messages.ModelRequest, history.pop()).parts, *parts]
        history.append(messages.ModelRequest(parts))
    return history


def _part(message: Message, shared: int) -> messages.ModelRequestPart:
    if message.role == "system":
        return messages.SystemPromptPart(message.text)
    if message.role == "tool":
        call = message.calls[0]
        return messages.ToolReturnPart(call["name"], message.text, call["id"])
    start, rest = message.text[:shared], message.text[shared:]
    return messages.UserPromptPart(
        [start, messages.CachePoint(), rest] if start and rest else message.text
    )


def _answer(response: messages.ModelResponse) -> Answer:
    text = "".join(part.content for part in response.parts if isinstance(part, messages.TextPart))
    calls = [
        ToolCall(id=call.tool_call_id, name=call.tool_name, arguments=call.args_as_json_str())
        for call in response.tool_calls
    ]
    counts = response.usage
    reasoning = (counts.details.get(f"{n}_tokens") for n in ("reasoning", "thoughts", "thinking"))
    usage = ReportedUsage(
        counts.input_tokens or None,
        counts.output_tokens,
        counts.cache_read_tokens,
        counts.cache_write_tokens,
        reasoning_tokens=next(filter(None, reasoning), 0),
    )
    native = {"response": _skeleton(response)} if calls else None
    text_and_reasoning = text + (response.thinking or "")
    return build_answer(text, text_and_reasoning, calls, native, response.finish_reason, usage)


def _skeleton(response: messages.ModelResponse) -> dict[str, Any]:
    """Serialize a response without the text and arguments that its `Message` already holds."""
    wanted = {"parts", "model_name", "provider_name", "provider_url"}
    skeleton = _RESPONSE.dump_python(response, mode="json", include=wanted, exclude_none=True)
    for part in skeleton["parts"]:
        part.pop("args", None)
        if part["part_kind"] == "text":
            part["content"] = len(part["content"])
    return dict(skeleton)


def _response(message: Message) -> messages.ModelResponse:
    """Rebuild a response from a message and the skeleton stored with it."""
    skeleton = (message.native or {}).get("response")
    if skeleton is None:
        called = [messages.ToolCallPart(c["name"], c["arguments"], c["id"]) for c in message.calls]
        return messages.ModelResponse(
            [messages.TextPart(message.text), *called] if message.text else called
        )
    parts, text, calls = [], message.text, iter(message.calls)
    for part in skeleton["parts"]:
        if part["part_kind"] == "text":
            length = part["content"]
            part, text = part | {"content": text[:length]}, text[length:]
        elif part["part_kind"] == "tool-call":
            part = part | {"args": next(calls)["arguments"]}
        parts.append(part)
    return _RESPONSE.validate_python(skeleton | {"parts": parts})
