"""Give the outermost pytest of a process a plugin that reports its tests.

xdist's workers pass their outcomes on to the plugins of their controller. They get a plugin only to
select or trace tests, or to expect failures.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Generator
from typing import Any

from pluggy import HookimplMarker

from .python_selection import (
    EXPECTS_FAILURES,
    IS_TRACED,
    LEFT_OUT,
    ROOT,
    WHY_EXPECTED,
    Tracer,
    may_fail,
)
from .python_startup import FOLDER, Hidden, Report

_hook = HookimplMarker("pytest")
_ONLY_TELLING = ("help", "version", "markers", "showfixtures", "cacheshow", "collectonly")
_NO_TESTS = 5  # pytest's exit status
_IN_WORKER = f"""
import sys
sys.path.insert(0, {os.path.join(FOLDER, "python")!r})
from {__name__} import install_in_worker
del sys.path[0]
install_in_worker()
"""


def install(module: Any) -> None:
    prepare = module._prepareconfig  # noqa: SLF001

    def prepare_with_plugin(*arguments: Any, **options: Any) -> Any:
        if Hidden.depth:
            return prepare(*arguments, **options)
        plugin = _Plugin()
        try:
            config = prepare(*arguments, **options)
        except BaseException:
            plugin.close()
            raise
        config.add_cleanup(plugin.close)
        plugin.attach(config)
        return config

    module._prepareconfig = prepare_with_plugin  # noqa: SLF001


def install_in_worker() -> None:
    module: Any = importlib.import_module("_pytest.config")
    prepare = module._prepareconfig  # noqa: SLF001

    def prepare_with_plugin(*arguments: Any, **options: Any) -> Any:
        module._prepareconfig = prepare  # noqa: SLF001
        config = prepare(*arguments, **options)
        _Selector(config)
        return config

    module._prepareconfig = prepare_with_plugin  # noqa: SLF001


def _folder_of(config: Any) -> str:
    """Return pytest's root, within the repository."""
    top = os.path.join(str(getattr(config, "rootpath", None) or config.rootdir), "")
    return top[len(ROOT) + 1 :] if top.startswith(f"{ROOT}/") else ""


def _module_of(folder: str, node: Any) -> str:
    path = str(node.nodeid).partition("[")[0].partition("::")[0]
    return (folder + (path[:-3] if path.endswith(".py") else path)).replace("/", ".")


def _id(folder: str, report: Any) -> str:
    """Turn `tests/test_a.py::Sums::test_b[1]` into `tests.test_a.Sums > test_b[1]`."""
    address, bracket, parameters = str(report.nodeid).partition("[")
    module, names = _module_of(folder, report), address.split("::")[1:]
    return " > ".join([".".join([module, *names[:-1]]), *names[-1:]]) + bracket + parameters


def _failure(report: Any) -> str | None:
    """Return the text of a failure, even if pytest now takes it for a skip."""
    return report.longreprtext if report.failed else getattr(report, "branchwise_failure", None)


class _Selector:
    """Leave out test modules, trace them, and turn the failures that are expected into skips.

    All modules are still imported, as others may rely on that.
    """

    def __init__(self, config: Any) -> None:
        self._folder, self._tracer = _folder_of(config), Tracer() if IS_TRACED else None
        self._may_be_empty = bool(LEFT_OUT)
        config.pluginmanager.register(self, "branchwise-selection")

    @_hook(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        if gateway.spec.popen:
            gateway.remote_exec(_IN_WORKER).waitclose()

    @_hook(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if _module_of(self._folder, item) not in LEFT_OUT]

    @_hook(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        if self._tracer:
            self._tracer.start_test(_module_of(self._folder, item))
        yield

    @_hook(hookwrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        if _failure(report) is not None and may_fail(_id(self._folder, report)):
            report.branchwise_failure = _failure(report)  # xdist passes it on.
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, WHY_EXPECTED)
            self._may_be_empty = True
        yield

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, session: Any) -> None:
        if self._tracer:
            self._tracer.close()
        if self._may_be_empty and session.exitstatus == _NO_TESTS:
            session.exitstatus = 0


class _Plugin:
    def __init__(self) -> None:
        self._report, self._hidden = Report("pytest"), Hidden()
        self._hidden.__enter__()
        self._folder = ""
        self._failed: set[str] = set()

    def attach(self, config: Any) -> None:
        # If one file cannot be imported, the tests of the others are still to be known.
        config.option.continue_on_collection_errors = True
        self._folder = _folder_of(config)
        config.pluginmanager.register(self, "branchwise")
        if LEFT_OUT or IS_TRACED or EXPECTS_FAILURES:
            _Selector(config)

    def close(self) -> None:
        self._report.close()
        self._hidden.__exit__()

    @_hook(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        outcome = yield
        only_tells = any(getattr(config.option, option, None) for option in _ONLY_TELLING)
        if only_tells and not outcome.excinfo:
            self._report.discard()

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            failure = _failure(report)
            status = "skipped" if failure is None else "unloaded"
            self._report.add(status, _id(self._folder, report), failure or "")

    @_hook(hookwrapper=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        outcome = yield
        if not outcome.excinfo or session.testsfailed:  # -x stops it with an exception
            self._report.add("end")

    def pytest_runtest_logreport(self, report: Any) -> None:
        name, failure = _id(self._folder, report), _failure(report)
        if report.when == "setup":
            self._failed.discard(name)  # It is run again.
        if name in self._failed or report.outcome == "rerun":
            return
        if failure is not None:
            self._failed.add(name)
            self._report.add("failed", name, failure)
        elif hasattr(report, "context"):  # of a subtest
            if report.skipped:
                self._report.add("skipped", f"{name} > a subtest", "")
        elif hasattr(report, "wasxfail"):
            self._report.add("optional", name, "")
        elif report.skipped or report.when == "call":
            self._report.add(report.outcome, name, "")
