"""Give the outermost pytest of a process a plugin that reports its tests.

xdist's workers pass their outcomes on to the plugins of their controller. They get a plugin only to
select or trace tests.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Generator
from typing import Any

from pluggy import HookimplMarker

from .python_selection import IS_TRACED, LEFT_OUT, ROOT, Tracer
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


class _Selector:
    """Leave out test modules, or trace them. All are still imported, as others may rely on that."""

    def __init__(self, config: Any) -> None:
        self._folder, self._tracer = _folder_of(config), Tracer() if IS_TRACED else None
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

    def pytest_sessionfinish(self, session: Any) -> None:
        if self._tracer:
            self._tracer.close()
        if LEFT_OUT and session.exitstatus == _NO_TESTS:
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
        if LEFT_OUT or IS_TRACED:
            _Selector(config)

    def close(self) -> None:
        self._report.close()
        self._hidden.__exit__()

    def _id(self, report: Any) -> str:
        """Turn `tests/test_a.py::Sums::test_b[1]` into `tests.test_a.Sums > test_b[1]`."""
        address, bracket, parameters = str(report.nodeid).partition("[")
        module, names = _module_of(self._folder, report), address.split("::")[1:]
        return " > ".join([".".join([module, *names[:-1]]), *names[-1:]]) + bracket + parameters

    @_hook(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        outcome = yield
        only_tells = any(getattr(config.option, option, None) for option in _ONLY_TELLING)
        if only_tells and not outcome.excinfo:
            self._report.discard()

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            status = "unloaded" if report.failed else "skipped"
            self._report.add(status, self._id(report), report.longreprtext * report.failed)

    @_hook(hookwrapper=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        outcome = yield
        if not outcome.excinfo or session.testsfailed:  # -x stops it with an exception
            self._report.add("end")

    def pytest_runtest_logreport(self, report: Any) -> None:
        name = self._id(report)
        if report.when == "setup":
            self._failed.discard(name)  # It is run again.
        if name in self._failed or report.outcome == "rerun":
            return
        if report.failed:
            self._failed.add(name)
            self._report.add("failed", name, report.longreprtext)
        elif hasattr(report, "context"):  # of a subtest
            if report.skipped:
                self._report.add("skipped", f"{name} > a subtest", "")
        elif hasattr(report, "wasxfail"):
            self._report.add("optional", name, "")
        elif report.skipped or report.when == "call":
            self._report.add(report.outcome, name, "")
