"""Read from a provider's error message when its quota resets."""

import contextlib
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytimeparse

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIMESTAMP = re.compile(r"limit reached\|(\d{10})")
_DELAY = re.compile(r"(?i)(again|retry|resets?) (?:in|after) ((?:\d+(?:\.\d+)? ?[a-z]+,? ?){1,4})")
_DAILY = re.compile(r"(?i)daily|per ?day")
_DATE_TIME = re.compile(
    rf"""(?ix) (?:resets?|again|access) (?:\ (?:at|on))? \s
    (?: (?: (?P<iso>\d{{4}}-\d\d-\d\d)
          | (?P<month>{"|".join(_MONTHS)})\w*\ (?P<day>\d\d?)(?:st|nd|rd|th)?
            (?:,\ (?P<year>\d{{4}}))?
        ) (?:,|\ at)? \s )?
    (?P<hour>\d\d?) (?=:\d\d|\s?[ap]m) (?::(?P<minute>\d\d))? (?:\s?(?P<half>[ap])m)?
    (?: \ \((?P<zone>[\w/+-]+)\) | \ (?P<utc>UTC) )?
    """
)
_MINUTE = timedelta(minutes=1)


def reset_in(message: str, now: datetime) -> float | None:
    """Return the seconds until the reset that a message states, or None if it states none."""
    if timestamp := _TIMESTAMP.search(message):
        return max(0.0, int(timestamp[1]) - now.timestamp())
    delay = _DELAY.search(message)
    # A daily quota comes with a retry delay of seconds, but is still used up after that delay.
    if delay and not (delay[1].lower() == "retry" and _DAILY.search(message)):
        parts = re.findall(r"[\d.]+ ?[a-z]+", delay[2].lower())
        return sum(pytimeparse.parse(part) or 0 for part in parts) or None
    if stated := _DATE_TIME.search(message):
        with contextlib.suppress(ValueError):  # no such day or hour
            wait = _next_occurrence(stated, now).timestamp() - now.timestamp()
            return wait if wait > 0 else max(0.0, wait + 60)  # the time was cut to the minute
    return None


def _next_occurrence(stated: re.Match[str], now: datetime) -> datetime:
    """Return the next time that matches a partial date. The default time zone is the local one."""
    local = now.astimezone().replace(tzinfo=None)
    if zone := stated["zone"] or stated["utc"]:
        with contextlib.suppress(KeyError, ValueError, OSError):
            local = now.astimezone(ZoneInfo(zone))
    hour = int(stated["hour"])
    if stated["half"]:
        hour = hour % 12 + (12 if stated["half"].lower() == "p" else 0)
    reset = local.replace(hour=hour, minute=int(stated["minute"] or 0), second=0, microsecond=0)
    if stated["iso"]:
        year, month, day = map(int, stated["iso"].split("-"))
        return reset.replace(year, month, day)
    if stated["month"]:
        month = _MONTHS.index(stated["month"].lower()) + 1
        year = int(stated["year"] or local.year + (month < local.month))
        return reset.replace(year, month, int(stated["day"]))
    return reset if reset + _MINUTE > local else reset + timedelta(days=1)
