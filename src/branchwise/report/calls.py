"""Format a recorded model call for display. A step's calls, in order, form its conversation."""

import contextlib
import json
import textwrap
from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.journal.records import Call
from branchwise.engine.text import dollars, one_line
from branchwise.engine.values import as_text
from branchwise.report.format import duration, tokens


def title(call: Call) -> str:
    usage = Usage(**call["usage"])
    counts = f"{usage.input_tokens:,} + {usage.output_tokens:,} tokens"
    price = f"{counts if usage.known_tokens else tokens(usage)}, {dollars(usage.usd)}"
    names = dict.fromkeys([call["what"], call["request"]["model"]])  # an outside agent is both
    return " · ".join([*names, price, duration(call["ms"] / 1000)])


def words(call: Call) -> str:
    """Format a call's reply or its infills, without its tool calls."""
    fillings = enumerate(call["result"].get("fillings", ()), 1)
    infills = "\n\n".join(f"Filling {number}:\n{text}" for number, text in fillings)
    return infills or _unescaped(call["result"]["text"])


def reply(call: Call) -> str:
    """Format a call's reply, with its infills and tool calls."""
    uses = (
        f"It calls {name}\n{textwrap.indent(listed(arguments), '  ')}".rstrip()
        for name, arguments in tool_calls(call)
    )
    return "\n\n".join(filter(None, [words(call), *uses]))


def tools(call: Call) -> str:
    """List on one line the tools that a reply calls, each with its first argument."""
    uses = (f"{name} {subject(arguments)}".strip() for name, arguments in tool_calls(call))
    return one_line(", ".join(uses), 160)


def tool_calls(call: Call) -> list[tuple[str, dict[str, Any]]]:
    return [(use["name"], _arguments(use["arguments"])) for use in call["result"].get("calls", ())]


def subject(arguments: dict[str, Any]) -> str:
    return one_line(as_text(next(iter(arguments.values()), "")), 60)


def listed(arguments: dict[str, Any]) -> str:
    lines = (f"{key}: {as_text(value)}".replace("\n", "\n  ") for key, value in arguments.items())
    return "\n".join(map(str.rstrip, lines))


def _arguments(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text, strict=False))
    except (ValueError, TypeError, RecursionError):
        return {"arguments": text}


def _unescaped(text: str) -> str:
    """Spell out the letters that a reply in JSON has as escapes."""
    if "\\u" in text:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), ensure_ascii=False)
    return text
