"""Report the outermost suite that unittest runs, whether its own runner or Django's has made it."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from .python_startup import Hidden, Report

_FAILURES = ("addFailure", "addError", "addUnexpectedSuccess")


def install(unittest: Any) -> None:
    suite, loader, program = unittest.BaseTestSuite, unittest.TestLoader, unittest.TestProgram
    call_suite, start_program = suite.__call__, program.__init__
    programs: list[Report] = []  # the one that is loading its tests

    @functools.wraps(start_program)
    def start_hidden(*arguments: Any, **options: Any) -> None:
        if Hidden.depth:
            start_program(*arguments, **options)
            return
        report = Report("unittest")
        programs.append(report)
        try:
            with Hidden():
                start_program(*arguments, **options)
        finally:
            if programs and hasattr(arguments[0], "result"):  # Its runner has ways of its own.
                report.discard()
            programs.clear()
            report.close()

    @functools.wraps(call_suite)
    def call_reported(self: Any, *arguments: Any, **options: Any) -> Any:
        result = arguments[0] if arguments else options.get("result")
        if Hidden.depth != len(programs) or not isinstance(result, unittest.TestResult):
            return call_suite(self, *arguments, **options)
        report = programs.pop() if programs else Report("unittest")
        suite.__call__, listener = call_suite, _Listener(unittest, result, report)
        try:
            with Hidden(), _selected(unittest, self):
                returned = call_suite(self, *arguments, **options)
            if not (result.shouldStop and result.wasSuccessful()):
                report.add("end")
            return returned
        finally:
            suite.__call__ = call_reported
            listener.close()

    suite.__call__, program.__init__ = call_reported, start_hidden
    loader.discover = _hidden(loader.discover)
    loader.loadTestsFromName = _hidden(loader.loadTestsFromName)


def _hidden(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_hidden(*arguments: Any, **options: Any) -> Any:
        with Hidden():
            return load(*arguments, **options)

    return load_hidden


@contextlib.contextmanager
def _selected(unittest: Any, suite: Any) -> Iterator[None]:
    """Leave test modules out of a suite, or trace them while it runs."""
    from .python_selection import IS_TRACED, LEFT_OUT, Tracer  # Only a runner may import json.

    if LEFT_OUT:
        _prune(suite, LEFT_OUT)
    if not IS_TRACED:
        yield
        return
    # A suite calls this before each test and its fixtures, also in Django's forked workers.
    set_up, tracer = unittest.TestSuite._handleModuleFixture, Tracer()  # noqa: SLF001

    def set_up_traced(self: Any, test: Any, result: Any) -> None:
        tracer.start_test(_module_of(test))
        set_up(self, test, result)

    unittest.TestSuite._handleModuleFixture = set_up_traced  # noqa: SLF001
    try:
        yield
    finally:
        unittest.TestSuite._handleModuleFixture = set_up  # noqa: SLF001
        tracer.close()


def _prune(suite: Any, left_out: frozenset[str]) -> None:
    for name in ("_tests", "subsuites"):  # Django's parallel suite has the latter.
        if isinstance(getattr(suite, name, None), list):
            members = getattr(suite, name)
            members[:] = [member for member in members if _module_of(member) not in left_out]
            for member in members:
                _prune(member, left_out)


def _module_of(test: Any) -> str:
    """Name a test's module, unless its id starts with something else, as a doctest's does."""
    module = type(test).__module__
    return module if hasattr(test, "id") and test.id().startswith(f"{module}.") else ""


class _Listener:
    """Report what a result is told. Django's parallel workers replay their calls on it."""

    def __init__(self, unittest: Any, result: Any, report: Report) -> None:
        from .python_selection import WHY_EXPECTED, may_fail  # before tests can replace `open`

        self._may_fail, self._why = may_fail, WHY_EXPECTED
        self._unittest, self._result, self._report = unittest, result, report
        self._starts: dict[str, int] = {}  # by id, since a suite may hold a test twice
        self._failed: set[str] = set()
        self._listeners: dict[str, Callable[..., None]] = {
            "startTest": self._start,
            "addSuccess": lambda test: self._add("passed", test),
            "addFailure": self._fail,
            "addError": self._fail,
            "addSubTest": self._end_subtest,
            "addSkip": self._skip,
            "addExpectedFailure": lambda test, error: self._add("optional", test),
            "addUnexpectedSuccess": lambda test: self._add("failed", test, "Unexpected success."),
        }
        self._add_skip = result.addSkip
        for name in self._listeners:
            setattr(result, name, functools.partial(self._follow, name, getattr(result, name)))

    def _follow(self, name: str, method: Callable[..., Any], *given: Any, **options: Any) -> Any:
        """Report a call, and pass it on to the result. An expected failure becomes a skip."""
        test, *rest = (*given, *options.values())
        self._listeners[name](test, *rest)
        is_failure = name in _FAILURES or (name == "addSubTest" and rest[-1])
        if is_failure and self._may_fail(self._id(test)):
            return self._add_skip(test, self._why)
        return method(*given, **options)

    def close(self) -> None:
        for name in self._listeners:
            vars(self._result).pop(name, None)
        self._report.close()

    def _id(self, test: Any) -> str:
        group, _, name = test.id().rpartition(".")
        if self._is_stand_in(test):  # for a module that fails to import, or a class's set-up
            return str(getattr(test, "_testMethodName", None) or test.id())
        return f"{group} > {name}" if group else str(name)

    def _numbered(self, test: Any) -> str:
        name = self._id(test)
        return name if self._starts.get(name, 1) == 1 else f"{name} #{self._starts[name]}"

    def _is_stand_in(self, test: Any) -> bool:
        return type(test).__module__ in ("unittest.loader", "unittest.suite")

    def _start(self, test: Any) -> None:
        self._starts[self._id(test)] = self._starts.get(self._id(test), 0) + 1

    def _add(self, status: str, test: Any, detail: str = "") -> None:
        name = self._numbered(test)
        if name not in self._failed:
            self._report.add(status, name, detail)
        if status == "failed":
            self._failed.add(name)

    def _fail(self, test: Any, error: Any) -> None:
        frames = [
            frame
            for frame in traceback.format_exception(*error)
            if not ("/unittest/" in frame.partition("\n")[0] and frame.startswith("  File"))
        ]
        self._add("unloaded" if self._is_stand_in(test) else "failed", test, "".join(frames))

    def _end_subtest(self, test: Any, subtest: Any, error: Any) -> None:
        if error:
            self._fail(test, error)

    def _skip(self, test: Any, reason: str) -> None:
        whole = getattr(test, "test_case", None)
        if isinstance(whole, self._unittest.TestCase):  # It is then not reported as a success.
            self._report.add("skipped", f"{self._numbered(whole)} > a subtest", "")
            self._add("passed", whole)
        else:
            self._add("skipped", test)
