"""When a quota comes back, as an error message states it."""

import contextlib
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytimeparse

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_STAMP = re.compile(r"limit reached\|(\d{10})")
_SPAN = re.compile(r"(?i)(again|retry|resets?) (?:in|after) ((?:\d+(?:\.\d+)? ?[a-z]+,? ?){1,4})")
_DAILY = re.compile(r"(?i)daily|per ?day")
_MOMENT = re.compile(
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
    """Seconds until the reset that a message states, if it states one."""
    if stamp := _STAMP.search(message):
        return max(0.0, int(stamp[1]) - now.timestamp())
    span = _SPAN.search(message)
    # A daily quota comes with a retry delay of seconds, after which it is just as spent.
    if span and not (span[1].lower() == "retry" and _DAILY.search(message)):
        parts = re.findall(r"[\d.]+ ?[a-z]+", span[2].lower())
        return sum(pytimeparse.parse(part) or 0 for part in parts) or None
    if moment := _MOMENT.search(message):
        with contextlib.suppress(ValueError):  # no such day or hour
            wait = _next(moment, now).timestamp() - now.timestamp()
            return wait if wait > 0 else max(0.0, wait + 60)  # the seconds were left out
    return None


def _next(moment: re.Match[str], now: datetime) -> datetime:
    """What it leaves out is as it is now, or as it will next be."""
    local = now.astimezone().replace(tzinfo=None)
    if zone := moment["zone"] or moment["utc"]:
        with contextlib.suppress(KeyError, ValueError, OSError):
            local = now.astimezone(ZoneInfo(zone))
    hour = int(moment["hour"])
    if moment["half"]:
        hour = hour % 12 + (12 if moment["half"].lower() == "p" else 0)
    reset = local.replace(hour=hour, minute=int(moment["minute"] or 0), second=0, microsecond=0)
    if moment["iso"]:
        year, month, day = map(int, moment["iso"].split("-"))
        return reset.replace(year, month, day)
    if moment["month"]:
        month = _MONTHS.index(moment["month"].lower()) + 1
        year = int(moment["year"] or local.year + (month < local.month))
        return reset.replace(year, month, int(moment["day"]))
    return reset if reset + _MINUTE > local else reset + timedelta(days=1)
