"""Profile the Python processes that the metric starts, behind whatever script or wrapper.

cProfile overstates small calls. From Python 3.12 on, it also mixes up the times of threads that run
together. The run never counts as a measurement.
"""

import asyncio
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.profiling.call_graph import CallGraph
from branchwise.evaluators.metric.profiling.places import Paths
from branchwise.evaluators.tests.known_runners import PYTHON
from branchwise.evaluators.tests.recording import Recorder, reports_at

_TIME_TO_SAVE = 3  # seconds
_MAX_REPORTS, _MAX_REPORT = 200, 20_000_000


@dataclass(frozen=True)
class ProfilePython:
    """The task of running the metric under cProfile. It gives a table, or nothing if that fails."""

    seconds: float  # after which the metric is ended
    fixed: frozenset[str] = frozenset()  # files that cannot change, such as the benchmark's own
    with_modules: bool = True

    async def __call__(self, workspace: Workspace) -> str:
        if await workspace.build():
            await workspace.close()
            return ""
        metric = workspace.shell.commands["metric"]
        hook = await _Hook.installed(workspace, metric)
        if not hook.folder.exists():  # The commit has no Python.
            return ""
        (hook.folder / "deadline").write_text(str(time.time() + self.seconds))
        variables = hook.variables(await workspace.variables())
        result = await workspace.exec(
            hook.command(metric), timeout=self.seconds + _TIME_TO_SAVE, variables=variables
        )
        files = (await workspace.repository.files(workspace.head)).keys() - self.fixed
        paths = Paths(files, workspace.shell.folder, str(await workspace.seen_root()))
        graph = await asyncio.to_thread(CallGraph, _lines(hook.folder), paths, self.with_modules)
        table = await asyncio.to_thread(graph.table)
        is_tampered = not (await workspace.dirty_files()).keys().isdisjoint(workspace.shell.scripts)
        if not result.ok or is_tampered or await workspace.accept_altered():
            await workspace.close()  # What it has left there must not affect a reading.
        if table and result.outcome.exceeded == "seconds":
            return f"{table}\nThis covers only the metric's first {self.seconds:.0f} s."
        return table if result.ok else ""

    def failed(self, cause: str) -> str:
        return ""


class _Hook(Recorder):
    """Reach Python as the hooks for its test runners do, but start the profiler in their place."""

    def __init__(self, folder: Path, root: Path, seen: Path, files: Collection[str]) -> None:
        super().__init__(folder, root, seen, files)
        self._runners = [runner for runner in self._runners if runner.source is PYTHON]

    def _write_hooks(self, programs: Iterable[str]) -> None:
        self._entries.pop("PYTEST_ADDOPTS", None)
        super()._write_hooks(programs)
        startup = self.folder / "python/branchwise_hooks/python_startup.py"
        shutil.copyfile(Path(__file__).with_name("hook.py"), startup)


def _lines(folder: Path) -> Iterator[str]:
    for report in reports_at(folder, "reports/profile.*")[:_MAX_REPORTS]:
        with report.open(encoding="utf-8", errors="replace") as file:
            yield from file.read(_MAX_REPORT).splitlines()
