"""Provide the benchmark of a run that has a goal and no --metric, before any experiment.

The project is opened with a stand-in for the metric, under the rules that hold for any other. Once
there is a benchmark, `with_benchmark` puts that in its place.
"""

import contextlib
import logging
from dataclasses import replace
from functools import partial

from branchwise.agents.base import Agent
from branchwise.agents.builtin import Builtin
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.benchmark_trial import BenchmarkTrial
from branchwise.code.benchmark_writer import BenchmarkWriter, Brief
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.run import Plan, Run
from branchwise.engine.tasks import Place
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.project import Project
from branchwise.evaluators.behaviour.evaluator import SameBehaviour
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import SCORE, Reader
from branchwise.jobs.improving.project import with_benchmark
from branchwise.models.clients import ModelSet
from branchwise.repo import git
from branchwise.repo.git.branches import Branches
from branchwise.runs.benchmark import FOLDER_NAME, Benchmark
from branchwise.runs.inbox import Inbox

log = logging.getLogger("branchwise")
_MAX_SECONDS = 60  # of one run of the benchmark, unless --timeout says otherwise


class GoalOnly:
    def __init__(self, spec: RunSpec[ImproveTask], project: Project, models: ModelSet) -> None:
        """Take the project with its stand-in, by which the user's other commands are tried."""
        self._project, self._models = project, models
        self._names = [spec.agent.model] if spec.agent.model else models.names
        self._constraints, self._reader = Constraints.of(spec.task), Reader.of(spec.task)
        self._brief = Brief(
            f"{project.policy.folder}{FOLDER_NAME}/",
            spec.task.maximize,
            wants_holdout=not spec.task.holdout,
            bounds=[bound.text for bound in self._constraints.bounds if bound.name != SCORE],
            max_seconds=spec.env.timeout or _MAX_SECONDS,
        )

    async def require(self, agent: Agent, place: Place) -> None:
        """Raise `InputError` for all that would waste the benchmark, before it is paid for."""
        await self._capable_model(agent)
        await self._require_free_folder()
        if self._project.shell.commands.keys() - {"metric"}:
            log.info("Trying your commands on the starting code.")
        on_score = tuple(bound for bound in self._constraints.bounds if bound.name == SCORE)
        standards, project = Standards(replace(self._constraints, bounds=on_score)), self._project
        with (
            Run(Plan("improve", {}), place) as run,
            contextlib.closing(project.environment(place=place)) as environment,
        ):
            meter = Meter(run, environment, self._reader, MachineLock())
            evaluator = MetricEvaluator(meter, project, standards, BenchmarkLock())
            judge = SameBehaviour(evaluator, project)
            await judge.baseline(run.scope, environment.open(project.base))

    async def write(
        self, agent: Agent, run: Run, branches: Branches, inbox: Inbox
    ) -> Benchmark | None:
        """Have the benchmark written. If a budget or the user stops that, end the run."""
        environment = self._project.environment(branches, run.workers.place)
        run.state.cleanup.callback(environment.close)
        proposer = AgentProposer(agent, self._project.policy, environment)
        model, try_out = await self._capable_model(agent), partial(self._try_out, run, branches)
        writer, written = BenchmarkWriter(run, proposer, self._brief, model, try_out), []

        async def until_written() -> str:
            try:
                async with in_time(run):
                    written.append(await writer.write())
            except Exhausted as stop:
                return stop.reason
            return ""

        if stop_reason := await inbox.poll_during(until_written()):
            run.end("unchanged", stop_reason)
            return None
        return written[0]

    async def _try_out(self, run: Run, branches: Branches, benchmark: Benchmark) -> None:
        project = with_benchmark(self._project, benchmark)
        with contextlib.closing(project.environment(branches, run.workers.place)) as environment:
            meter = Meter(run, environment, self._reader, MachineLock())
            trial = BenchmarkTrial(meter, project, self._constraints, self._brief.max_seconds)
            await trial.require(has_holdout="holdout" in benchmark.commands)

    async def _capable_model(self, agent: Agent) -> str:
        """Name the first model that is not small, or none for an outside agent."""
        if not isinstance(agent, Builtin):
            return ""
        for name in self._names:
            # The default model is known to be small, so it need not be downloaded for this.
            if name != "local" and not (await self._models(name).stated_profile()).small:
                return name
        model = "the embedded model" if self._names[0] == "local" else self._names[0]
        raise InputError(
            f"Without --metric, a model writes the benchmark, and {model} is too small for that."
            " Give a command that prints a score, such as --metric 'python bench.py' --minimize,"
            " or else a larger --model or an --agent."
        )

    async def _require_free_folder(self) -> None:
        project, folder = self._project, self._brief.folder
        shared = (f"{share.path}/" for share in project.shell.shares)
        if any(path.startswith(folder) for path in (*project.policy.existing, *shared)):
            raise InputError(
                f"The project has {folder} already. Give its command as --metric, or move it."
            )
        asked = ("--no-literal-pathspecs", "check-ignore", "-q", f"{folder}benchmark")
        if (await git.attempt(project.repository.top, *asked)).ok:
            raise InputError(
                f"git ignores {folder}, where the benchmark would be written. Commit a .gitignore"
                f" that ends with `!{FOLDER_NAME}/` and `!{FOLDER_NAME}/**`, or give --metric."
            )
