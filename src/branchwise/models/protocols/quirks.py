"""Learn from a server's errors what it does not accept, and adapt later requests to it."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from branchwise.models.profile import Profile
from branchwise.models.protocols import garbled
from branchwise.models.protocols.wire import Answer, Refusal
from branchwise.models.request import Message, Request, schema_request

Quirks = dict[str, Any]  # stored in the journal, so the keys must not change
_OPTIONAL_FIELDS = {
    "temperature": "temperature",
    "seed": r"\bseed\b",
    "reasoning_effort": r"reasoning[_. ]?effort|thinking[_. ]?(level|budget)|not support thinking|"
    r"encrypted content is not supported",
    "response_format": r"response[_ ]?(format|schema)|json_?(schema|object)|grammar|"
    r"(text|output_config)\.format|structured output",
    "opening": "prefill",
    "stream_options": "stream_options|include_usage",
}
_NO_STREAM = re.compile(
    r"(?i)(?=.*\bstream(ing)?\b).*(support|verif|allow|permit|unknown|unrecog|must)"
)
_REASONING_FIELD = re.compile(r"reasoning_(content|details)|thinking_blocks|'reasoning'")
_WANTED_BACK = re.compile(r"(?i)passed back|missing|required")
_TOOLS_OR_REASONING = re.compile(r"(?i)tools with reasoning")
_NO_TOOLS = re.compile(
    r"(not|no\b.*that) support.{0,30}(tool|function)|enable-auto-tool-choice|requires --jinja|"
    r"(tools?|tool[ _](use|calling|choice)|function calling)\W{1,3}(is |are )?(not |un)"
    r"(supported|enabled|allowed|permitted)|"
    r"(unsupported|unknown|unrecognized)[\w ]*:? \W?tools\b",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|max_model_len|too long|too many tokens|"
    r"maximum number of tokens|output tokens and your prompt",
    re.I,
)
_FILTERED = re.compile(r'"code": ?"(content_filter|content_policy_violation|invalid_prompt)"')
_TOO_HIGH = re.compile(r"too large|at most|less than|maximum|exceed|must be between", re.I)
_STATED_CONTEXT = re.compile(
    r"(?:context (?:length|size|window)(?: is| of)?(?: only)? \(?|max_model_len\D{0,20}|"
    r"tokens allowed \(|(?:tokens|\+ \d+) > )(\d{3,9})"
)
_STATED_PROMPT_SIZE = re.compile(
    r"(?:prompt contains |request has |request \(|too long: |context limit: |token count \()(\d+)|"
    r"(\d+) in the messages"
)


class Overflow(NamedTuple):
    """Describe a context overflow, with the context and prompt tokens if the server gave them."""

    context: int | None = None
    read: int | None = None


def as_learned(profile: Profile, quirks: Quirks) -> Profile:
    """Return the profile, restricted by the server's known quirks."""

    def lowest(*limits: int | None) -> int | None:
        return min(filter(None, limits), default=None)

    return replace(
        profile,
        context=lowest(profile.context, quirks.get("context")),
        reply=lowest(profile.reply, quirks.get("most_tokens")),
        tools=profile.tools and "tools" not in quirks,
        continues=profile.continues and "opening" not in quirks,
    )


def adapted(request: Request, profile: Profile, quirks: Quirks) -> Request:
    """Return the request without the features that the server does not accept."""
    names = ("temperature", "seed", "reasoning_effort")
    dropped: dict[str, Any] = {name: None for name in names if name in quirks}
    if request.suffix is None and not (request.opening and profile.continues):
        dropped |= {"opening": "", "stop": None}
    if request.tools and profile.tools and "tools with reasoning" in quirks:
        dropped["reasoning_effort"] = "none"
    if request.schema and "response_format" in quirks:
        dropped["schema"] = None
        if (instruction := schema_request(request.schema)) not in request.messages[-1].text:
            request = request.adding(instruction)
    messages = [replace(m, text=m.text.encode(errors="replace").decode()) for m in request.messages]
    if not profile.tools:
        dropped["tools"] = ()
        messages = [Message("user" if m.role == "tool" else m.role, m.as_text()) for m in messages]
    if "user after tool" in quirks and _ends_with_user_after_tool(request):
        *earlier, result, question = messages
        messages = [*earlier, replace(result, text=f"{result.text}\n\n{question.text}")]
    return replace(request, messages=messages, **dropped)


def _ends_with_user_after_tool(request: Request) -> bool:
    return [message.role for message in request.messages[-2:]] == ["tool", "user"]


def warning(name: str, value: object) -> str:
    """Say what a newly learned quirk takes away from the user, if anything, after "The model"."""
    if name == "tools with reasoning":
        return (
            "takes tools at this address only with its reasoning off, so that is turned off. To "
            "keep it, name the model as openai/NAME or azure/NAME, with the extra `hosted`. "
            "OPENAI_BASE_URL can move its address."
        )
    is_missed = value == "dropped" and name not in ("opening", "stream_options")
    return f"does not take {name}, so it is left out." if is_missed else ""


