"""Give the outermost pytest of a process a plugin that reports its tests.

xdist's workers need none, since they pass their outcomes on to the plugins of their controller.
"""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

from pluggy import HookimplMarker

from .python_startup import FOLDER, Hidden, Report

_hook = HookimplMarker("pytest")
_ONLY_TELLING = ("help", "version", "markers", "showfixtures", "cacheshow", "collectonly")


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


class _Plugin:
    def __init__(self) -> None:
        with open(os.path.join(FOLDER, "root"), "rb") as file:
            self._root = os.fsdecode(file.read())
        self._report, self._hidden = Report("pytest"), Hidden()
        self._hidden.__enter__()
        self._folder = ""  # pytest's root, within the repository
        self._failed: set[str] = set()

    def attach(self, config: Any) -> None:
        # If one file cannot be imported, the tests of the others are still to be known.
        config.option.continue_on_collection_errors = True
        top = os.path.join(str(getattr(config, "rootpath", None) or config.rootdir), "")
        self._folder = top[len(self._root) + 1 :] if top.startswith(f"{self._root}/") else ""
        config.pluginmanager.register(self, "branchwise")

    def close(self) -> None:
        self._report.close()
        self._hidden.__exit__()

    def _id(self, report: Any) -> str:
        """Turn `tests/test_a.py::Sums::test_b[1]` into `tests.test_a.Sums > test_b[1]`."""
        address, bracket, parameters = str(report.nodeid).partition("[")
        path, *names = address.split("::")
        module = (self._folder + (path[:-3] if path.endswith(".py") else path)).replace("/", ".")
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
