"""Run an external agent in a worktree: aider, Claude Code, Codex, Gemini CLI or any command."""

import asyncio
import contextlib
import itertools
import logging
import math
import os
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from branchwise.agents import named_command
from branchwise.agents.base import PromptContext, Turn
from branchwise.agents.external import instructions, provider_errors, repro_file
from branchwise.agents.external.base import AgentFolder, AgentProgram, AgentRun, Invocation
from branchwise.agents.external.budget import AgentBudget, ShareWatch, Work
from branchwise.agents.external.command import OwnCommand, denied_write
from branchwise.agents.external.launch import Launch
from branchwise.agents.external.measuring import Measuring
from branchwise.agents.external.provider_errors import ProviderError
from branchwise.engine.budget import NOTHING, Ledger
from branchwise.engine.errors import InputError, Outage, unknown
from branchwise.engine.masking import without_secrets
from branchwise.engine.scope import Hold, Scope
from branchwise.engine.text import one_line
from branchwise.env import links
from branchwise.env.benchmark_lock import BenchmarkLock, Worker
from branchwise.env.project import Project
from branchwise.env.shell import MAX_OUTPUT
from branchwise.env.workspace import Workspace
from branchwise.process import pool
from branchwise.process.command import Command, Limits

log = logging.getLogger("branchwise")
AGENTS = {
    "aider": "uv tool install aider-chat",
    "claude": "npm install -g @anthropic-ai/claude-code",
    "codex": "npm install -g @openai/codex",
    "gemini": "npm install -g @google/gemini-cli",
}
_MAX_WAITS = 3  # for one experiment, after which a stated reset is no longer believed


async def version(name: str) -> str:
    require(name)
    limits = Limits(60, MAX_OUTPUT)
    outcome = await pool.run(Command([name, "--version"], dict(os.environ), "/", limits=limits))
    if not outcome.ok:
        cause = one_line(outcome.output)
        raise InputError(f"`{name} --version` failed: {cause} Run: {AGENTS[name]}")
    return one_line(outcome.output)


def require(name: str) -> None:
    if name not in AGENTS:
        raise unknown("agent", name, ["builtin", *AGENTS])
    if shutil.which(name) is None:
        raise InputError(f"{name} is not on the PATH. To use it, run: {AGENTS[name]}")


