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
_MULTIPLIER = re.compile(r"(?i)[kmgtb]|[bm]n|(hundred|thousand|\w+illion)s?")


class Quantity(NamedTuple):
    value: float
    unit: str = ""


class _Unit(NamedTuple):
    dimension: str  # two units convert only if this is equal
    size: Fraction = Fraction(1)


_KNOWN = {
    name: _Unit(dimension, Fraction(size))
    for dimension, table in (("time", _SECONDS), ("size", _BYTES))
    for names, size in table.items()
    for name in names.split()
}


def _parse(unit: str) -> _Unit:
    """Look up a unit. An unknown one is a dimension of its own, which it shares with its plural."""
    if "/" in unit:
        amount, per = map(_parse, unit.split("/", 1))
        return _Unit(f"{amount.dimension}/{per.dimension}", amount.size / per.size)
    if len(unit) <= 2:  # a symbol, in which case matters and an s is not a plural
        return _KNOWN.get(unit, _Unit(unit))
    singular = unit.removesuffix("s")
    if singular in _KNOWN:
        return _KNOWN[singular]
    if len(singular) > 2 and singular.lower() in _KNOWN:
        return _KNOWN[singular.lower()]
    stem = re.sub(r"(?<=\w\w)(y|ies|e?s?)$", "", unit).rstrip("s")
    return _Unit(f"'{stem}'")


def is_time(unit: str) -> bool:
    return _parse(unit).dimension == "time"


def involves_time(unit: str) -> bool:
    return any(map(is_time, unit.split("/")))


def is_unit(word: str) -> bool:
    """Check whether a word after a number is surely part of the amount: ms, %, million."""
    is_known = _parse(word).dimension in ("time", "size")
    is_symbol = bool(word) and not word[0].isalpha()
    return is_known or is_symbol or "/" in word or bool(_MULTIPLIER.fullmatch(word))


def convert(quantity: Quantity, unit: str) -> float | None:
    """Return the quantity's value in `unit`, or None if it does not convert or overflows."""
    source, target = _parse(quantity.unit), _parse(unit)
    if source.dimension != target.dimension:
        return None
    try:
        return float(Fraction(repr(quantity.value)) * source.size / target.size)
    except OverflowError:
        return None


def mismatch(given: str, wanted: str, owner: str = "baseline") -> str:
    """Describe two units that do not convert, in words that follow a value's name."""
    return (
        f"is in {given or 'no unit'}, which does not convert to the {owner}'s"
        f" {wanted or 'plain number'}"
    )
