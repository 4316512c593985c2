"""The pytest plugin that picks the chosen tests, and reports each."""

from __future__ import annotations

import os
import sys
import traceback
import unittest
from collections.abc import Generator
from types import ModuleType
from typing import Any

import pytest

from .session import PROGRAM, Session


class Reporter:
    def __init__(self, session: Session, path: str) -> None:
        self._session, self._lines, self._path = session, session.job["source"].split("\n"), path
        self._problem: tuple[str, str] | None = None
        self._ran = self._excused = self._program_gave_up = False
        self.failed_to_load = self._program_lacks_a_name = False
        self.module: ModuleType | None = None  # the test file, once it has been imported
        for kind in (unittest.SkipTest, pytest.skip.Exception, pytest.xfail.Exception):
            self._watch(kind)
        session.on_import.append(self._imported)

    def _imported(self, program: ModuleType) -> None:
        def lacked(name: str) -> None:
            self._program_lacks_a_name |= not name.startswith("__")
            raise AttributeError(f"module {program.__name__!r} has no attribute {name!r}")

        vars(program).setdefault("__getattr__", lacked)

    def _watch(self, kind: Any) -> None:
        """Notice when the program makes such a skip. pytest keeps no trace of where one began."""
        make = kind.__init__

        def made(error: BaseException, *arguments: object, **options: object) -> None:
            frames = traceback.walk_stack(sys._getframe())
            self._program_gave_up |= any(f.f_code.co_filename == PROGRAM for f, _ in frames)
            make(error, *arguments, **options)

        kind.__init__ = made

    def _not_loaded(self, error: BaseException, what: str) -> None:
        self.failed_to_load = True
        self._session.missing(error)
        self._session.fail(error, f"Importing {what}")

    def _not_matched(self, test: str, items: list[pytest.Item]) -> None:
        self._session.report("fail", f"There is no test {test}.", "")

    def _failed(self, item: pytest.Item, error: BaseException, when: str) -> None:
        places = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in places if frame.f_code.co_filename == self._path]
        source = self._lines[lines[-1] - 1].strip() if lines else "it"
        why = self._session.explain(error, source)
        if source not in why and not source.startswith("assert "):
            why = f"{source} failed: {why}"
        self._problem = f"{item.name}: {why}", self._session.raised(error)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo and type(outcome.excinfo[1]).__name__ == "ConftestImportFailure":
            self._not_loaded(outcome.excinfo[1].__cause__, "conftest.py")

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Any) -> None:
        if report.when == "collect" and call.excinfo:
            error = call.excinfo.value
            if isinstance(error, pytest.Collector.CollectError):
                error = error.__cause__ or error
            self._not_loaded(error, "the tests")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A file that skips itself does not count, unless the program may be why it does."""
        faults = self._program_gave_up, self._program_lacks_a_name, self._session.failed_to_import
        if report.skipped and not any(faults):
            self._session.report("file skipped")
            self._excused = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.failed_to_load or self._excused or not self._session.job["chosen"]:
            return
        chosen = set()
        for test in self._session.job["chosen"]:
            if not (matches := {item for item in items if _is_chosen(item, test)}):
                self._not_matched(test, items)
            chosen |= matches
        items[:] = [item for item in items if item in chosen]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        modules = list(sys.modules.values())
        found = (
            m for m in modules if type(m) is ModuleType and vars(m).get("__file__") == self._path
        )
        self.module = next(found, None)
        self._session.report("collected", str(len(session.items)))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._problem = None
        self._ran = self._excused = self._program_gave_up = False
        self._session.start(nodeid.partition("::")[2])

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        # unittest's failures reach `call` through another implementation of this hook, run first.
        if call.excinfo is None:
            return
        error = call.excinfo.value
        self._session.missing(error)
        gives_up = type(error).__name__ in ("Skipped", "SkipTest", "XFailed")
        is_programs_doing = self._program_gave_up or self._session.failed_to_import
        if (gives_up and not is_programs_doing) or item.get_closest_marker("xfail"):
            self._excused = True
        elif self._problem is None:
            self._failed(item, error, call.when)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._ran = self._ran or (report.when == "call" and report.passed)
        if report.failed and self._problem is None:
            self._problem = f"{report.head_line}: {report.longreprtext[-500:]}", ""

    def pytest_runtest_logfinish(self) -> None:
        if self._problem is not None:
            self._session.report("fail", *self._problem)
        elif self._ran:
            self._session.report("pass")
        elif self._excused:
            self._session.report("skip")


def _is_chosen(item: pytest.Item, test: str) -> bool:
    name = os.path.normpath(item.nodeid.partition("::")[2])  # as `test` was, being part of a path
    return name == test or name.startswith((f"{test}::", f"{test}["))
