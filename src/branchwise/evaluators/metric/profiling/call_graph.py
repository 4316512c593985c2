"""Rank the project's own functions by their cost, from the reports of `hook`.

Only those functions can be changed. So the time in a library is charged to whichever of them called
it, and what none of them called, such as the start of pytest or the making of a benchmark's
inputs, is left out.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from branchwise.engine.text import one_line
from branchwise.evaluators.metric.profiling.places import Paths
from branchwise.evaluators.metric.profiling.tables import IDLE, Row, costliest

_HEADING = (
    "The metric under cProfile, which overstates small calls. `own` includes calls to libraries.\n"
    " own total       calls  function"
)
_SECONDS = r"(\d{1,9}(?:\.\d+)?(?:e-\d+)?)"
_LINE = re.compile(rf"([^\t]+)\t([^\t]*)\t(\d{{1,18}})\t{_SECONDS}\t{_SECONDS}")
_FUNCTION = re.compile(r"(?P<path>.*):(?P<line>\d+)\((?P<name>.*)\)")
_BUILT_IN = re.compile(r"<method '(\w+)' of '(.+)' objects>|<built-in method (?:builtins\.)?(.+)>")
_IMPORTS = "imports"
_MAX_DEPTH, _MAX_LIBRARIES = 100, 3


@dataclass
class _Cost:
    calls: int = 0
    own: float = 0.0
    total: float = 0.0


class CallGraph:
    def __init__(self, lines: Iterable[str], paths: Paths, with_modules: bool = True) -> None:
        """Without `with_modules`, the code that runs when a module is loaded is left out."""
        self._costs = defaultdict[str, _Cost](_Cost)
        self._callers = defaultdict[str, dict[str, _Cost]](lambda: defaultdict(_Cost))
        for line in filter(None, map(_LINE.fullmatch, lines)):
            function, caller, calls, own, total = line.groups()
            cost = self._callers[function][caller] if caller else self._costs[function]
            cost.calls += int(calls)
            cost.own += float(own)
            cost.total += float(total)
        self._ours = {  # with the name that the table gives it
            label[0]: f"{path}:{label['line']}({one_line(label['name'], 80)})"
            for label in filter(None, map(_FUNCTION.fullmatch, self._costs))
            if (path := paths.find(label["path"])) and (with_modules or label["name"] != "<module>")
        }

    def table(self) -> str:
        libraries = self._time_in_libraries()
        own = self._own_times(libraries)
        imports = sum(times.get(_IMPORTS, 0) for times in libraries.values())
        if imports < sum(own.values()) / 2:  # A benchmark seldom times them, unless they dominate.
            for times in libraries.values():
                times.pop(_IMPORTS, None)
            own = self._own_times(libraries)
        if not (whole := sum(own.values())):
            return ""
        rows = []
        for function, place in self._ours.items():
            cost, share = self._costs[function], own[function] / whole
            total = min(1, max(share, cost.total / whole))
            text = f"{share:4.0%} {total:5.0%} {cost.calls:11,}  {place}"
            text += _spelt_out(libraries[function], whole)
            rows.append(Row(text, share, 0 if place.endswith("(<module>)") else total))
        return "\n".join([_HEADING, *(row.text for row in costliest(rows))])

    def _own_times(self, libraries: dict[str, dict[str, float]]) -> dict[str, float]:
        return {name: self._costs[name].own + sum(libraries[name].values()) for name in self._ours}

    def _time_in_libraries(self) -> dict[str, dict[str, float]]:
        """Map each of our functions to the seconds spent in each outside one that it calls.

        A function's own time is known for each caller. What it inherits from its callees is
        passed up in proportion to the time of each caller's calls, as gprof does.
        """
        charged = defaultdict[str, dict[str, float]](lambda: defaultdict(float))
        outside = {name: calls for name, calls in self._callers.items() if name not in self._ours}
        owed = [
            (name, caller, outside[name][caller].own)
            for name in outside
            for caller in outside[name]
        ]
        for _ in range(_MAX_DEPTH):
            inherited = defaultdict[str, float](float)
            for function, caller, seconds in owed:
                if caller in self._ours:
                    charged[caller][_short(function)] += seconds
                elif caller in outside and seconds > 1e-7:
                    inherited[caller] += seconds
            owed = [
                (function, caller, seconds * share)
                for function, seconds in inherited.items()
                for caller, share in _shares(function, outside[function]).items()
            ]
        return charged


def is_led_by_a_module(table: str) -> bool:
    return "(<module>)" in "".join(table.split("\n")[2:3])


def _shares(function: str, callers: dict[str, _Cost]) -> dict[str, float]:
    totals = {caller: cost.total for caller, cost in callers.items() if caller != function}
    whole = sum(totals.values()) or 1
    return {caller: total / whole for caller, total in totals.items()}


def _spelt_out(libraries: dict[str, float], whole: float) -> str:
    """List the outside functions that make up most of a function's own share."""
    top = sorted(libraries, key=libraries.__getitem__, reverse=True)[:_MAX_LIBRARIES]
    shares = {name: libraries[name] / whole for name in top}
    parts = [f"{share:.0%} in {name}" for name, share in shares.items() if share >= IDLE]
    return f", with {', '.join(parts)}" if parts else ""


def _short(function: str) -> str:
    """Name an outside function as `list.index`, `sorted` or `copy.deepcopy`."""
    if built_in := _BUILT_IN.fullmatch(function):
        function = built_in[3] or f"{built_in[2]}.{built_in[1]}"
    elif label := _FUNCTION.fullmatch(function):
        module = posixpath.basename(label["path"].removesuffix(".py").removesuffix("/__init__"))
        module = module.removeprefix("<frozen ").strip("<>")
        function = _IMPORTS if module.startswith("importlib.") else f"{module}.{label['name']}"
    return one_line(function, 60)
