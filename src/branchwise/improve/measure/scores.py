"""Reading a score, named values and cases from a command's output."""

import itertools
import json
import re
import statistics
from dataclasses import dataclass
from typing import Any, TypedDict

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line, without_escapes
from branchwise.engine.values import as_score
from branchwise.improve.measure import units
from branchwise.improve.measure.units import Quantity

MOST_NAMES = 1000  # of named values
SCORE = ""  # the score's name among units
_THEN_A_VALUE = r"""["']?[ \t]*[:=][ \t]*["']?(?=(.{0,200}))"""
_PAIR = re.compile(rf"(?<![\w.-])([^\W\d][\w.@/-]{{0,99}}){_THEN_A_VALUE}")
_TABLE_UNIT = re.compile(r"\(time in (\w+)\)")  # pytest-benchmark names its unit in the heading


class NoScore(ValueError):
    pass


class Printed(TypedDict):
    score: float
    metrics: dict[str, float]
    cases: dict[str, float]
    units: dict[str, str]  # of the score, which its cases share, and of each named value
    labels: dict[str, str]  # of the cases that the score is the mean of: how their lines begin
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
        own, labels = self.name or "score", dict[str, str]()
        fields = _json_line(out, own) or _json_line(err, own)
        cases = _numbers(fields.get("cases"))
        if self.regex is not None:
            text = out if re.search(self.regex, out, re.MULTILINE) else err
            (score, cases, labels), count = _matches(self.regex, text), 1
        elif self.name is not None:
            score, count = _named(self.name, out, err)
        else:
            score, count = _last_line(out)
        lines = (line for line in f"{err}\n{out}".split("\n") if not (fields and _object(line)))
        named = _fields(fields, own) or _pairs("\n".join(lines), own)
        named = dict(itertools.islice(reversed(named.items()), MOST_NAMES))
        return Printed(
            score=score.value,
            metrics={name: named[name].value for name in reversed(named)},
            cases=cases,
            units={name: each.unit for name, each in (named | {SCORE: score}).items()},
            labels=labels,
            scores=count,
        )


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


def _fields(fields: dict[str, Any], but: str) -> dict[str, Quantity]:
    found = {}
    for name, value in fields.items():
        quantity = units.whole(value) if isinstance(value, str) else None
        if (number := as_score(value)) is not None:
            quantity = Quantity(number)
        if quantity and name not in (but, SCORE):
            found[name] = quantity
    return found


def _pairs(output: str, but: str) -> dict[str, Quantity]:
    last = {name: units.leading(text) for name, text in dict(_PAIR.findall(output)).items()}
    return {name: found[0] for name, found in last.items() if found and name != but}


def _named(name: str, out: str, err: str) -> tuple[Quantity, int]:
    pattern = rf"(?<![\w.-]){re.escape(name)}{_THEN_A_VALUE}"
    if not (found := re.findall(pattern, err) + re.findall(pattern, out)):
        raise NoScore(f"its output has no `{name}: value`")
    if not (score := units.leading(found[-1])):
        last = one_line(found[-1], 60)
        raise NoScore(f"the last {name} is {last!r}, not a finite number with a decimal point")
    return score[0], len(found)


def _line_score(line: str) -> float | None:
    if re.fullmatch(units.NUMBER, line.strip()) and "," not in line:
        return as_score(float(line))
    return as_score(_object(line).get("score"))


def _last_line(output: str) -> tuple[Quantity, int]:
    lines = output.strip().splitlines() or [""]
    if (score := _line_score(lines[-1])) is None:
        last = one_line(lines[-1], 80)
        what = f"its last line is {last!r}" if last else "it printed nothing"
        raise NoScore(
            f"{what}, not a finite number or a JSON object with `score` "
            "(--metric-name and --metric-regex read other output)"
        )
    return Quantity(score), sum(_line_score(line) is not None for line in lines)


def _matches(regex: str, output: str) -> tuple[Quantity, dict[str, float], dict[str, str]]:
    """The geometric mean, the cases and their labels. Times are in seconds."""
    pattern, cases, labels = re.compile(regex, re.MULTILINE), dict[str, float](), dict[str, str]()
    naming = pattern.groupindex.get("case") if pattern.groups > 1 else None
    group, unit, seen = 2 if naming == 1 else 1, None, dict[str, int]()
    headings = [(heading.start(), heading[1]) for heading in _TABLE_UNIT.finditer(output)]
    for number, match in enumerate(pattern.finditer(output), 1):
        start, taken = match.start(group), re.sub(r"/(op|iter)\s*$", "", match[group] or "")
        value, given = units.whole(taken) or (0.0, "?")
        given = given or next((u for place, u in reversed(headings) if place < start), "s")
        unit = unit or (given if units.kind_of(given) == "size" else "s")
        if (converted := units.convert(Quantity(value, given), unit)) is None:
            taken = one_line(taken, 60)
            raise NoScore(f"--metric-regex took {taken!r}, not a number that converts to {unit}")
        name = (match[naming] or "").strip() if naming else ""
        seen[name] = seen.get(name, 0) + 1
        name = f"{name} #{seen[name]}" if name and seen[name] > 1 else name or str(number)
        cases[name] = converted
        labels[name] = one_line(output[max(0, start - 200) : start].rpartition("\n")[2], 60)
    if not (values := list(cases.values())):
        raise NoScore("--metric-regex matches nothing in its output")
    if len(values) > 1 and min(values) <= 0:
        raise NoScore("the matches have no geometric mean, since one is not above 0")
    mean = values[0] if len(values) == 1 else statistics.geometric_mean(values)
    return Quantity(mean, unit or "s"), cases, labels
