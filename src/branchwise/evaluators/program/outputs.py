"""Compare what a program prints with what a case expects.

Trailing space is ignored. With --tolerance, a number may differ by that much, absolutely or
relatively. Digits in a word, a version or a date are text, and must be the same.
"""

import decimal
import itertools
import re
from decimal import Decimal

from branchwise.engine.text import clip

# A number that is not part of a word, a version or a date.
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\d[-+])([-+]?(?:(?:\d++(?:\.\d++)?|\.\d+)(?:e[-+]?\d{1,9})?|inf(?:inity)?|nan))"
    r"(?!\w|\.\d|[-+]\d)",
    re.IGNORECASE | re.ASCII,
)
_ANY_SIZE = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def lines(output: str) -> list[str]:
    """Split output into lines, ignoring trailing spaces and trailing blank lines."""
    return [line.rstrip() for line in output.rstrip().split("\n")]


def difference(printed: str, expected: str, tolerance: float | None) -> str | None:
    """Describe the first mismatch, or return None if the outputs agree."""
    got, wanted = lines(printed), lines(expected)
    pairs = enumerate(itertools.zip_longest(got, wanted))
    first = next((n for n, (one, other) in pairs if not _agree(one, other, tolerance)), None)
    if first is None:
        return None
    start = first if first > 5 else 0
    shown, shown_expected = (
        clip("\n".join(each[start : start + 10]), 300) for each in (got, wanted)
    )
    where = f" from line {start + 1}" if start else ""
    within = f" (numbers within {tolerance:g})" if tolerance else ""
    return f"printed {shown!r}, expected {shown_expected!r}{where}{within}"


def _agree(got: str | None, wanted: str | None, tolerance: float | None) -> bool:
    if got == wanted:
        return True
    if tolerance is None or got is None or wanted is None:
        return False
    got_parts, expected_parts = (
        _NUMBER.split(got),
        _NUMBER.split(wanted),
    )  # text and numbers alternate
    return got_parts[::2] == expected_parts[::2] and all(
        _is_close(Decimal(one), Decimal(other), Decimal(str(tolerance)))
        for one, other in zip(got_parts[1::2], expected_parts[1::2], strict=True)
    )


def _is_close(got: Decimal, wanted: Decimal, tolerance: Decimal) -> bool:
    if not got.is_finite() or not wanted.is_finite():
        return got == wanted or (got.is_nan() and wanted.is_nan())
    with decimal.localcontext(_ANY_SIZE):
        return abs(got - wanted) <= tolerance * max(Decimal(1), abs(wanted))
