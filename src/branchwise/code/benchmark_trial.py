"""Run a model's benchmark on the starting code, confined, before a run accepts it."""

from branchwise.code.benchmark_draft import Unusable, commit_with
from branchwise.engine.errors import Outage
from branchwise.env import toolchains
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.reading import Reading, cause_and_output
from branchwise.evaluators.metric.schema import BaselineSchema, Figures


class BenchmarkTrial:
    def __init__(
        self, meter: Meter, project: Project, constraints: Constraints, max_seconds: float
    ) -> None:
        self._meter, self._project = meter, project
        self._constraints, self._max_seconds = constraints, max_seconds

    async def require(self, has_holdout: bool) -> None:
        """Raise `Unusable` unless the benchmark, and its holdout, could judge a search."""
        workspace = self._meter.environment.open(self._project.base)
        first = await self._read(workspace, "metric", may_compile=True)
        if objection := self._constraints.objection(Figures.medians([first]), first["units"]):
            raise Unusable(objection)
        second = await self._read(workspace, "metric")
        if first["cases"].keys() != second["cases"].keys():
            raise Unusable("The names of its cases differ between two runs.")
        is_steady = _figures(first) == _figures(second)
        if has_holdout:
            holdout = await self._read(workspace, "holdout")
            if error := BaselineSchema(first["units"]).applied(holdout)["error"]:
                raise Unusable(f"The holdout does not measure as the benchmark does. {error}")
            if is_steady and first["cases"] and _figures(holdout) == _figures(first):
                raise Unusable("The holdout prints the benchmark's figures. Give it other inputs.")
        await workspace.close()
        # A measure such as the code's size rightly has a score there, but not the same one.
        emptied = await self._with_empty_files()
        if emptied and not (is_steady and _figures(emptied) != _figures(first)):
            raise Unusable(
                "It gives a score even when each file that may be changed is emptied. So it does"
                " not use this checkout's files, or does not check its results."
            )

    async def _read(self, workspace: Workspace, name: str, may_compile: bool = False) -> Reading:
        reading = await self._meter.take(workspace, name)
        if reading["error"] and reading.get("command") in ("setup", "build"):
            raise Outage(
                f"The starting code worked before, and fails now. {cause_and_output(reading)}\n"
                "Fix what has changed on the machine, then resume."
            )
        if reading["error"]:
            raise Unusable(
                f"It was run as: {self._meter.commands[name]}\n{cause_and_output(reading)}"
            )
        if (seconds := reading["seconds"]) > self._max_seconds and not may_compile:
            raise Unusable(f"The {name} took {seconds:.0f} s, of {self._max_seconds:g} at most.")
        return reading

    async def _with_empty_files(self) -> Reading | None:
        """Measure a commit whose editable files are empty. Return None if that gets no score."""
        project = self._project
        empty = {
            path: ""
            for path, file in (await project.repository.files(project.base)).items()
            if file.is_regular and project.policy.is_editable(path)
            if not toolchains.used_by([path])  # or the setup would install the dependencies again
        }
        if not empty:
            return None
        commit = await commit_with(project.repository, project.base, empty)
        reading = await self._meter.take(self._meter.environment.open(commit), "metric")
        return None if reading["error"] else reading


def _figures(reading: Reading) -> tuple[float | None, dict[str, float]]:
    return reading["score"], reading["cases"]
