"""Recognize that a server could not read what its model wrote, which is no outage."""

import re

from branchwise.models.protocols.wire import Refusal
from branchwise.models.request import Request

_CALL = r"(tool|function)[ _-]?(call|use|argument)"
_UNREADABLE = r"(\bpars(e|ing)\b|malformed|failed to generate|validation failed)"
_BAD_CALL = re.compile(rf"(?i){_UNREADABLE}.{{0,40}}{_CALL}|{_CALL}.{{0,40}}{_UNREADABLE}")
_BAD_OUTPUT_CODE = re.compile(r"tool_use_failed|output_parse_failed|failed_generation")
# What the parsers of JSON, XML and chat formats say. A server's own JSON would not fail them.
_PARSER_ERROR = re.compile(
    r"(?i)failed to parse|parse[ _]error|syntax error|unexpected (token|end of)|invalid character|"
    r"invalid diff|invalid json|unterminated string|expecting (value|property|',')"
)
_BAD_FINISH = re.compile(r"(?i)malformed|tool_call|function_call")


def is_reported_by(refusal: Refusal, sent: Request) -> bool:
    """Tell whether an error is about the model's output, and not the request or the server."""
    if refusal.status not in (400, 422, 500, 502):
        return False
    if _BAD_OUTPUT_CODE.search(refusal.detail) or _BAD_CALL.search(refusal.cause):
        return True
    return bool(sent.tools and refusal.status == 500 and _PARSER_ERROR.search(refusal.cause))


def of_finish(reason: str | None) -> str:
    """Explain a reply with no tool call, if its finish reason shows that the model tried one."""
    return f"the reply ended with {reason}, but no call" if _BAD_FINISH.search(reason or "") else ""
