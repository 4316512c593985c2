"""Recognize a server's saying that it could not read what its model wrote, which is no outage.

An error in any other words is told from an outage by trying the server: see `models/call.py`.
"""

import re

from branchwise.models.protocols.wire import Refusal

_CALL = r"(tool|function)[ _-]?(call|use|argument)"
_UNREADABLE = r"(\bpars(e|ing)\b|malformed|failed to generate|validation failed)"
_BAD_CALL = re.compile(rf"(?i){_UNREADABLE}.{{0,40}}{_CALL}|{_CALL}.{{0,40}}{_UNREADABLE}")
_BAD_OUTPUT_CODE = re.compile(r"tool_use_failed|output_parse_failed|failed_generation")
_BAD_FINISH = re.compile(r"(?i)malformed|tool_call|function_call")


def is_reported_by(refusal: Refusal) -> bool:
    return bool(_BAD_OUTPUT_CODE.search(refusal.detail) or _BAD_CALL.search(refusal.cause))


def of_finish(reason: str | None) -> str:
    """Explain a reply with no tool call, if its finish reason shows that the model tried one."""
    return f"the reply ended with {reason}, but no call" if _BAD_FINISH.search(reason or "") else ""
