"""Have an agent write a benchmark for the goal, and send it back until it works."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from branchwise.agents.base import PromptContext, SideTask
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.benchmark_draft import Draft, Unusable, benchmark_of, commit_with, files_in
from branchwise.code.problem import LinkedFileChanged
from branchwise.engine.errors import Outage
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip, one_line
from branchwise.runs import inbox
from branchwise.runs.benchmark import FOLDER_NAME, TOPIC, Benchmark

log = logging.getLogger("branchwise")
_TRIES, _MAX_REPLIES = 3, 25
_GIVEN_UP = "benchmarks given up"  # how many tries had failed when the run last ended for that


@dataclass(frozen=True)
class Brief:
    """What the benchmark must be like. Its template reads these fields."""

    folder: str  # from the repository's top, with a final slash
    maximize: bool
    wants_holdout: bool
    bounds: Sequence[str]
    max_seconds: float


@dataclass(frozen=True)
class BenchmarkWriter:
    run: Run
    proposer: AgentProposer
    brief: Brief
    model: str  # that the built-in agent is to use
    require: Callable[[Benchmark], Awaitable[None]]  # runs it, and raises `Unusable`

    async def write(self) -> Benchmark:
        """Return a benchmark that works, and record it. A resume after giving up tries on."""
        state, draft, error = self.run.state, Draft(files={}, command="", error=""), ""
        tries = state.learned.get(_GIVEN_UP, 0) + _TRIES
        for number in range(tries):
            scope = self.run.scope.child(f"benchmark-{number}")
            draft = await scope.once("draft", None, partial(self._draft, scope, draft, error))
            if not (error := await scope.once("trial", None, partial(self._objection, draft))):
                state.note(TOPIC, **{TOPIC: asdict(benchmark := self._benchmark_of(draft))})
                return benchmark
        state.learn(_GIVEN_UP, tries)
        raise Outage(
            f"The agent wrote no usable benchmark in {tries} tries. The last one's fault:"
            f" {clip(error, 1500)}\nResume to try again, perhaps with a --hint, or start a run with"
            " a --metric of your own."
        )

    async def _draft(self, scope: Scope, last: Draft, error: str) -> Draft:
        """Have the agent go on from its last draft, which had this error."""
        log.info("An agent is %s the benchmark.", "fixing" if error else "writing")
        environment, folder = self.proposer.environment, self.brief.folder
        repository, base = environment.worktrees.repository, environment.shell.base
        start = await commit_with(repository, base, last["files"])
        context = await self._context(scope, error, await repository.diff(base, start))
        found = await self.proposer.propose(scope, Node(None, ""), environment.open(start), context)
        if (linked := found.get("linked")) and scope.path not in scope.state.learned:
            scope.state.learn(scope.path, linked)  # so that a resume goes on
            raise LinkedFileChanged(linked)
        command = found.get("data", {}).get("test_command") or last["command"]
        try:
            files = await files_in(repository, found["commit"] or start, folder)
        except Unusable as cause:
            return last | {"error": f"{cause} That try was undone."}
        nothing = "" if files else f"Nothing was written in {folder}.\n{found['remark']}".strip()
        return Draft(files=files, command=command, error=found["error"] or nothing)

    async def _context(self, scope: Scope, error: str, so_far: str) -> PromptContext:
        async def choices() -> dict[str, Any]:
            return {"hints": inbox.hints(scope), "model": self.model}

        variables = asdict(self.brief) | {"package": FOLDER_NAME}
        request = "Give the shell command that runs the benchmark"
        task = SideTask(
            TOPIC, "benchmark.j2", variables, request,
            folder=self.brief.folder, max_replies=_MAX_REPLIES,
        )  # fmt: skip
        # These are recorded, so that a resume with a new hint finds the calls that it has paid for.
        chosen = await scope.once("choices", None, choices)
        goal = self.run.plan.identity["objective"]
        return PromptContext(goal, "", error, so_far=so_far, side_task=task, **chosen)

    async def _objection(self, draft: Draft) -> str:
        self.proposer.environment.close()  # The agent's worktree holds the holdout.
        try:
            await self.require(self._benchmark_of(draft))
        except Unusable as cause:
            log.info("That benchmark is not usable. %s", one_line(str(cause), 300))
            return str(cause)
        return ""

    def _benchmark_of(self, draft: Draft) -> Benchmark:
        brief = self.brief
        return benchmark_of(draft, brief.folder, brief.maximize, brief.wants_holdout)
