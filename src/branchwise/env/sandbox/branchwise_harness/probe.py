"""Trace or filter the tests of a user's check. This is copied into a worktree as `sitecustomize`.

If `orders.json` in the same folder lists tests under `only`, just those run. Otherwise all run and
are traced. Each process writes its events to that folder, one JSON array per line. The events guide
infill repair, and never decide a verdict.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import unittest
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_TOP = os.path.dirname(_HERE) + os.sep
with open(os.path.join(_HERE, "orders.json"), encoding="utf-8") as _file:
    _OPTIONS = json.load(_file)
_ONLY, _FILES = _OPTIONS["only"], {_TOP + path for path in _OPTIONS["files"]}


def _report(*event: str) -> None:
    os.write(_events, json.dumps(event).encode() + b"\n")


def _report_line(path: str, line: int) -> None:
    _report("line", path[len(_TOP) :], str(line))


def _start(name: str) -> None:
    _report("start", name)
    if not _ONLY:
        _tracer.start()


def pytest_configure() -> None:
    _tracer.stop()
    unittest.TestCase.run = _run_case  # type: ignore[method-assign]


def pytest_ignore_collect(collection_path: Any) -> bool | None:
    files = {os.path.basename(name.partition("::")[0]) for name in _ONLY}
    is_other = collection_path.suffix == ".py" and collection_path.name not in files
    return True if _ONLY and is_other and collection_path.name != "__init__.py" else None


def pytest_collection_modifyitems(items: list[Any]) -> None:
    items[:] = [item for item in items if not _ONLY or item.nodeid in _ONLY]


def pytest_runtest_logstart(nodeid: str) -> None:
    _start(nodeid)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _tracer.stop()
    if report.skipped:
        _report("skip")
    elif report.failed:
        _report("fail")
    elif report.when == "call":
        _report("pass")


def _run_and_report(case: unittest.TestCase, result: Any = None) -> Any:
    if not isinstance(result, unittest.TestResult):
        return _run_case(case, result)
    if _ONLY and case.id() not in _ONLY:
        return result
    failures, skips = len(result.failures) + len(result.errors), len(result.skipped)
    _start(case.id())
    _run_case(case, result)
    _tracer.stop()
    if len(result.skipped) > skips:
        _report("skip")
    elif len(result.failures) + len(result.errors) == failures:
        _report("pass")
    return result


_events = os.open(f"{_HERE}/{os.getpid()}.events", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
_tracer = importlib.import_module("branchwise_tracing").Tracer(_FILES.__contains__, _report_line)
_run_case = unittest.TestCase.run
unittest.TestCase.run = _run_and_report  # type: ignore[method-assign, assignment]
# pytest warns of a plugin that was imported before it, unless its docstring has this marker.
__doc__ = "PYTEST_DONT_REWRITE"
sys.modules["branchwise_probe"] = sys.modules[__name__]
os.environ["PYTEST_PLUGINS"] = ",".join(
    filter(None, [os.environ.get("PYTEST_PLUGINS"), "branchwise_probe"])
)
if not _ONLY:
    _tracer.start()  # for a check that is a plain script