def as_answer(refusal: Refusal, sent: Request, limit: int) -> Answer | None:
    """Turn an error that concerns only this prompt into an empty answer. Otherwise return None."""
    if sent.suffix is not None and refusal.status in (400, 404, 405, 501):
        return Answer("", False, 0, None, 0)  # other kinds of call may still work
    if garbled.is_reported_by(refusal):
        written = refusal.partial.written_bytes if refusal.partial else 0
        return Answer("", False, written + len(refusal.detail), None, None, garbled=refusal.cause)
    if refusal.status != 400:
        return None
    if "output limit was reached" in refusal.detail:
        return Answer("", True, 0, None, None, thought=limit)
    if _FILTERED.search(refusal.detail):
        return Answer("", False, 0, None, 0, filtered=True)
    return None


def overflow(refusal: Refusal) -> Overflow | None:
    """Recognize an error that a smaller request would avoid."""
    is_too_long = refusal.status in (400, 422) and _TOO_LONG.search(refusal.detail)
    # An account's rate or credit may be too low for one request of this size.
    affordable = re.search(r"can only afford (\d{4,9})", refusal.cause)
    is_too_expensive = affordable and int(affordable[1]) >= 4096
    is_too_large = refusal.status == 413 or "Request too large" in refusal.cause
    if not (is_too_long or is_too_expensive or is_too_large):
        return None
    context, read = _STATED_CONTEXT.search(refusal.cause), _STATED_PROMPT_SIZE.search(refusal.cause)
    return Overflow(int(context[1]) if context else None, int(read[1] or read[2]) if read else None)


def learn_from_error(refusal: Refusal, sent: Request, limit: int, quirks: Quirks) -> Quirks:
    """Return the quirks that an error reveals, which may be none."""
    if refusal.status == 500 and "tools with stream" in refusal.cause:  # an older llama.cpp
        return {"stream": "dropped"}
    if new := _about_conversations(refusal, sent, quirks):
        return new
    if refusal.status not in (400, 422) or _TOO_LONG.search(refusal.cause):
        return {}
    about_limit = re.search(r"(?i)max_?(completion_|output_?)?tokens", refusal.detail)
    if about_limit and _TOO_HIGH.search(refusal.cause) and "thinking" not in refusal.cause:
        numbers = map(int, re.findall(r"\b\d{3,9}\b", refusal.cause))
        stated = [n for n in numbers if 512 <= n < limit]
        return {"most_tokens": max(stated, default=limit // 2)} if limit > 512 else {}
    fields = vars(sent) | {"response_format": sent.schema, "opening": sent.opening or None}
    fields["stream_options"] = None if quirks.keys() & {"stream", "stream_options"} else True
    # Search the message first, since some servers echo the whole request in the body.
    for text in (refusal.cause, refusal.detail):
        if "max_tokens" not in quirks and "max_tokens" in text and "thinking" not in text:
            return {"max_tokens": "renamed"}
        named = (name for name, regex in _OPTIONAL_FIELDS.items() if re.search(regex, text, re.I))
        if dropped := {name: "dropped" for name in named if fields[name] is not None}:
            return dropped
    return {"stream": "dropped"} if _NO_STREAM.match(refusal.cause) else {}


def _own_words(cause: str) -> str:
    return re.split(r"[{<]", cause)[0]


def _about_conversations(refusal: Refusal, sent: Request, quirks: Quirks) -> Quirks:
    """Return the quirks that concern tools, and the form of a conversation's messages."""
    cause, is_invalid = refusal.cause, refusal.status in (400, 422)
    if sent.tools and is_invalid and _TOOLS_OR_REASONING.search(cause):
        is_off = sent.reasoning_effort == "none"
        return {"tools": "dropped"} if is_off else {"tools with reasoning": "refused"}
    # After its own words, a server that has failed may quote the model's.
    if sent.tools and _NO_TOOLS.search(cause if refusal.status < 500 else _own_words(cause)):
        return {"tools": "dropped"}
    if not is_invalid:
        return {}
    if sent.tools and "tools with reasoning" in quirks and "'none'" in cause:
        return {"tools": "dropped"}  # its reasoning cannot be turned off
    # A router wraps the vendor's message in the body.
    if "cache_control" in refusal.detail and quirks.get("cache_control") != "dropped":
        return {"cache_control": "dropped" if "cache_control" in quirks else "on messages"}
    if _REASONING_FIELD.search(refusal.detail) and "reasoning" not in quirks:
        return {"reasoning": "required" if _WANTED_BACK.search(refusal.detail) else "refused"}
    if _ends_with_user_after_tool(sent) and re.search(r"\brole", cause):
        return {"user after tool": "refused"}
    return {}
