"""Read a printed number whole, or say why it cannot be read.

Reading has two steps. The first finds all the text that may belong to one number, and is generous.
The second accepts that text only in a form that has one meaning. An unknown form therefore fails,
and is never read up to its first odd character.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from branchwise.engine.text import one_line
from branchwise.evaluators.metric.units import Quantity, convert, is_unit

_SIGN = "[-+\u2212\u2013]"
_THIN = "\u00a0\u2000-\u200a\u202f"  # spaces that no program puts between columns
_WORD = r"[^\W\d_]+"

# What may belong to one number. Any character between digits joins them, unless it is a delimiter.
_JOINER = rf"""[^\s\w|│;=±→%"<>(){{}}\[\]]|[_{_THIN}]| days?, """
_SPACED = r"(?<![\w.,])[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?![.,]?\d| -?\d)"
_WITH_LETTERS = r"(?<![\w.])(?:0[xX][\da-fA-F]+|\d+[a-zA-Z]+\d+(?:\.\d+)?)"
_FRACTION = r"(?<![\w.,])\d+(?: / \d+| \d/\d(?!\d))"
_EXPONENT = (
    rf"\.?[eE]{_SIGN}?\d+|(?:[dD]| [eE]){_SIGN}\d+| [eE]\d+\b|(?:\^|\*\*)[({{]?{_SIGN}?\d+"
    r"|[⁺⁻⁰¹²³⁴-⁹]+| ?[¼-¾⅐-⅞]| ?[xX×*·⋅] ?10(?=\^|\*\*|[eE]\d|[⁺⁻⁰¹²³⁴-⁹])"
)
_DENSE = rf"(?:(?<![\w.])\.)?\d+(?:(?:{_JOINER})\d+)*"
_NUMERAL = re.compile(
    rf"(?:(?<![\w-]){_SIGN})?(?:{_WITH_LETTERS}|{_SPACED}|{_FRACTION}|{_DENSE})(?:{_EXPONENT})*"
)

# What has one meaning. Digits come in groups of three, or of two and then three as in India.
_MARK = rf"[, _'\u2019{_THIN}]"
_GROUPED = rf"[1-9]\d{{0,2}}({_MARK})(?:\d{{3}}\1)*\d{{3}}|[1-9]\d?(?:,\d\d)+,\d{{3}}"
_READABLE = re.compile(rf"{_SIGN}?(?:(?:{_GROUPED}|\d+)(?:\.\d*)?|\.\d+)(?:[eE]{_SIGN}?\d+)?")

_DURATION_PART = re.compile(rf"(?:,? and |,? )?(\d+(?:\.\d+)?) ?({_WORD})")
_SPREAD = r" ?(?:±|\+/?-) ?[\d.]+(?![\d.]| ?%)"  # which stands between a number and its unit
_SUFFIX = re.compile(
    rf"(?:{_SPREAD})?(?P<gap>[ \t{_THIN}]*[(\[]?|\.)(?P<word>[%‰×$€£¢]|[°/]?{_WORD}[\w/]*)"
)
_NEXT_NAME = re.compile(r"""[\w.-]*["']?[ \t]*[:=][ \t"']*(?P<number>[-+.]?\d)?""")
_PROSE = re.compile(
    r"(?i)ok|pass(ed)?|fail(ed)?|good|bad|best|new|done|total|improved|better|worse|"
    r"a[nt]|and|after|for|from|in|o[fn]|out|over|so|to|vs|was|with"
)


class Unreadable(ValueError):
    """Holds the cause, as a clause that quotes what was printed."""

    def __init__(self, printed: str, why: str) -> None:
        super().__init__(f"{one_line(printed, 60)!r} {why}")


class Numeral(NamedTuple):
    """Marks the text that may be one number. It includes units only in a duration like 1m30s."""

    start: int
    end: int
    seconds: float | None = None  # of such a duration


class Suffix(NamedTuple):
    word: str
    gap: str  # between the number and the word
    end: int


def numerals(text: str) -> Iterator[Numeral]:
    end = 0
    while found := _NUMERAL.search(text, end):
        numeral = _duration(text, found.start()) or Numeral(*found.span())
        yield numeral
        end = numeral.end


def _duration(text: str, start: int) -> Numeral | None:
    """Find whole numbers of ever smaller units. Only here does `m` mean minutes."""
    is_negative = text[start] in "-\u2212\u2013"
    parts, end, last_size = list[float](), start + is_negative, math.inf
    while part := _DURATION_PART.match(text, end):
        unit = "min" if part[2] == "m" else part[2]
        size, seconds = (convert(Quantity(n, unit), "s") for n in (1, float(part[1][:100])))
        is_listed = part[0].startswith(",") and last_size < 60
        if size is None or seconds is None or max(size, seconds) >= last_size or is_listed:
            break
        parts.append(-seconds if is_negative else seconds)
        end, last_size = part.end(), size
        if "." in part[1]:
            break
    return Numeral(start, end, sum(parts)) if len(parts) > 1 else None


def suffix_at(text: str, place: int) -> Suffix:
    """Find the word that follows a number, unless it is prose or the name of the next value."""
    nothing = Suffix("", "", place)
    if not (found := _SUFFIX.match(text, place)):
        return nothing
    suffix = Suffix(found["word"], found["gap"], found.end())
    has_digits = re.search(r"\d", suffix.word.partition("/")[0])
    if not suffix.gap:
        if has_digits:
            raise Unreadable(text[: found.end()].split()[-1], "mixes digits and letters")
        return suffix
    name = _NEXT_NAME.match(text, found.end())
    if has_digits or _PROSE.fullmatch(suffix.word) or (name and name["number"]):
        return nothing
    needs_proof = name or suffix.gap[-1] in ".(["
    return nothing if needs_proof and not is_unit(suffix.word) else suffix


def _value(printed: str) -> float:
    if not _READABLE.fullmatch(printed):
        raise Unreadable(printed, "is not one number in decimal digits with a decimal point")
    value = float(re.sub("[\u2212\u2013]", "-", re.sub(_MARK, "", printed)))
    if not math.isfinite(value):
        raise Unreadable(printed, "is not a finite number")
    return value


def _first(text: str) -> tuple[Quantity, str, str]:
    """Return the quantity that begins a text, its number as printed, and the rest."""
    numeral = next(numerals(text), None)
    if numeral is None or numeral.start:
        raise Unreadable(text, "is not a finite number")
    printed = text[: numeral.end]
    if numeral.seconds is not None:
        return Quantity(numeral.seconds, "s"), "", text[numeral.end :]
    value, suffix = _value(printed), suffix_at(text, numeral.end)
    return Quantity(value, suffix.word), printed, text[suffix.end :]


def leading(text: str) -> Quantity:
    """Read the quantity that begins a text, which may go on with other numbers."""
    quantity, printed, _ = _first(text)
    if " " in printed:
        raise Unreadable(printed, "may be one number or several, so print it without spaces")
    return quantity


def whole(text: str) -> Quantity:
    """Read a text that holds one quantity and nothing else."""
    quantity, _, rest = _first(text.strip())
    if rest not in ("", "."):
        raise Unreadable(text, "is more than a number and its unit")
    return quantity
