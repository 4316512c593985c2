"""Format a recorded model call for display. A step's calls, in order, form its conversation."""

import json
from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.journal.records import Call
from branchwise.engine.text import dollars, one_line
from branchwise.report.format import duration


def title(call: Call) -> str:
    usage = Usage(**call["usage"])
    price = f"{usage.input_tokens:,} + {usage.output_tokens:,} tokens, {dollars(usage.usd)}"
    names = dict.fromkeys([call["what"], call["request"]["model"]])  # an outside agent is both
    return " · ".join([*names, price, duration(call["ms"] / 1000)])


def reply(call: Call) -> str:
    """Format a call's reply, with its infills and tool calls."""
    result = call["result"]
    fillings = enumerate(result.get("fillings", ()), 1)
    parts = [] if result.get("fillings") else [result["text"]]
    parts += [f"Filling {number}:\n{text}" for number, text in fillings]
    for name, arguments in _tool_calls(call):
        lines = (f"  {key}: {text}".replace("\n", "\n    ") for key, text in arguments.items())
        parts.append("\n".join([f"It calls {name}", *lines]))
    return "\n\n".join(filter(None, parts))


def tools(call: Call) -> str:
    """List on one line the tools that a reply calls, each with its first argument."""
    uses = (f"{name} {next(iter(given.values()), '')}" for name, given in _tool_calls(call))
    return one_line(", ".join(one_line(use, 60) for use in uses), 160)


def _tool_calls(call: Call) -> list[tuple[str, dict[str, Any]]]:
    return [(use["name"], _arguments(use["arguments"])) for use in call["result"].get("calls", ())]


def _arguments(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return {"arguments": text}
