"""Numbers with units, as programs print them."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

NUMBER = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_SECONDS = {
    "ps": "1e-12",
    "ns nsec nanosecond": "1e-9",
    "us µs μs usec microsecond": "1e-6",
    "ms msec millisecond": "1e-3",
    "s sec second": "1",
    "m min minute": "60",
    "h hr hour": "3600",
    "d day": "86400",
}
_BYTES = {"B byte": 1, "kB KB kb": 10**3, "MB mb": 10**6, "GB gb": 10**9, "TB tb": 10**12}
_BYTES |= {f"{prefix}iB {prefix}i {prefix}": 1024**n for n, prefix in enumerate("KMGT", 1)}
_KNOWN = {
    name: (kind, Fraction(size))
    for kind, table in (("time", _SECONDS), ("size", _BYTES))
    for names, size in table.items()
    for name in names.split()
}
_WORD = r"[^\W\d_]+"
_UNIT = re.compile(rf"[ \t]*(%|(?:{_WORD})?/{_WORD}|{_WORD})(?![\w/]|[\w.-]*[\"']?[ \t]*[:=])")
_PARTS = re.compile(r"(\d+(?:\.\d+)?) ?(d|h|min|ms|m|sec|s)(?![a-z])")
_COMPOUND = re.compile(rf"{_PARTS.pattern}(?: ?{_PARTS.pattern})+")
_PROSE = re.compile(
    r"(?i)ok|pass(ed)?|fail(ed)?|good|bad|best|new|done|total|improved|better|worse|"
    r"a[nt]|and|after|for|from|in|o[fn]|out|over|so|to|vs|was|with"
)


class Quantity(NamedTuple):
    value: float
    unit: str = ""


def leading(text: str) -> tuple[Quantity, str] | None:
    """The finite quantity with which a text begins, and the rest. 1m30s is 90 s."""
    if compound := _COMPOUND.match(text):
        seconds = sum(float(n) * float(_KNOWN[unit][1]) for n, unit in _PARTS.findall(compound[0]))
        quantity, end = Quantity(seconds, "s"), compound.end()
    elif number := re.match(NUMBER, text):
        if re.match(r"[.,:]\d", text[number.end() :]):  # 0,93 is no 0, and 1.2.3 no 1.2
            return None
        quantity, end = Quantity(float(number[0].replace(",", ""))), number.end()
        if (unit := _UNIT.match(text, end)) and not _PROSE.fullmatch(unit[1]):
            quantity, end = Quantity(quantity.value, unit[1]), unit.end()
    else:
        return None
    return (quantity, text[end:]) if math.isfinite(quantity.value) else None


def whole(text: str) -> Quantity | None:
    """The quantity that a text is, with nothing after it."""
    found = leading(text.strip())
    return found[0] if found and not found[1] else None


def _scale(unit: str) -> tuple[str, Fraction]:
    """What a unit measures, and how much of it. An unknown one measures only itself."""
    if "/" in unit:
        (above, size), (below, per) = map(_scale, unit.split("/"))
        return f"{above}/{below}", size / per
    singular = unit.removesuffix("s") if len(unit) > 2 else unit
    by_word = _KNOWN.get(singular.lower()) if len(singular) > 2 else None
    return _KNOWN.get(singular) or by_word or (singular, Fraction(1))


def kind_of(unit: str) -> str:
    return _scale(unit)[0]


def convert(quantity: Quantity, unit: str) -> float | None:
    """None if the two units measure different things, or if no float can hold the result."""
    (kind, size), (wanted_kind, wanted_size) = _scale(quantity.unit), _scale(unit)
    if kind != wanted_kind:
        return None
    try:
        return float(Fraction(repr(quantity.value)) * size / wanted_size)
    except OverflowError:
        return None
