"""Run every row of a `bench` on every task, record each grade once, and end the run."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.errors import Outage
from branchwise.engine.run import Run
from branchwise.engine.tasks import together
from branchwise.jobs.bench import table
from branchwise.jobs.bench.grades import folder_of
from branchwise.jobs.bench.table import Cost, Grade
from branchwise.jobs.bench.view import CHART
from branchwise.report.progress import say


class Comparison(ABC):
    """A subclass says how one row attempts one task, and how that is graded."""

    def __init__(self, run: Run, rows: Sequence[str]) -> None:
        self.run, self.rows, self.folder = run, rows, run.plan.folder or Path()
        self.turns = asyncio.Semaphore(run.plan.workers)
        self._done, self._usage = 0, NOTHING

    @abstractmethod
    async def attempt(self, task: int, row: str, folder: Path) -> tuple[Grade, Usage]:
        """Run or resume the search that is stored in `folder`, and grade its result."""

    async def graded(self, folder: Path) -> None:  # noqa: B027
        """Clear up after a search whose grade is recorded. A resume calls this again."""

    async def compare(
        self, tasks: Mapping[int, str], left_out: list[str], cost: Cost | None
    ) -> None:
        """`tasks` has their names by number. Without a `cost`, the grades decide the chart's."""
        self.run.state.note("plan", tasks=len(tasks), left_out=left_out, cost=cost)
        say(f"[0/{len(tasks)}]")
        results = await together(self._task(*each, len(tasks)) for each in tasks.items())
        outcomes = {row: {n: each[row] for n, each in enumerate(results)} for row in self.rows}
        try:
            (self.folder / CHART).write_text(table.chart(outcomes, cost), "utf-8", "replace")
        except OSError as error:
            raise Outage(f"Cannot write the chart: {error.strerror}.") from None
        facts = {"rows": table.rows(outcomes), "left_out": left_out, "usage": self._usage.record()}
        self.run.end("finished", "exhausted", **facts)

    async def _task(self, number: int, name: str, total: int) -> dict[str, Grade]:
        outcomes, scope = {}, self.run.scope.child(number)
        async with self.turns:  # one after another, so that each row finds the others' replies
            for row in self.rows:
                folder = folder_of(self.folder, number, row)
                attempt = partial(self._as_stored, number, row, folder)
                outcomes[row], usage = await scope.once(row, None, attempt)
                self._usage += Usage(**usage)
                await self.graded(folder)
        self._done += 1
        right = ", ".join(row for row in self.rows if outcomes[row]["right"]) or "none"
        say(f"[{self._done}/{total}] {name}: right: {right}")
        return outcomes

    async def _as_stored(self, task: int, row: str, folder: Path) -> tuple[Grade, dict[str, Any]]:
        grade, usage = await self.attempt(task, row, folder)
        return grade, usage.record()
