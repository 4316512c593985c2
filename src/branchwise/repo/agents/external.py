"""Agents that are programs of their own: aider, Claude Code, Codex, Gemini CLI, or any command."""

import asyncio
import itertools
import logging
import math
import os
import shutil
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from branchwise.engine.budget import Ledger
from branchwise.engine.errors import InputError, unknown
from branchwise.engine.scope import Hold, Scope
from branchwise.engine.text import one_line
from branchwise.execution import pool
from branchwise.execution.command import Command, Limits, Outcome
from branchwise.repo import links
from branchwise.repo.agents import instructions, lockout
from branchwise.repo.agents.base import Assignment, Project, Turn
from branchwise.repo.agents.lockout import Lockout
from branchwise.repo.agents.lull import Lull
from branchwise.repo.agents.programs.base import Desk, Order, Program, Ran, events_in
from branchwise.repo.agents.purse import Purse
from branchwise.repo.checkout import Checkout
from branchwise.repo.shell import MOST_OUTPUT, as_kept

log = logging.getLogger("branchwise")
AGENTS = {
    "aider": "uv tool install aider-chat",
    "claude": "npm install -g @anthropic-ai/claude-code",
    "codex": "npm install -g @openai/codex",
    "gemini": "npm install -g @google/gemini-cli",
}
KEYS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY")  # besides the models'
_MOST_WAITS = 3  # for one experiment, after which a stated reset is no longer believed


async def version(name: str) -> str:
    require(name)
    limits = Limits(60, MOST_OUTPUT)
    said = await pool.run(Command([name, "--version"], dict(os.environ), "/", limits=limits))
    if not said.ok:
        raise InputError(f"`{name} --version` failed: {one_line(said.output)} Run: {AGENTS[name]}")
    return one_line(said.output)


def require(name: str) -> None:
    if name not in AGENTS:
        raise unknown("agent", name, ["builtin", *AGENTS])
    if shutil.which(name) is None:
        raise InputError(f"{name} is not on the PATH. To use it, run: {AGENTS[name]}")


@dataclass(frozen=True)
class Outside:
    project: Project
    name: str  # one of AGENTS, or "command"
    program: Program
    purse: Purse
    limits: Limits
    lull: Lull = field(default_factory=Lull)

    def cautions(self, confined: bool) -> list[str]:
        """What the user must know before the first run."""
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
        if confined:
            return [spending, "Confinement covers your commands, and not the agent itself."]
        return [spending]

    async def work(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Turn:
        waits = itertools.count()
        while True:
            key = scope.key("agent")
            if (receipt := scope.account.recall(key)) is not None:
                if checkout.adopt(receipt["result"]["worktree"]):
                    return Turn(**receipt["result"]["work"])
                continue
            ending = await self._turn(scope, key, checkout, assignment)
            if isinstance(ending, Turn):
                return ending
            await checkout.close()
            if ending is not None:
                await self._wait_out(scope.account.ledger, ending, next(waits) < _MOST_WAITS)

    async def _turn(
        self, scope: Scope, key: str, checkout: Checkout, assignment: Assignment
    ) -> Turn | Lockout | None:
        """None if its share of the dollars ran out before it had changed anything."""
        before, desk = await checkout.dirt(), Desk(checkout, await checkout.used())
        worktree, targets = await checkout.open(), checkout.shell.links.values()
        stamps = await asyncio.to_thread(links.stamps, targets)
        order = instructions.order(self.project, self.program, desk, assignment)
        async with self.lull.working(), self.purse.share(scope) as hold:
            ran = await self._run(replace(order, usd=hold.reserved.usd), hold)
            linked = await asyncio.to_thread(links.first_changed, targets, stamps)
            now, is_idle = datetime.now(UTC), False
            # Only if it matters: until there is a receipt, a kill loses what was paid for.
            if ran.report.out_of_share or lockout.of(ran, order.prompt, idle=True, now=now):
                is_litter = self.project.rules.is_litter
                is_idle = not await worktree.changes(checkout.head, before, is_litter)
            if not linked and (locked_out := lockout.of(ran, order.prompt, is_idle, now)):
                hold.release(self.purse.charge_for_lockout(ran.report, hold.reserved))
                return locked_out
            usage = self.purse.charge(ran.report, hold.reserved)
            self.purse.learn(scope.account, usage)
            is_short = ran.report.out_of_share and hold.reserved.usd and usage.known_usd
            if is_short and is_idle and not linked:
                hold.release(usage)
                return None
            remark, is_void = self._remark(ran, linked), bool(linked or ran.outcome.exceeded)
            turn = Turn(before, remark, False, is_void, linked, self.program.account(ran))
            request = {"model": self.name, "prompt": order.prompt}
            result = {"text": ran.said, "worktree": worktree.name, "work": asdict(turn)}
            hold.settle(key, self.name, request, result, usage)
            return turn

    async def _run(self, order: Order, hold: Hold) -> Ran:
        try:
            start = await self.program.start(order)
        except BaseException:
            hold.release()
            raise
        shell, root = order.desk.checkout.shell, order.desk.root
        env = {**shell.environment(root), **start.env}
        env["BRANCHWISE_PROMPT_FILE"] = str(order.prompt_file)
        env.pop("BRANCHWISE_HOLDOUT", None)
        argv = ["/usr/bin/env", *start.argv]  # so that a program that cannot start has a status
        async with self.program.busy():
            command = Command(argv, env, str(start.folder), limits=self.limits, grace=2)
            outcome = await pool.run(command)
        keys = [env.get(name, "") for name in ("OPENAI_API_KEY", *shell.keys)]
        return await asyncio.to_thread(self._read, outcome, root, keys)

    def _read(self, outcome: Outcome, root: Path, keys: list[str]) -> Ran:
        events = events_in(outcome.stdout) if self.program.reports else []
        report = self.program.read(events)
        words, failure = (as_kept(text, root, keys) for text in (report.words, report.failure))
        prose = outcome.stderr.decode(errors="replace") if events else outcome.output
        report = replace(report, words=words, failure=failure)
        return Ran(outcome, report, self.program.reports, bool(events), as_kept(prose, root, keys))

    def _remark(self, ran: Ran, linked: str) -> str:
        if linked:
            return f"The agent changed {linked}, which is linked and protected."
        if ran.outcome.exceeded:
            return f"The agent {pool.ending(ran.outcome, self.limits)}."
        return f"Its last words:\n{ran.said.strip()[-500:]}" if ran.said.strip() else ""

    async def _wait_out(self, ledger: Ledger, locked_out: Lockout, is_believed: bool) -> None:
        wait, title = locked_out.wait, self.program.title
        has_time = wait is not None and wait < ledger.seconds_left() < math.inf
        if wait is None or not (has_time and is_believed):
            # Ending the run would kill the other workers' agents, and charge each its whole share.
            async with self.lull.hushed(ledger):
                fix = "Its quota did not come back. Resume later." if has_time else locked_out.fix
                raise self.lull.outage(
                    f"{title} cannot work: {locked_out.cause.rstrip('.')}. {fix}"
                )
        log.warning("%s is over its quota. Waiting %.0f s for the reset.", title, wait)
        await asyncio.sleep(wait + min(60, 1 + wait / 20))
