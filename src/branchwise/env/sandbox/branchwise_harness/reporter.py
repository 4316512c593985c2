"""Select the chosen tests and report each result, as a pytest plugin."""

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
    """Report each test as passed, failed or skipped. A skip caused by the program fails."""

    def __init__(self, session: Session, path: str) -> None:
        self._session, self._lines, self._path = session, session.job["source"].split("\n"), path
        self._failure: tuple[str, str] | None = None
        self._ran = self._skipped = self._program_skipped = False
        self.failed_to_load = self._program_lacks_a_name = False
        self.module: ModuleType | None = None  # the test file, once it has been imported
        for kind in (unittest.SkipTest, pytest.skip.Exception, pytest.xfail.Exception):
            self._watch_skips(kind)
        session.on_import.append(self._imported)

    def _imported(self, program: ModuleType) -> None:
        def on_missing_name(name: str) -> None:
            self._program_lacks_a_name |= not name.startswith("__")
            raise AttributeError(f"module {program.__name__!r} has no attribute {name!r}")

        vars(program).setdefault("__getattr__", on_missing_name)

    def _watch_skips(self, kind: Any) -> None:
        """Notice when the program creates this kind of skip. pytest does not record its origin."""
        original_init = kind.__init__

        def init(error: BaseException, *arguments: object, **options: object) -> None:
            frames = traceback.walk_stack(sys._getframe())
            self._program_skipped |= any(f.f_code.co_filename == PROGRAM for f, _ in frames)
            original_init(error, *arguments, **options)

        kind.__init__ = init

    def _not_loaded(self, error: BaseException, what: str) -> None:
        self.failed_to_load = True
        self._session.report_if_missing(error)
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
        self._failure = f"{item.name}: {why}", self._session.raised(error)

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
        """Leave out a file that skips itself, unless the program may have caused the skip."""
        causes = self._program_skipped, self._program_lacks_a_name, self._session.failed_to_import
        if report.skipped and not any(causes):
            self._session.report("file skipped")
            self._skipped = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.failed_to_load or self._skipped or not self._session.job["chosen"]:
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
        self._failure = None
        self._ran = self._skipped = self._program_skipped = False
        self._session.start(nodeid.partition("::")[2])

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        # unittest's failures reach `call` through another implementation of this hook, run first.
        if call.excinfo is None:
            return
        error = call.excinfo.value
        self._session.report_if_missing(error)
        is_skip = type(error).__name__ in ("Skipped", "SkipTest", "XFailed")
        caused_by_program = self._program_skipped or self._session.failed_to_import
        if (is_skip and not caused_by_program) or item.get_closest_marker("xfail"):
            self._skipped = True
        elif self._failure is None:
            self._failed(item, error, call.when)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._ran = self._ran or (report.when == "call" and report.passed)
        if report.failed and self._failure is None:
            self._failure = f"{report.head_line}: {report.longreprtext[-500:]}", ""

    def pytest_runtest_logfinish(self) -> None:
        if self._failure is not None:
            self._session.report("fail", *self._failure)
        elif self._ran:
            self._session.report("pass")
        elif self._skipped:
            self._session.report("skip")


def _is_chosen(item: pytest.Item, test: str) -> bool:
    name = os.path.normpath(item.nodeid.partition("::")[2])  # `test` is normalized the same way
    return name == test or name.startswith((f"{test}::", f"{test}["))
