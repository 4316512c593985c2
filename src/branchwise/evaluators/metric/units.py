"""Convert explicit units of time and bytes. Any other suffix equals only itself."""

import re
from fractions import Fraction
from typing import NamedTuple

_SECONDS = {
    "ps": "1e-12",
    "ns nsec nanosecond": "1e-9",
    "us µs μs usec microsecond": "1e-6",
    "ms msec millisecond": "1e-3",
    "s sec second": "1",
    "min minute": "60",
    "h hr hour": "3600",
    "d day": "86400",
}
_BYTES = {"B byte": 1, "kB KB kb": 10**3, "MB mb": 10**6, "GB gb": 10**9, "TB tb": 10**12}
_BYTES |= {f"{prefix}iB {prefix}i": 1024**n for n, prefix in enumerate("KMGT", 1)}
_KNOWN = {
    name: (kind, Fraction(size))
    for kind, table in (("time", _SECONDS), ("size", _BYTES))
    for names, size in table.items()
    for name in names.split()
}
_MULTIPLIER = re.compile(r"(?i)[kmgtb]|[bm]n|(hundred|thousand|\w+illion)s?")


class Quantity(NamedTuple):
    value: float
    unit: str = ""


def _scale(unit: str) -> tuple[str, Fraction]:
    """Return what a unit measures, and how much of it. A word's plural equals its singular."""
    if "/" in unit:
        (above, size), (below, per) = map(_scale, unit.split("/", 1))
        return f"{above}/{below}", size / per
    if unit in _KNOWN or len(unit) <= 2:
        return _KNOWN.get(unit, (unit, Fraction(1)))
    singular = unit.removesuffix("s")
    known = _KNOWN.get(singular.lower() if len(singular) > 2 else singular)
    stem = re.sub(r"(?<=\w\w)(y|ies|e?s?)$", "", unit).rstrip("s")
    return known or _KNOWN.get(singular) or (f"'{stem}'", Fraction(1))


def is_time(unit: str) -> bool:
    return _scale(unit)[0] == "time"


def involves_time(unit: str) -> bool:
    return any(map(is_time, unit.split("/")))


def is_unit(word: str) -> bool:
    """Say whether a word after a number is surely part of the amount, even if it cannot convert."""
    is_known = _scale(word)[0] in ("time", "size")
    is_symbol = bool(word) and not word[0].isalpha()
    return is_known or is_symbol or "/" in word or bool(_MULTIPLIER.fullmatch(word))


def convert(quantity: Quantity, unit: str) -> float | None:
    """Return None if the units measure different things, or if no float can hold the result."""
    (kind, size), (wanted_kind, wanted_size) = _scale(quantity.unit), _scale(unit)
    if kind != wanted_kind:
        return None
    try:
        return float(Fraction(repr(quantity.value)) * size / wanted_size)
    except OverflowError:
        return None


def mismatch(given: str, wanted: str) -> str:
    """Describe two units that do not convert, in words that follow a value's name."""
    return (
        f"is in {given or 'no unit'}, which does not convert to the baseline's"
        f" {wanted or 'plain number'}"
    )
