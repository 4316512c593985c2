"""What we ask of a model, and how a particular server wants it said."""

import json
import re
from dataclasses import dataclass
from typing import Any

from branchwise.models.protocols.wire import Refusal

Quirks = dict[str, Any]  # JSON, so that a run can remember them
_OPTIONAL = {
    "temperature": "temperature",
    "seed": r"\bseed\b",
    "reasoning_effort": r"reasoning[_. ]?effort|thinking[_ ](level|budget)|not support thinking",
    "response_format": r"response[_ ]?(format|schema)|json_(schema|object)|grammar",
    "opening": "prefill",
}
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window)|too long|too many tokens|maximum number of tokens", re.I
)
_TOO_HIGH = re.compile(r"too large|at most|less than|maximum|exceed|must be between", re.I)


@dataclass(frozen=True)
class Request:
    prompt: str
    schema: dict[str, Any] | None = None
    max_tokens: int | None = None  # None: the model's usual limit
    temperature: float = 0.8
    reasoning_effort: str | None = None
    # Where a server can continue a reply, the reply starts with `opening` and ends at `stop`.
    opening: str = ""
    stop: str | None = None
    keep: int = 0  # characters at the prompt's start to spare when it must be shortened


def object_schema(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def schema_request(schema: dict[str, Any]) -> str:
    return f"\n\nReply with JSON alone, matching this schema: {json.dumps(schema)}"


def body(request: Request, model: str, seed: int, quirks: Quirks) -> dict[str, Any]:
    """The request without its reply limit, which depends on the budget."""
    prompt, schema = request.prompt.encode(errors="replace").decode(), request.schema
    if schema and "response_format" in quirks and schema_request(schema) not in prompt:
        prompt += schema_request(schema)
    messages = [{"role": "user", "content": prompt}]
    fields: dict[str, Any] = {
        "temperature": request.temperature,
        "seed": seed,
        "reasoning_effort": request.reasoning_effort,
        "response_format": schema
        and {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
    }
    if request.opening and "opening" not in quirks:
        messages.append({"role": "assistant", "content": request.opening})
        fields["stop"] = request.stop and [request.stop]
    sent = {name: value for name, value in fields.items() if value is not None}
    return {"model": model, "messages": messages} | {n: sent[n] for n in sent if n not in quirks}


def limit_name(quirks: Quirks) -> str:
    # max_tokens comes first: some servers ignore the newer name, and the limit must hold.
    return "max_completion_tokens" if "max_tokens" in quirks else "max_tokens"


def lesson(refusal: Refusal, sent: dict[str, Any]) -> Quirks:
    """What a refusal teaches about the server. Empty if nothing."""
    if refusal.status not in (400, 422):
        return {}
    limit = sent.get("max_tokens") or sent["max_completion_tokens"]
    about_limit = re.search(r"max_(completion_|output_)?tokens|in the completion", refusal.detail)
    if about_limit and _TOO_HIGH.search(refusal.cause):
        return {"most_tokens": limit // 2} if limit > 512 else {}
    names = {*sent, "opening"} if len(sent["messages"]) > 1 else set(sent)
    # The message first: some servers echo the whole request in the body.
    for text in (refusal.cause, refusal.detail):
        if "max_tokens" in sent and "max_tokens" in text:
            return {"max_tokens": "renamed"}
        named = [n for n, words in _OPTIONAL.items() if n in names and re.search(words, text, re.I)]
        if named or too_long(refusal):
            return dict.fromkeys(named, "dropped")
    return {}


def too_long(refusal: Refusal) -> bool:
    says_so = refusal.status == 400 and _TOO_LONG.search(refusal.detail)
    return refusal.status == 413 or bool(says_so)
