"""Read a score, named values and cases from the output of the user's metric.

The score is the last line, the last value of --metric-name, or the mean of some cases: the matches
of --metric-regex, or a benchmark tool's times. Values keep their printed units here, and `schema`
converts them to the baseline's.
"""

import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from branchwise.config.spec import ImproveTask
from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line, without_escapes
from branchwise.engine.values import as_score
from branchwise.evaluators.metric import matches, numerals
from branchwise.evaluators.metric.numerals import Unreadable
from branchwise.evaluators.metric.tools import timings
from branchwise.evaluators.metric.units import Quantity

T = TypeVar("T")
SCORE = ""  # the key of the score among the named values
_MAX_NAMED_VALUES = 1000
_GIVE_DIRECTION = "Give either --maximize or --minimize"
_THEN_A_VALUE = r"""["']?[ \t]*[:=][ \t]*(?=(.{0,200}))"""
_PAIR = re.compile(rf"(?<![\w.-])([^\W\d][\w.@/-]{{0,99}}){_THEN_A_VALUE}")
_PAIR_ALONE = re.compile(r"^[\w.@/-]+ ?[:=] ?\S+(?: \S+)?$", re.MULTILINE)
_LOOKS_NUMERIC = re.compile(r"\W*(\d|u2212)")  # JSON may escape a minus sign as \u2212
_QUOTED = re.compile(r"""(["'])(.*?)\1(?!\d)""")


class NoScore(ValueError):
    """Report output that has no readable score, in a clause that gives the cause."""


class ParsedOutput(TypedDict):
    """Hold the fields of a reading that come from the metric's output."""

    score: float
    metrics: dict[str, float]  # the named values
    cases: dict[str, float]
    units: dict[str, str]  # of each named value, and of the score, whose unit the cases share
    labels: dict[str, str]  # the words before each match of --metric-regex
    suffixes: dict[str, str]  # the word after each match, where that may be a unit
    names_inferred: bool  # the cases are named by the text around them, and not by the user
    unread: dict[str, str]  # why each named value that is left out could not be read
    scores: int  # how many scores were printed, of which the last one counts


@dataclass(frozen=True)
class Reader:
    """Read a metric's output as --metric-name or --metric-regex asks, or else by its form."""

    name: str | None = None
    regex: str | None = None
    maximize: bool = False
    lacks_direction: bool = False  # so only a benchmark tool's times will do

    @classmethod
    def of(cls, task: ImproveTask) -> "Reader":
        lacks_direction = task.metric is not None and not (task.maximize or task.minimize)
        return cls(task.metric_name, task.metric_regex, task.maximize, lacks_direction)

    def __post_init__(self) -> None:
        if self.name and self.regex:
            raise InputError("Give --metric-name or --metric-regex, not both.")
        try:
            has_group = self.regex is None or re.compile(self.regex).groups
        except re.error as why:
            raise InputError(f"--metric-regex is not a valid regular expression: {why}.") from None
        if not has_group:
            raise InputError("--metric-regex needs a group around the number, as in 'took (.+)'.")

    def read(self, stdout: str, stderr: str = "") -> ParsedOutput:
        """Parse the output, or raise `NoScore`. Only a bare score must be on standard output."""
        out, err, score_name = _clean(stdout), _clean(stderr), self.name or "score"
        fields = _last_object_with(score_name, out) or _last_object_with(score_name, err)
        cases, labels, suffixes = _json_cases(fields), dict[str, str](), dict[str, str]()
        count, with_pairs = 1, f"{err}\n{out}"
        if self.regex is not None:
            score, cases, labels, suffixes = _score_by_regex(self.regex, out, err)
        elif self.name is not None:
            score, count = _score_by_name(self.name, out, err)
        elif last := _score_on_last_line(out):
            if self.lacks_direction:
                raise NoScore(f"nothing says whether higher or lower is better. {_GIVE_DIRECTION}")
            score, count = last
        else:
            score, cases, labels, suffixes = self._score_of_tool(out, err)
            with_pairs = "\n".join(_PAIR_ALONE.findall(with_pairs))  # The others are the tool's.
        named, unread = _named_values(fields, with_pairs, score_name)
        return ParsedOutput(
            score=score.value,
            metrics={name: quantity.value for name, quantity in named.items()},
            cases=cases,
            units={name: quantity.unit for name, quantity in (named | {SCORE: score}).items()},
            labels=labels,
            suffixes=suffixes,
            names_inferred=self.regex is not None and "?P<case>" not in self.regex,
            unread=unread,
            scores=count,
        )

    def _score_of_tool(self, out: str, err: str) -> matches.Matches:
        try:
            times = timings.read(f"{out}\n{err}")
        except Unreadable as cause:
            raise NoScore(f"the case {cause}") from None
        if times is None:
            last = one_line(_lines(out)[-1], 80)
            what = f"its last line is {last!r}" if last else "it printed nothing"
            advice = f". {_GIVE_DIRECTION} for any other output" if self.lacks_direction else ""
            raise NoScore(
                f"{what}, not one plain finite number or a JSON object with `score`, and it gave"
                f" no time of {timings.NAMES} (--metric-name and --metric-regex read other output)"
                + advice
            )
        if self.maximize:
            raise NoScore("it printed a benchmark's times, and lower is better. Drop --maximize")
        return times


