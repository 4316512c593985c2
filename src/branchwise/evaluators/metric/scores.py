"""Reading a score, named values and cases from a command's output."""

import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line, without_escapes
from branchwise.engine.values import as_score
from branchwise.evaluators.metric import matches, numerals
from branchwise.evaluators.metric.numerals import Unreadable
from branchwise.evaluators.metric.units import Quantity

T = TypeVar("T")
MOST_NAMES = 1000  # of named values
SCORE = ""  # the score's name among units
_THEN_A_VALUE = r"""["']?[ \t]*[:=][ \t]*(?=(.{0,200}))"""
_PAIR = re.compile(rf"(?<![\w.-])([^\W\d][\w.@/-]{{0,99}}){_THEN_A_VALUE}")
_QUOTED = re.compile(r"""(["'])(.*?)\1(?!\d)""")


class NoScore(ValueError):
    pass


class Printed(TypedDict):
    score: float
    metrics: dict[str, float]
    cases: dict[str, float]
    units: dict[str, str]  # of the score, which its cases share, and of each named value
    labels: dict[str, str]  # of the cases that the score is the mean of: how their lines begin
    suffixes: dict[str, str]  # the word after each of those cases, where that may be a unit
    names_inferred: bool  # the cases are named by the text around them, and not by the user
    unread: dict[str, str]  # why each named value that is left out could not be read
    scores: int  # how many it printed, of which the last one counts


@dataclass(frozen=True)
class Reader:
    name: str | None = None
    regex: str | None = None

    def __post_init__(self) -> None:
        if self.name and self.regex:
            raise InputError("Give --metric-name or --metric-regex, not both.")
        try:
            has_group = self.regex is None or re.compile(self.regex).groups
        except re.error as why:
            raise InputError(f"--metric-regex is no regular expression: {why}. Mend it.") from None
        if not has_group:
            raise InputError("--metric-regex needs a group around the number, as in 'took (.+)'.")

    def read(self, stdout: str, stderr: str = "") -> Printed:
        """Raises NoScore. Names and patterns fall back on standard error, which some tools use."""
        out, err = _plain(stdout), _plain(stderr)
        own, labels, suffixes = self.name or "score", dict[str, str](), dict[str, str]()
        fields = _json_line(out, own) or _json_line(err, own)
        cases = _numbers(fields.get("cases"))
        if self.regex is not None:
            (score, cases, labels, suffixes), count = _matches(self.regex, out, err), 1
        elif self.name is not None:
            score, count = _named(self.name, out, err)
        else:
            score, count = _last_line(out)
        named, unread = _fields(fields, own)
        if not named:
            lines = (line for line in f"{err}\n{out}".split("\n") if not (fields and _object(line)))
            named, unread_pairs = _pairs("\n".join(lines), own)
            unread |= unread_pairs
        named = _latest(named)
        return Printed(
            score=score.value,
            metrics={name: each.value for name, each in named.items()},
            cases=cases,
            units={name: each.unit for name, each in (named | {SCORE: score}).items()},
            labels=labels,
            suffixes=suffixes,
            names_inferred=self.regex is not None and "?P<case>" not in self.regex,
            unread=_latest(unread),
            scores=count,
        )


def _latest(values: dict[str, T]) -> dict[str, T]:
    return dict(list(values.items())[-MOST_NAMES:])


def _plain(output: str) -> str:
    return without_escapes(output).lstrip("\ufeff").replace("\r\n", "\n")


def _object(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line)) if line.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}


def _json_line(output: str, score_name: str) -> dict[str, Any]:
    """The last JSON object that holds the score."""
    lines = (line for line in reversed(output.splitlines()) if score_name in line)
    return next((fields for fields in map(_object, lines) if score_name in fields), {})


def _numbers(value: object) -> dict[str, float]:
    """An object of numbers, and nothing for anything else."""
    items = value.items() if isinstance(value, dict) else ()
    numbers = {name: number for name, item in items if (number := as_score(item)) is not None}
    return numbers if len(numbers) == len(items) else {}


def _fields(fields: dict[str, Any], but: str) -> tuple[dict[str, Quantity], dict[str, str]]:
    numbers = {name: as_score(value) for name, value in fields.items()}
    texts = {name: v if isinstance(v, str) else repr(numbers[name]) for name, v in fields.items()}
    return _values(texts, numerals.whole, but)


def _pairs(output: str, but: str) -> tuple[dict[str, Quantity], dict[str, str]]:
    return _values(dict(_PAIR.findall(output)), _value, but)


def _values(
    texts: dict[str, str], read: Callable[[str], Quantity], but: str
) -> tuple[dict[str, Quantity], dict[str, str]]:
    """Return the named values, and the cause for each that has digits but cannot be read."""
    named, unread = {}, {}
    for name, text in texts.items():
        if name not in (but, SCORE) and re.match(r"\W*(\d|u2212)", text):
            try:
                named[name] = read(text)
            except Unreadable as cause:
                unread[name] = str(cause)
    return named, unread


def _value(text: str) -> Quantity:
    """Read what follows a name. In quotes, it may have JSON's escapes, and its end is known."""
    if quoted := _QUOTED.match(text):
        text = re.sub(r"\\u([\da-fA-F]{4})", lambda code: chr(int(code[1], 16)), quoted[2])
        with contextlib.suppress(Unreadable):
            return numerals.whole(text := text.replace("\\/", "/"))
    return numerals.leading(text.lstrip("\"'"))


def _named(name: str, out: str, err: str) -> tuple[Quantity, int]:
    pattern = rf"(?<![\w.-]){re.escape(name)}{_THEN_A_VALUE}"
    if not (found := re.findall(pattern, err) + re.findall(pattern, out)):
        raise NoScore(f"its output has no `{name}: value`")
    try:
        return _value(found[-1]), len(found)
    except Unreadable as cause:
        raise NoScore(f"in the last {name}, {cause}") from None


def _line_score(line: str) -> float | None:
    """Read a line as a score. One with a comma or a space in it may hold several numbers."""
    if not re.fullmatch(r"[^ ,]*\d\.?", line.strip()):
        return as_score(_object(line).get("score"))
    with contextlib.suppress(Unreadable):
        value, unit = numerals.whole(line)
        return None if unit else value
    return None


def _last_line(output: str) -> tuple[Quantity, int]:
    lines = output.strip().splitlines() or [""]
    if (score := _line_score(lines[-1])) is None:
        last = one_line(lines[-1], 80)
        what = f"its last line is {last!r}" if last else "it printed nothing"
        raise NoScore(
            f"{what}, not one plain finite number or a JSON object with `score` "
            "(--metric-name and --metric-regex read other output)"
        )
    return Quantity(score), sum(_line_score(line) is not None for line in lines)


def _matches(regex: str, out: str, err: str) -> matches.Matches:
    try:
        found = matches.read(regex, out) or matches.read(regex, err)
    except Unreadable as cause:
        raise NoScore(f"in a match of --metric-regex, {cause}") from None
    if found is None:
        raise NoScore("--metric-regex matches no number in its output")
    return found
