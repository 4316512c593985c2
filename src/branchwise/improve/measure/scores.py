"""Reading a score from a command's output."""

import json
import math
import re
import statistics
from dataclasses import dataclass

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line, without_escapes
from branchwise.engine.values import as_score

_NUMBER = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_SECONDS = {
    "ps": 1e-12, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0,
    "secs": 1.0, "seconds": 1.0, "nsec": 1e-9, "usec": 1e-6, "msec": 1e-3, "m": 60.0, "min": 60.0,
    "h": 3600.0,
}  # fmt: skip
_QUANTITY = re.compile(rf"\s*({_NUMBER})\s*({'|'.join(_SECONDS)})?(?:/(?:op|iter))?\s*")
_THEN_A_VALUE = r"""["']?[ \t]*[:=][ \t]*["']?([^\s"'{}\[\]();]*)"""
_TABLE_UNIT = re.compile(r"\(time in (\w+)\)")  # pytest-benchmark names its unit in the heading


class NoScore(ValueError):
    pass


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

    def score(self, stdout: str, stderr: str = "") -> float:
        """Raises NoScore. Names and patterns fall back on standard error, which some tools use."""
        out, err = _plain(stdout), _plain(stderr)
        if self.regex is not None:
            values = self._matches(out) or self._matches(err)
            if not values:
                raise NoScore("--metric-regex matches nothing in its output")
            if len(values) > 1 and min(values) <= 0:
                raise NoScore("the matches have no geometric mean, since one is not above 0")
            return values[0] if len(values) == 1 else statistics.geometric_mean(values)
        if self.name is not None:
            name = rf"""(?<![\w.-]){re.escape(self.name)}{_THEN_A_VALUE}"""
            found = re.findall(name, out) or re.findall(name, err)
            if not found:
                raise NoScore(f"its output has no `{self.name}: value`")
            return _leading_number(found[-1], self.name)
        return _last_line(out)

    def _matches(self, output: str) -> list[float]:
        headings = [(h.start(), h[1]) for h in _TABLE_UNIT.finditer(output)]
        values = []
        for match in re.finditer(self.regex or "", output, re.MULTILINE):
            if not (quantity := _QUANTITY.fullmatch(match[1] or "")):
                taken = one_line(match[1] or "", 60)
                raise NoScore(f"--metric-regex took {taken!r}, not a number with a unit of time")
            above = (unit for place, unit in reversed(headings) if place < match.start(1))
            unit = quantity[2] or next(above, "s")
            values.append(_finite(quantity[1]) * _SECONDS.get(unit, 1.0))
        return values


def _plain(output: str) -> str:
    return without_escapes(output).lstrip("\ufeff").replace("\r\n", "\n")


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number.replace(",", ""))):
        raise NoScore(f"{number[:40]} is not a finite number")
    return value


def _leading_number(text: str, name: str) -> float:
    match = re.match(_NUMBER, text)
    # 0,93 is no 0, and 1.2.3 no 1.2.
    if not match or re.match(r"[.,:]\d", text[match.end() :]):
        raise NoScore(f"the last {name} is {text[:60]!r}, not a number with a decimal point")
    return _finite(match[0])


def _last_line(output: str) -> float:
    line = (output.strip().splitlines() or [""])[-1].strip()
    if re.fullmatch(_NUMBER, line) and "," not in line:
        return _finite(line)
    try:
        score = as_score(json.loads(line)["score"])
    except (ValueError, LookupError, TypeError, RecursionError):
        score = None
    if score is None:
        what = f"its last line is {one_line(line, 80)!r}" if line else "it printed nothing"
        raise NoScore(
            f"{what}, not a number or a JSON object with `score` "
            "(--metric-name and --metric-regex read other output)"
        )
    return score