def _clean(output: str) -> str:
    return without_escapes(output).lstrip("\ufeff").replace("\r\n", "\n")


def _score_by_regex(regex: str, out: str, err: str) -> matches.Matches:
    try:
        result = matches.read(regex, out) or matches.read(regex, err)
    except Unreadable as cause:
        raise NoScore(f"in a match of --metric-regex, {cause}") from None
    if result is None:
        raise NoScore("--metric-regex matches no number in its output")
    return result


def _score_by_name(name: str, out: str, err: str) -> tuple[Quantity, int]:
    """Return the last value of this name, and how many were printed."""
    pattern = rf"(?<![\w.-]){re.escape(name)}{_THEN_A_VALUE}"
    if not (texts := re.findall(pattern, err) + re.findall(pattern, out)):
        raise NoScore(f"its output has no `{name}: value`")
    try:
        return _value_after_name(texts[-1]), len(texts)
    except Unreadable as cause:
        raise NoScore(f"in the last {name}, {cause}") from None


def _score_on_last_line(output: str) -> tuple[Quantity, int] | None:
    """Return the score on the last line, and how many lines hold a score."""
    lines = _lines(output)
    if (score := _line_score(lines[-1])) is None:
        return None
    return Quantity(score), sum(_line_score(line) is not None for line in lines)


def _lines(output: str) -> list[str]:
    return output.strip().splitlines() or [""]


def _line_score(line: str) -> float | None:
    """Read a bare number or a JSON score. With a comma or a space, it may be several numbers."""
    if not re.fullmatch(r"[^ ,]*\d\.?", line.strip()):
        return as_score(_json_object(line).get("score"))
    with contextlib.suppress(Unreadable):
        value, unit = numerals.whole(line)
        return None if unit else value
    return None


def _named_values(
    fields: dict[str, Any], output: str, score_name: str
) -> tuple[dict[str, Quantity], dict[str, str]]:
    """Read the other numbers in the score's JSON `fields`, or else the `NAME: value` pairs.

    Also return the cause for each value that looks like a number but cannot be read.
    """
    named, unread = dict[str, Quantity](), dict[str, str]()

    def add(name: str, text: str, read: Callable[[str], Quantity]) -> None:
        if name not in (score_name, SCORE) and _LOOKS_NUMERIC.match(text):
            try:
                named[name] = read(text)
            except Unreadable as cause:
                unread[name] = str(cause)

    for name, value in fields.items():
        add(name, value if isinstance(value, str) else repr(as_score(value)), numerals.whole)
    if not named:
        lines = (line for line in output.split("\n") if not (fields and _json_object(line)))
        for name, text in dict(_PAIR.findall("\n".join(lines))).items():
            add(name, text, _value_after_name)
    return _latest(named), _latest(unread)


def _latest(values: dict[str, T]) -> dict[str, T]:
    return dict(list(values.items())[-_MAX_NAMED_VALUES:])


def _value_after_name(text: str) -> Quantity:
    """Read the value that begins a text. In quotes it may have JSON's escapes, and spaces."""
    if quoted := _QUOTED.match(text):
        text = re.sub(r"\\u([\da-fA-F]{4})", lambda code: chr(int(code[1], 16)), quoted[2])
        text = text.replace("\\/", "/")
        with contextlib.suppress(Unreadable):
            return numerals.whole(text)
    return numerals.leading(text.lstrip("\"'"))


def _json_object(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line)) if line.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}


def _last_object_with(key: str, output: str) -> dict[str, Any]:
    lines = (line for line in reversed(output.splitlines()) if key in line)
    return next((fields for fields in map(_json_object, lines) if key in fields), {})


def _json_cases(fields: dict[str, Any]) -> dict[str, float]:
    """Return the field `cases` if it is an object that holds only numbers."""
    cases = fields.get("cases")
    items = cases.items() if isinstance(cases, dict) else ()
    numbers = {name: number for name, item in items if (number := as_score(item)) is not None}
    return numbers if len(numbers) == len(items) else {}
