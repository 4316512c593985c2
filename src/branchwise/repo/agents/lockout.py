"""Telling an agent that could not work from one that chose not to."""

import contextlib
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytimeparse

from branchwise.engine.text import one_line

_LOCKED_OUT = re.compile(
    r"(?im)^.*(not logged in|please (run )?/?log ?in|/login|login required|log ?in again|"
    r"invalid (x-)?api[ _-]key|incorrect api key|api key not valid|authentication_?error|"
    r"401 unauthorized|status:? 401|token (has )?expired|set an auth method|credit balance|"
    r"(usage|session|weekly|hour|rate) limit (reached|exceeded)|hit your (\w+ )?limit|"
    r"insufficient_quota|quota exceeded|exceeded your current quota|exhausted your|"
    r"resource_exhausted|ratelimiterror|apiconnectionerror|429 too many).*$"
)
_SPAN = re.compile(r"(?i)(?:again|retry|resets?) (?:in|after) ((?:\d+(?:\.\d+)? ?[a-z]+,? ?){1,4})")
_CLOCK = re.compile(
    r"(?i)(?:resets?|again)(?: at)? (1[0-2]|0?[1-9])(?::([0-5]\d))? ?([ap])m(?: \(([\w/+-]+)\))?"
)


def locked_out(output: str) -> str | None:
    """The line in which an agent says that it is logged out, over its quota or cut off."""
    found = _LOCKED_OUT.search(output[-3000:])
    return one_line(found[0], 300) if found else None


def reset_in(output: str, now: datetime) -> float | None:
    """Seconds until the reset that the agent states, if it states one."""
    if stamp := re.search(r"limit reached\|(\d{10})", output):
        return max(0.0, int(stamp[1]) - now.timestamp())
    if span := _SPAN.search(output):
        parts = re.findall(r"[\d.]+ ?[a-z]+", span[1].lower())
        return sum(pytimeparse.parse(part) or 0 for part in parts) or None
    if (clock := _CLOCK.search(output)) is None:
        return None
    with contextlib.suppress(KeyError, ValueError, OSError):
        now = now.astimezone(ZoneInfo(clock[4]) if clock[4] else None)
    hour = int(clock[1]) % 12 + 12 * (clock[3].lower() == "p")
    reset = now.replace(hour=hour, minute=int(clock[2] or 0), second=0, microsecond=0)
    return ((reset - now) % timedelta(days=1)).total_seconds()
