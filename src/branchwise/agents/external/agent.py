"""Run an external agent in a worktree: aider, Claude Code, Codex, Gemini CLI or any command."""

import asyncio
import itertools
import logging
import math
import os
import shutil
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from branchwise.agents.base import PromptContext, Turn
from branchwise.agents.external import instructions, provider_errors
from branchwise.agents.external.base import (
    AgentFolder,
    AgentProgram,
    AgentRun,
    Invocation,
    events_in,
)
from branchwise.agents.external.budget import AgentBudget
from branchwise.agents.external.provider_errors import ProviderError
from branchwise.engine.budget import Ledger
from branchwise.engine.errors import InputError, unknown
from branchwise.engine.scope import Hold, Scope
from branchwise.engine.text import one_line
from branchwise.env import links
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.env.project import Project
from branchwise.env.shell import MAX_OUTPUT, as_kept
from branchwise.env.workspace import Workspace
from branchwise.process import pool
from branchwise.process.command import Command, Limits, Outcome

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

    async def work(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Turn:
        waits = itertools.count()
        while True:
            key = scope.key("agent")
            if (receipt := scope.state.recall(key)) is not None:
                if await workspace.adopt(receipt["result"]["worktree"]):
                    return Turn.from_record(receipt["result"]["work"])
                continue
            ending = await self._turn(scope, key, workspace, context)
            if isinstance(ending, Turn):
                return ending
            await workspace.close()
            if ending is not None:
                await self._wait_for_quota(scope.state.ledger, ending, next(waits) < _MAX_WAITS)

    async def _turn(
        self, scope: Scope, key: str, workspace: Workspace, context: PromptContext
    ) -> Turn | ProviderError | None:
        """Run the agent once. Return None if its dollars ran out before it changed anything."""
        before = await workspace.dirty_files()
        folder = AgentFolder(
            workspace, await workspace.seen_root(), (await workspace.shared()).exchange
        )
        await workspace.root()
        worktree, targets = await workspace.open(), workspace.shell.watched.targets
        stamps = await asyncio.to_thread(links.stamps, targets)
        invocation = instructions.invocation(self.project, self.program, folder, context)
        async with self.benchmark_lock.working(), self.budget.share(scope) as hold:
            ran = await self._run(replace(invocation, usd=hold.reserved.usd), hold)
            linked = await asyncio.to_thread(links.first_changed, targets, stamps)
            now, is_idle = datetime.now(UTC), False
            # Ask git only when needed: until the receipt is written, a kill loses paid work.
            if ran.report.out_of_share or provider_errors.of(
                ran, invocation.prompt, idle=True, now=now
            ):
                is_artifact = self.project.policy.is_artifact
                is_idle = not await worktree.changes(before, is_artifact)
            if not linked and (
                provider_error := provider_errors.of(ran, invocation.prompt, is_idle, now)
            ):
                hold.release(self.budget.charge_for_provider_error(ran.report, hold.reserved))
                return provider_error
            usage = self.budget.charge(ran.report, hold.reserved)
            self.budget.learn(scope.state, usage)
            is_out_of_dollars = ran.report.out_of_share and hold.reserved.usd and usage.known_usd
            if is_out_of_dollars and is_idle and not linked:
                hold.release(usage)
                return None
            remark, is_void = self._remark(ran, linked), bool(linked or ran.outcome.exceeded)
            turn = Turn(before, remark, False, is_void, linked, self.program.summary(ran))
            request = {"model": self.name, "prompt": invocation.prompt}
            result = {"text": ran.said, "worktree": worktree.name, "work": turn.record()}
            hold.settle(key, self.name, request, result, usage)
            return turn

    async def _run(self, invocation: Invocation, hold: Hold) -> AgentRun:
        try:
            start = await self.program.start(invocation)
        except BaseException:
            hold.release()
            raise
        workspace, root = invocation.folder.workspace, invocation.folder.root
        shell = workspace.shell
        env = {name: os.environ[name] for name in shell.keys if name in os.environ} | {**start.env}
        env["BRANCHWISE_PROMPT_FILE"] = str(invocation.prompt_file)
        env["BRANCHWISE_HOLDOUT"] = ""
        own = Permissions(network=True, read=("/",), as_user=True)
        permissions = shell.permissions | own if shell.confine else UNRESTRICTED
        argv = ["/usr/bin/env", *start.argv]  # so that a program that cannot start has a status
        async with self.program.busy():
            command = Command(argv, env, str(start.folder), limits=self.limits, grace=2)
            outcome = await pool.run(await workspace.prepared(command, permissions))
        keys = [env.get(name, "") for name in ("OPENAI_API_KEY", *shell.keys)]
        return await asyncio.to_thread(self._read, outcome, root, keys)

    def _read(self, outcome: Outcome, root: Path, keys: list[str]) -> AgentRun:
        events = events_in(outcome.stdout) if self.program.reports else []
        report = self.program.read(events)
        words, failure = (as_kept(text, root, keys) for text in (report.words, report.failure))
        prose = outcome.stderr_text if events else outcome.output
        report = replace(report, words=words, failure=failure)
        return AgentRun(
            outcome, report, self.program.reports, bool(events), as_kept(prose, root, keys)
        )

    def _remark(self, ran: AgentRun, linked: str) -> str:
        if linked:
            return f"The agent changed {linked}, which is linked and protected."
        if ran.outcome.exceeded:
            return f"The agent {pool.ending(ran.outcome)}."
        return f"Its last words:\n{ran.said.strip()[-500:]}" if ran.said.strip() else ""

    async def _wait_for_quota(
        self, ledger: Ledger, provider_error: ProviderError, may_wait: bool
    ) -> None:
        """Wait for the provider's quota to reset, or raise an outage if waiting cannot help."""
        wait, title = provider_error.wait, self.program.title
        has_time = wait is not None and wait < ledger.seconds_left() < math.inf
        if wait is None or not (has_time and may_wait):
            # Ending the run would kill the other workers' agents, and charge each its whole share.
            async with self.benchmark_lock.exclusive(ledger):
                fix = (
                    "Its quota did not come back. Resume later." if has_time else provider_error.fix
                )
                raise self.benchmark_lock.outage(
                    f"{title} cannot work: {provider_error.cause.rstrip('.')}. {fix}"
                )
        log.warning("%s is over its quota. Waiting %.0f s for the reset.", title, wait)
        await asyncio.sleep(wait + min(60, 1 + wait / 20))
