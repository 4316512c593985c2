"""Make an experiment of each call of `branchwise-measure` while an outside agent runs."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from branchwise.agents.base import Experiments, Feedback
from branchwise.agents.external.base import AgentRun
from branchwise.agents.external.budget import ShareWatch
from branchwise.agents.external.channel import Channel, without_answers
from branchwise.agents.external.launch import Launch
from branchwise.engine.errors import Outage
from branchwise.env.benchmark_lock import Worker
from branchwise.process.command import Limits
from branchwise.repo.git.worktree import DirtyFiles

_POLL_SECONDS = 0.02
_MAX_REFUSALS = 20  # of calls that come after it was told to stop; then the agent is ended
_END = "Change nothing more, and end now with your notes."


@dataclass
class Measuring:
    """Serve one run of an agent. Without `experiments`, its calls are refused where they start."""

    experiments: Experiments | None
    before: DirtyFiles
    worker: Worker
    share: ShareWatch
    first_linked: Callable[[], str]  # finds a file of the user's own that has been changed
    outage: Outage | None = None  # of a measurement. It is to be raised once the run is recorded.
    has_stranded_change: bool = False  # Its files hold the experiment that the outage has cut off.
    _is_over: bool = False
    _refusals: int = 0

    @property
    def count(self) -> int:
        return self.experiments.count if self.experiments else 0

    async def run(self, launch: Launch, limits: Limits) -> AgentRun:
        """Run the agent. The limit of seconds is on its work between two experiments."""
        if not launch.invocation.calls:
            return without_answers(await launch.run(limits, self.share.tell), [])
        seconds, untimed = limits.seconds or math.inf, replace(limits, seconds=None)
        with contextlib.closing(Channel(launch.invocation.calls)) as channel:
            running = asyncio.create_task(launch.run(untimed, self.share.tell))
            try:
                await self._serve(launch, channel, running, seconds)
            finally:
                running.cancel()
                await asyncio.wait([running])
        ran = without_answers(running.result(), channel.answers)
        is_timed_out = ran.outcome.exceeded == "seconds"
        return replace(ran, outcome=replace(ran.outcome, limit=seconds)) if is_timed_out else ran

    async def _serve(
        self, launch: Launch, channel: Channel, running: asyncio.Task[AgentRun], seconds: float
    ) -> None:
        """Answer calls until the agent has ended. A measurement that has begun is finished."""
        deadline = time.monotonic() + seconds
        while not running.done():
            if time.monotonic() > deadline or self._refusals > _MAX_REFUSALS:
                launch.stop()
            elif call := channel.take():
                count = self.count
                channel.answer(call, await self._answer(launch, call.summary))
                if self.count > count:
                    deadline = time.monotonic() + seconds
            await asyncio.wait([running], timeout=_POLL_SECONDS)

    async def _answer(self, launch: Launch, summary: str) -> Feedback:
        linked = await asyncio.to_thread(self.first_linked)
        if self._is_over or linked:
            self._refusals += 1
            return Feedback(f"Nothing more is measured. {_END}", True)
        text, self._is_over = await self._measure(launch, summary)
        if (reason := self._reason_to_stop()) and not self._is_over:
            text, self._is_over = f"{text}\n{reason} {_END}", True
        return Feedback(text, self._is_over)

    async def _measure(self, launch: Launch, summary: str) -> Feedback:
        assert self.experiments
        turn, count = await launch.turn_so_far(self.before, summary), self.count
        try:
            async with self.worker.paused():
                return await self.experiments.measure(turn)
        except Outage as outage:
            self.outage, self.has_stranded_change = outage, self.count > count
            return Feedback(f"The measurement has to wait, through no fault of yours. {_END}", True)

    def _reason_to_stop(self) -> str:
        if self.worker.should_end:
            return "The run is ending."
        return "" if self.share.allows_another() else "Your share of the budget is nearly used."