@dataclass(frozen=True)
class ExternalAgent:
    project: Project
    name: str  # one of AGENTS, or "command"
    program: AgentProgram
    budget: AgentBudget
    limits: Limits
    benchmark_lock: BenchmarkLock = field(default_factory=BenchmarkLock)
    _warned: set[str] = field(default_factory=set)

    def cautions(self) -> list[str]:
        """List the warnings that the user must see before the first run."""
        program, title = self.program, self.program.title
        if not program.reports:
            spending = (
                "An outside agent's own tokens and dollars cannot be bounded from here. Each of its"
                " runs counts as one call; --budget-nodes, --budget-calls and --budget-time do"
                " limit it."
            )
        elif program.counts_dollars:
            spending = f"{title} can pass its share of --budget-usd by one request."
        else:
            spending = f"{title} is counted after each run, and cannot be bounded within one."
        return [spending]

    async def can_measure(self) -> bool:
        return self.name != "aider"

    async def work(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Turn:
        waits, ledger = itertools.count(), scope.state.ledger
        while True:
            key, count = scope.key("agent"), _count(context)
            if (receipt := scope.state.recall(key)) is not None:
                turn = Turn.from_record(receipt["result"]["work"])
                if await workspace.adopt(receipt["result"]["worktree"]):
                    return turn
                if count:  # Its experiments and its notes are not worth paying for again.
                    return turn if turn.is_unusable else replace(turn, is_unusable=True, remark="")
                continue
            if context.experiments:
                context.experiments.require_room()
            ending, outage = await self._turn(scope, key, workspace, context)
            if outage:
                raise await self._outage(ledger, str(outage))
            if isinstance(ending, Turn):
                return ending
            await workspace.close()
            if ending is not None:
                await self._wait_for_quota(ledger, ending, next(waits) < _MAX_WAITS)
            if _count(context) > count:  # Its prompt is out of date, so a new conversation follows.
                return Turn({}, may_retry=False, is_unusable=True)

    async def _turn(
        self, scope: Scope, key: str, workspace: Workspace, context: PromptContext
    ) -> tuple[Turn | ProviderError | None, Outage | None]:
        """Run the agent once. Return how that ended, and the outage of any of its measurements.

        The ending is None if its dollars ran out before it changed anything.
        """
        before, count = await workspace.dirty_files(), _count(context)
        folder = AgentFolder(
            workspace, await workspace.seen_root(), (await workspace.shared()).exchange
        )
        await workspace.root()
        worktree, targets = await workspace.open(), workspace.shell.watched.targets
        stamps = await asyncio.to_thread(links.stamps, targets)
        first_linked = partial(links.first_changed, targets, stamps)
        invocation = instructions.invocation(self.project, self.program, folder, context)
        work = _work_of(context)
        # An agent that waits for its share must not hold the lock, which a measurement may need.
        share = self.budget.share(scope, context.has_fallback, work)
        async with share as (hold, is_capped), self._working(hold) as worker:
            watch = ShareWatch(self.budget, scope.state, hold)
            measuring = Measuring(context.experiments, before, worker, watch, first_linked)
            ran = await self._run(replace(invocation, usd=hold.reserved.usd), hold, measuring)
            linked, made = await asyncio.to_thread(first_linked), _count(context) - count
            now, is_idle = datetime.now(UTC), False
            # Ask git only when needed: until the receipt is written, a kill loses paid work.
            if not made and (
                ran.report.out_of_share
                or provider_errors.of(ran, invocation.prompt, idle=True, now=now)
            ):
                is_artifact = self.project.policy.is_artifact
                is_idle = not await worktree.changes(before, is_artifact)
            if not linked and (
                provider_error := provider_errors.of(ran, invocation.prompt, is_idle, now)
            ):
                hold.release(self.budget.charge_for_provider_error(ran.report, hold.reserved))
                return provider_error, measuring.outage
            usage = self.budget.charge(ran.report, hold.reserved)
            was_cut_short = is_capped and ran.report.out_of_share
            if not was_cut_short:  # which would not show what an attempt costs
                watch.learn(replace(usage, calls=max(1, made)), work)
            is_out_of_dollars = ran.report.out_of_share and hold.reserved.usd and usage.known_usd
            if is_out_of_dollars and is_idle and not (linked or was_cut_short):
                hold.release(usage)
                return None, measuring.outage
            remark = self._remark(ran, linked, folder)
            is_void = bool(linked or ran.outcome.exceeded or measuring.has_stranded_change)
            summary, command = self._summary_and_command(ran, invocation)
            turn = Turn(before, remark, False, is_void, linked, summary, command)
            request = {"model": self.name, "prompt": invocation.prompt}
            result = {"text": ran.said, "worktree": worktree.name, "work": turn.record()}
            purpose = context.side_task.purpose if context.side_task else self.name
            hold.settle(key, purpose, request, result, usage)
            return turn, measuring.outage

    @contextlib.asynccontextmanager
    async def _working(self, hold: Hold) -> AsyncIterator[Worker]:
        """Wait until an agent may start. Until then, a kill or an error costs nothing."""
        hold.revise(NOTHING)
        async with self.benchmark_lock.working() as worker:
            hold.revise(hold.reserved)
            yield worker

    async def _run(self, invocation: Invocation, hold: Hold, measuring: Measuring) -> AgentRun:
        is_users_own = isinstance(self.program, OwnCommand)
        hidden = [] if is_users_own else sorted(self.project.policy.hidden)
        async with contextlib.AsyncExitStack() as stack:
            try:
                launch = await Launch.prepare(self.program, invocation, hidden, stack)
            except BaseException:
                hold.release()
                raise
            return await measuring.run(launch, self.limits)

    def _summary_and_command(self, ran: AgentRun, invocation: Invocation) -> tuple[str, str]:
        """Read the test command from its file, or else from the agent's last words."""
        command, workspace = repro_file.read(invocation.repro_file), invocation.folder.workspace
        if invocation.asks_for_test:
            words, in_words = named_command.split(ran.report.words)
            prose, in_prose = named_command.split(ran.prose)
            ran = replace(ran, report=replace(ran.report, words=words), prose=prose)
            command = command or in_words or in_prose
        secrets = [*workspace.secrets, *workspace.shell.key_values()]
        return self.program.summary(ran), without_secrets(command, secrets)

    def _remark(self, ran: AgentRun, linked: str, folder: AgentFolder) -> str:
        if linked:
            return f"The agent changed {linked}, which is linked and protected."
        if ran.outcome.exceeded:
            return f"The agent {pool.ending(ran.outcome)}."
        words = f"Its last words:\n{ran.said.strip()[-500:]}" if ran.said.strip() else ""
        if not (isinstance(self.program, OwnCommand) and folder.is_confined):
            return words
        denial = denied_write(ran.outcome.output, folder.cwd)
        if denial and denial not in self._warned:
            self._warned.add(denial)
            log.warning("%s", denial)
        return f"{denial}\n{words}".strip()

    async def _wait_for_quota(
        self, ledger: Ledger, provider_error: ProviderError, may_wait: bool
    ) -> None:
        """Wait for the provider's quota to reset, or raise an outage if waiting cannot help."""
        wait, title = provider_error.wait, self.program.title
        has_time = wait is not None and wait < ledger.seconds_left() < math.inf
        if wait is None or not (has_time and may_wait):
            fix = "Its quota did not come back. Resume later." if has_time else provider_error.fix
            cause = provider_error.cause.rstrip(".")
            raise await self._outage(ledger, f"{title} cannot work: {cause}. {fix}")
        log.warning("%s is over its quota. Waiting %.0f s for the reset.", title, wait)
        await asyncio.sleep(wait + min(60, 1 + wait / 20))

    async def _outage(self, ledger: Ledger, cause: str) -> Outage:
        """Return the error that ends the run, once the other workers' paid work is recorded."""
        await self.benchmark_lock.drain(ledger)
        return self.benchmark_lock.outage(cause)


def _count(context: PromptContext) -> int:
    return context.experiments.count if context.experiments else 0


def _work_of(context: PromptContext) -> Work:
    if context.side_task:
        return Work.SIDE_TASK
    return Work.CONVERSATION if context.experiments else Work.ATTEMPT
