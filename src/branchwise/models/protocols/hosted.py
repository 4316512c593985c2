"""Stream replies from the vendors' native APIs through Pydantic AI. Needs the extra `hosted`.

The vendors' SDKs are large and slow to import, which is why they are optional. Without them, the
same models are reached through the vendors' OpenAI-compatible layers.
"""

import asyncio
import json
import re
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import httpx2
import pydantic
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings, ThinkingLevel
from pydantic_ai.tools import ToolDefinition

from branchwise.engine.text import one_line
from branchwise.models.profile import Profile
from branchwise.models.protocols import streaming, wire
from branchwise.models.protocols.chat import build_answer
from branchwise.models.protocols.quirks import Quirks
from branchwise.models.protocols.usage import ReportedUsage
from branchwise.models.protocols.wire import Address, Answer, Refusal
from branchwise.models.request import Message, Request, ToolCall

_RESPONSE = pydantic.TypeAdapter(messages.ModelResponse)
_COUNT_MARGIN = 0.02  # vendors say that their token counts are estimates
_MAX_SECONDS = 7200  # for a whole reply; Google's SDK passes this on to its server
# What Pydantic AI has found wrong itself, as opposed to what the vendor has reported.
_LOCAL_ERRORS = (exceptions.ModelConnectionError, exceptions.UnexpectedModelBehavior)
# A deployment or a proxy can give a model any name. These say that it reasons all the same.
_REASONING_PROFILE: Any = {
    "supports_thinking": True,
    "openai_supports_reasoning": True,
    "openai_supports_reasoning_effort_none": True,
    "openai_supports_encrypted_reasoning_content": True,
}


