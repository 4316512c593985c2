"""Runs a pytest or unittest file, and reports each test."""

from __future__ import annotations

import ast
import builtins
import os
import sys
import traceback
import unittest
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import TYPE_CHECKING, Any

from .checks import NAME, Checks
from .rewrite import rewrite
from .session import PROGRAM, Session

if TYPE_CHECKING:
    import pytest


class _Lender:
    """Finds branchwise's own pytest for an interpreter that has none."""

    def __init__(self, places: dict[str, str]) -> None:
        self._places = places

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        place = self._places.get(name)
        if place and os.path.isdir(place):
            place = os.path.join(place, "__init__.py")
        return spec_from_file_location(name, place) if place else None


class _Reporter:
    def __init__(self, session: Session, source: str, path: str) -> None:
        self._session, self._lines, self._path = session, source.split("\n"), path
        self._problem: tuple[str, str] | None = None
        self._ran = False
        self._excused = self._program_gave_up = False

    def watch(self, kind: Any) -> None:
        """Notice when the program makes such a skip. pytest keeps no trace of where one began."""
        make = kind.__init__

        def made(error: BaseException, *arguments: object, **options: object) -> None:
            frames = traceback.walk_stack(sys._getframe())
            self._program_gave_up |= any(f.f_code.co_filename == PROGRAM for f, _ in frames)
            make(error, *arguments, **options)

        kind.__init__ = made

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Any) -> None:
        if report.when == "collect" and call.excinfo:
            error = call.excinfo.value.__cause__ or call.excinfo.value
            self._session.missing(error)
            self._session.fail(error, "Importing the tests")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._session.report("collected", len(session.items))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._problem = None
        self._ran = self._excused = self._program_gave_up = False
        self._session.report("start", nodeid.partition("::")[2])

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        # unittest's failures reach `call` through another implementation of this hook, run first.
        if call.excinfo is None:
            return
        error = call.excinfo.value
        self._session.missing(error)
        gives_up = type(error).__name__ in ("Skipped", "SkipTest", "XFailed")
        if (gives_up and not self._program_gave_up) or item.get_closest_marker("xfail"):
            self._excused = True
        elif self._problem is None:
            lines = [e.lineno for e in call.excinfo.traceback if str(e.path) == self._path]
            source = self._lines[lines[-1]].strip() if lines else "it"
            why = self._session.explain(error, source)
            if source not in why and not source.startswith("assert "):
                why = f"{source} failed: {why}"
            self._problem = f"{item.name}: {why}", self._session.raised(error)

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


def main() -> None:
    session = Session()
    job = session.job
    path, checks = os.path.abspath(job["path"]), Checks(job["module"], job["any"])
    setattr(builtins, NAME, checks)
    load = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        if loader.path != path:
            return load(loader, name)
        checks.test_modules.add(name)
        return compile(rewrite(ast.parse(job["source"])), path, "exec", dont_inherit=True)  # type: ignore[call-overload]

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.meta_path.append(_Lender(job["lent"]))
    try:
        import pytest
    except Exception:  # such as ours, lent to a Python that is too old for it
        session.report("missing", "pytest")
        raise

    reporter = _Reporter(session, job["source"], path)
    for kind in (unittest.SkipTest, pytest.skip.Exception, pytest.xfail.Exception):
        reporter.watch(kind)
    os.chdir(job["project"] or ".")
    top = os.getcwd()
    options = ["-c", job["settings"], "--rootdir", top, "--confcutdir", top, "-o", "addopts="]
    options += ["-s", "--assert=plain", "-p", "no:cacheprovider", "-p", "no:terminal"]
    status = pytest.main([*options, path], plugins=[reporter])
    if status in (0, 1, 2, 5):  # not an error of pytest's own
        session.report("done")
    session.finish()
