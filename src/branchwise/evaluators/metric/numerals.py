"""Read a printed number whole, with its suffix, or say why it cannot be read.

Reading has two steps. `find_all` generously finds the text that may belong to one number, such as
`1,250`, `3/4` or `1.2 x 10^6`. `_parse` then accepts that text only in a form that has one meaning.
An unknown form therefore fails, and is never read up to its first odd character.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from branchwise.engine.text import one_line
from branchwise.evaluators.metric.units import Quantity, convert, is_unit

_MINUS = "-\u2212\u2013"
_SIGN = f"[{_MINUS}+]"
_THIN_SPACES = "\u00a0\u2000-\u200a\u202f"  # which no program puts between columns
_WORD = r"[^\W\d_]+"

# Step one: the text that may belong to one number.
# Any character between two digits joins them, unless it is a delimiter.
_JOINER = rf"""[^\s\w|│;=±→%"<>(){{}}\[\]]|[_{_THIN_SPACES}]| days?, """
_BODY = "|".join(
    [
        r"(?<![\w.])(?:0[xX][\da-fA-F]+|\d+[a-zA-Z]+\d+(?:\.\d+)?)",  # 0x1F, 1k5
        r"(?<![\w.,])[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?![.,]?\d| -?\d)",  # 1 250
        r"(?<![\w.,])\d+(?: / \d+| \d/\d(?!\d))",  # 3 / 4, 1 1/2
        rf"(?:(?<![\w.])\.)?\d+(?:(?:{_JOINER})\d+)*",  # 7, .5, 1,250, 1:30
    ]
)
_TAIL = "|".join(
    [
        rf"\.?[eE]{_SIGN}?\d+",  # 1e6
        rf"(?:[dD]| [eE]){_SIGN}\d+| [eE]\d+\b",  # 1D+06, 1 e6
        rf"(?:\^|\*\*)[({{]?{_SIGN}?\d+|[⁺⁻⁰¹²³⁴-⁹]+",  # 10^6, 10⁶
        r" ?[¼-¾⅐-⅞]",  # 1½
        r" ?[xX×*·⋅] ?10(?=\^|\*\*|[eE]\d|[⁺⁻⁰¹²³⁴-⁹])",  # the " x 10" of 1.2 x 10^6
    ]
)
_NUMERAL = re.compile(rf"(?:(?<![\w-]){_SIGN})?(?:{_BODY})(?:{_TAIL})*")
_DURATION_PART = re.compile(rf"(?:,? and |,? )?(?P<count>\d+(?:\.\d+)?) ?(?P<unit>{_WORD})")

# Step two: the forms that have one meaning.
# Digits come in groups of three, or of two and then three as in India.
_GROUP_SEPARATOR = rf"[, _'\u2019{_THIN_SPACES}]"
_GROUPED = rf"[1-9]\d{{0,2}}({_GROUP_SEPARATOR})(?:\d{{3}}\1)*\d{{3}}|[1-9]\d?(?:,\d\d)+,\d{{3}}"
_READABLE = re.compile(rf"{_SIGN}?(?:(?:{_GROUPED}|\d+)(?:\.\d*)?|\.\d+)(?:[eE]{_SIGN}?\d+)?")

# The text after a number.
_SUFFIX = re.compile(
    r"(?: ?(?:±|\+/?-) ?[\d.]+(?![\d.]| ?%))?"  # the " ± 20" of 950 ± 20 ms
    rf"(?P<gap>[ \t{_THIN_SPACES}]*[(\[]?|\.)"
    rf"(?P<word>[%‰×$€£¢]|[°/]?{_WORD}[\w/]*)"
)
_REST_OF_LABEL = re.compile(r"""[\w.-]*["']?[ \t]*[:=][ \t"']*(?P<number>[-+.]?\d)?""")
_PROSE = re.compile(
    r"(?i)ok|pass(ed)?|fail(ed)?|good|bad|best|new|done|total|improved|better|worse|"
    r"a[nt]|and|after|for|from|in|o[fn]|out|over|so|to|vs|was|with"
)


class Unreadable(ValueError):
    """Report a number that cannot be read, in a clause that quotes what was printed."""

    def __init__(self, printed: str, why: str) -> None:
        super().__init__(f"{one_line(printed, 60)!r} {why}")


class Numeral(NamedTuple):
    """Mark the text that may be one number. It includes units only in a duration like 1m30s."""

    start: int
    end: int
    seconds: float | None = None  # the value of such a duration

    @property
    def is_duration(self) -> bool:
        return self.seconds is not None


class Suffix(NamedTuple):
    """Hold the word or symbol that follows a number. The word is empty if there is none."""

    word: str
    gap: str  # the text between the number and the word
    end: int


def whole(text: str) -> Quantity:
    """Read a text that holds one quantity and nothing else."""
    stripped = text.strip()
    quantity, end = _quantity(stripped, _first_numeral(stripped))
    if stripped[end:] not in ("", "."):
        raise Unreadable(text, "is more than a number and its unit")
    return quantity


def leading(text: str) -> Quantity:
    """Read the quantity that begins a text, which may go on with other numbers."""
    numeral = _first_numeral(text)
    quantity, _ = _quantity(text, numeral)
    printed = text[: numeral.end]
    if " " in printed and not numeral.is_duration:
        raise Unreadable(printed, "may be one number or several, so print it without spaces")
    return quantity


def find_all(text: str) -> Iterator[Numeral]:
    """Yield each stretch of the text that may be one number."""
    end = 0
    while match := _NUMERAL.search(text, end):
        numeral = _duration_at(text, match.start()) or Numeral(*match.span())
        yield numeral
        end = numeral.end


def suffix_at(text: str, position: int) -> Suffix:
    """Find the suffix of the number that ends at `position`."""
    match = _SUFFIX.match(text, position)
    if match is None or (match["gap"] and _is_unrelated(match)):
        return Suffix("", "", position)
    if _has_digits(match["word"]):
        raise Unreadable(text[: match.end()].split()[-1], "mixes digits and letters")
    return Suffix(match["word"], match["gap"], match.end())


def _is_unrelated(suffix: re.Match[str]) -> bool:
    """Check whether a word that stands apart from a number is prose, or names the next value."""
    word, label = suffix["word"], _REST_OF_LABEL.match(suffix.string, suffix.end())
    if _has_digits(word) or _PROSE.fullmatch(word) or (label and label["number"]):
        return True
    is_doubtful = label is not None or suffix["gap"][-1] in ".(["  # "1 s: done", "1 (s)"
    return is_doubtful and not is_unit(word)


def _has_digits(word: str) -> bool:
    return bool(re.search(r"\d", word.partition("/")[0]))


def _first_numeral(text: str) -> Numeral:
    numeral = next(find_all(text), None)
    if numeral is None or numeral.start:
        raise Unreadable(text, "is not a finite number")
    return numeral


def _quantity(text: str, numeral: Numeral) -> tuple[Quantity, int]:
    """Return a numeral's value and suffix, and the position at which they end."""
    if numeral.seconds is not None:
        return Quantity(numeral.seconds, "s"), numeral.end
    value, suffix = _parse(text[numeral.start : numeral.end]), suffix_at(text, numeral.end)
    return Quantity(value, suffix.word), suffix.end


def _parse(printed: str) -> float:
    if not _READABLE.fullmatch(printed):
        raise Unreadable(printed, "is not one number in decimal digits with a decimal point")
    value = float(re.sub(f"[{_MINUS}]", "-", re.sub(_GROUP_SEPARATOR, "", printed)))
    if not math.isfinite(value):
        raise Unreadable(printed, "is not a finite number")
    return value


def _duration_at(text: str, start: int) -> Numeral | None:
    """Find two or more times in ever smaller units, like 1h 2m 3.5s. Only here is `m` a minute."""
    is_negative = text[start] in _MINUS
    parts, end, previous_unit = list[float](), start + is_negative, math.inf
    while part := _DURATION_PART.match(text, end):
        unit = "min" if part["unit"] == "m" else part["unit"]
        unit_seconds = convert(Quantity(1, unit), "s")
        seconds = convert(Quantity(float(part["count"][:100]), unit), "s")
        if unit_seconds is None or seconds is None or max(unit_seconds, seconds) >= previous_unit:
            break
        if part[0].startswith(",") and previous_unit < 60:  # "1 s, 200 ms" lists two times
            break
        parts.append(-seconds if is_negative else seconds)
        end, previous_unit = part.end(), unit_seconds
        if "." in part["count"]:  # only the last part may have a fraction
            break
    return Numeral(start, end, sum(parts)) if len(parts) > 1 else None