class Hosted:
    def __init__(self, protocol: str, address: Address, name: str, silence: float) -> None:
        self._address, self._silence = address, silence
        self._model = self._reasoning_model = _model(protocol, address, name, silence)
        if protocol == "openai" and not self._model.profile.get("supports_thinking"):
            self._reasoning_model = _model(protocol, address, name, silence, _REASONING_PROFILE)

    def profile(self) -> Profile:
        known = cast(dict[str, Any], self._model.profile)
        reasons = known.get("thinking_enabled_by_default") or None
        return Profile(
            known.get("context_window"), known.get("anthropic_max_output_tokens"), reasons=reasons
        )

    async def send(self, request: Request, limit: int, quirks: Quirks) -> Answer:
        model, started = self._model_for(request), time.monotonic()
        if request.reasoning_effort and not model.profile.get("supports_thinking"):
            raise Refusal("the model does not support thinking", 400)  # or it is dropped unseen
        settings = self._settings(request) | ModelSettings(max_tokens=limit, timeout=_MAX_SECONDS)
        stream = direct.model_request_stream(
            model, _history(request), instrument=False,
            model_settings=settings, model_request_parameters=_parameters(request),
        )  # fmt: skip
        events: StreamedResponse | None = None
        try:
            with self._as_refusals():
                async with streaming.watch(self._silence) as progressed, stream as events:
                    async for _ in events:
                        progressed()
        except Refusal as refusal:
            if refusal.served or events is None:
                raise
            raise refusal.after(_partial(events.get(), started)) from None
        return _whole(events.get(), started)

    async def count(self, request: Request) -> int | None:
        arguments = _history(request), self._settings(request), _parameters(request)
        with self._as_refusals():
            async with asyncio.timeout(60):
                counted = (await self._model_for(request).count_tokens(*arguments)).input_tokens
        return counted and int(counted * (1 + _COUNT_MARGIN)) + 16

    def _model_for(self, request: Request) -> Model:
        return self._reasoning_model if request.reasoning_effort else self._model

    def _settings(self, request: Request) -> ModelSettings:
        # Cache writes cost extra, so a single prompt with a shared prefix caches only that prefix.
        settings = ModelSettings(max_retries=0, cache=request.is_conversation or not request.shared)
        if effort := request.reasoning_effort:
            settings["thinking"] = cast(ThinkingLevel, effort != "none" and effort)
        can_think = self._model_for(request).profile.get("supports_thinking")
        if request.temperature is not None and not can_think:
            settings["temperature"] = request.temperature
        return settings

    @contextmanager
    def _as_refusals(self) -> Iterator[None]:
        """Convert the exceptions of Pydantic AI and the SDKs into `Refusal`."""
        try:
            yield
        except exceptions.ModelHTTPError as error:
            raise self._reported(error, error.status_code) from None
        except exceptions.UserError as error:  # nothing was sent
            raise Refusal(one_line(str(error), 300), 400, str(error)) from None
        except Exception as error:  # each SDK has its own error for an unreadable stream
            kinds = (*wire.UNREACHABLE, httpx2.TimeoutException, TimeoutError)
            if causes := [each for each in _causes(error) if isinstance(each, kinds)]:
                raise wire.connection_error(causes[0], self._silence) from None
            is_local = isinstance(error, _LOCAL_ERRORS)
            if isinstance(error, exceptions.ModelAPIError) and error.in_stream and not is_local:
                raise self._reported(error, 200) from None
            cause = self._address.mask_key(str(error)) or type(error).__name__
            raise replace(wire.refusal(200, cause, None), served=True) from None

    def _reported(self, error: exceptions.ModelAPIError, status: int) -> Refusal:
        """Describe an error that the vendor sent, by a status or within the stream."""
        body = error.body or {"message": error.message}
        text = self._address.mask_key(json.dumps(body, default=str))
        refusal = wire.refusal(status, text, json.loads(text))
        if isinstance(error, exceptions.ModelQuotaExceededError):
            return replace(refusal, status=402, is_transient=False)
        return refusal if error.retry_after is None else replace(refusal, delay=error.retry_after)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _model(
    protocol: str, address: Address, name: str, silence: float, profile: Any = None
) -> Model:
    """Build the Pydantic AI model. Import only the SDK in use, since each takes a second."""
    key, http = address.key, wire.http_client(address.url, silence)
    root = re.sub(r"/v1(beta)?(/openai)?$", "", address.url)
    if protocol in ("anthropic", "bedrock"):
        from anthropic import AsyncAnthropic, AsyncAnthropicBedrockMantle
        from pydantic_ai.models.anthropic import AnthropicModel, AnthropicStaleThinkingBlockWarning
        from pydantic_ai.providers.anthropic import AnthropicProvider

        # A prompt that was reworded before a resume causes this, and Pydantic AI recovers from it.
        warnings.simplefilter("ignore", AnthropicStaleThinkingBlockWarning)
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
    return OpenAIResponsesModel(name, provider=openai, profile=profile, settings=unstored)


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


def _whole(response: messages.ModelResponse, started: float) -> Answer:
    """Convert the response of a stream that has ended. Raise `Refusal` if that came too early."""
    if response.finish_reason not in (None, "error"):
        return _answer(response)
    reason = (response.provider_details or {}).get("finish_reason")
    if reason == "failed":  # OpenAI's, with no error beside it
        failure = Refusal("the response failed", 500, is_transient=True)
        raise failure.after(_partial(response, started))
    if not (reason and response.state == "complete"):
        raise wire.ended_early()
    # Gemini ends a reply that it cannot parse with a reason of its own.
    return replace(_answer(response), calls=(), native=None, garbled=f"the reply ended: {reason}")


def _partial(response: messages.ModelResponse, started: float) -> Answer:
    """Bound the work behind a response that an error has ended."""
    answer, reported = _answer(response), response.usage.output_tokens
    seen = answer.written_bytes and answer.written_bytes + streaming.unseen_tokens(started)
    written = max(seen, reported if reported > streaming.OPENING_TOKENS else 0)
    return replace(answer, output_tokens=None, written_bytes=written)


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
    # This tells Pydantic AI that Anthropic dropped stale thinking, so that it need not ask twice.
    if changes := (response.provider_details or {}).get("input_transformations"):
        skeleton["provider_details"] = {"input_transformations": changes}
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
