"""Run an agent's program once, with the rights that suit it, and read what it printed."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.agents.base import Turn
from branchwise.agents.external.base import (
    AgentProgram,
    AgentRun,
    Invocation,
    Report,
    Start,
    events_in,
)
from branchwise.agents.external.command import OwnCommand
from branchwise.agents.external.logins import private_copy
from branchwise.agents.external.logins.base import FOLDER, Login
from branchwise.agents.external.session import Session
from branchwise.engine.errors import Outage
from branchwise.env import proxied
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.env.proxied import Refusals
from branchwise.env.proxy import Upstreams
from branchwise.env.shell import as_kept
from branchwise.env.workspace import Workspace
from branchwise.process.command import Command, Limits, Outcome
from branchwise.repo.git.worktree import DirtyFiles

_HOLDOUT = "BRANCHWISE_HOLDOUT"


@dataclass(frozen=True)
class Rights:
    """What a program runs with, beyond what its workspace gives any command."""

    permissions: Permissions
    variables: Mapping[str, str]
    keys: Sequence[str]  # the variables that its shell must not get
    upstreams: Upstreams | None = None
    absent: Sequence[str] = ()  # variables that it must not have
    secrets: Collection[str] = ()
    folder: Path | None = None  # of its private copy of its settings


@dataclass(frozen=True)
class Launch:
    """One run of a program, which is ready to start. Until it does, nothing is spent."""

    program: AgentProgram
    invocation: Invocation
    rights: Rights
    start: Start
    hidden: Sequence[str]  # paths that are absent while it runs

    @classmethod
    async def prepare(
        cls,
        program: AgentProgram,
        invocation: Invocation,
        hidden: Sequence[str],
        stack: contextlib.AsyncExitStack,
    ) -> "Launch":
        """Set a run up. `stack` takes the agent's login and other files away again."""
        shell = invocation.folder.workspace.shell
        if shell.confine and not isinstance(program, OwnCommand):
            rights = await _with_own_login(program, invocation, stack)
        else:
            keys = {name: os.environ[name] for name in shell.keys if name in os.environ}
            keys |= shell.permissions.given_variables()
            rights = Rights(await _as_user(program, invocation, stack), keys, shell.keys)
        invocation = replace(invocation, keys=rights.keys)
        return cls(program, invocation, rights, await program.start(invocation), hidden)

    async def run(self, limits: Limits, tell: Callable[[Report], None]) -> AgentRun:
        """Run the program, and `tell` what it spends."""
        workspace, rights, hidden = self._workspace, self.rights, self.hidden
        worktree = await workspace.open()
        command = Command(
            await self._argv(), self._variables(), str(self.start.folder), limits=limits, grace=2
        )
        if self.invocation.calls:
            self._stop_file.unlink(missing_ok=True)
            command = replace(command, stop_file=str(self._stop_file))
        session = Session(self.program, worktree.beside / "events.jsonl", rights.folder)
        watched: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if self.program.reports:
            command, watched = replace(command, copy_to=str(session.output)), session.watched(tell)
        async with self.program.busy():
            with worktree.without(hidden), watched:
                ending = await proxied.run(
                    workspace, command, rights.permissions, hidden, rights.upstreams
                )
        workspace.secrets.update(rights.secrets)
        return await asyncio.to_thread(self._read, session, *ending)

    def stop(self) -> None:
        """End a run that measures its changes, as if it had timed out."""
        try:
            self._stop_file.touch()
        except OSError as error:
            raise Outage(f"Cannot write {self._stop_file}: {error.strerror}.") from None

    async def turn_so_far(self, before: DirtyFiles, summary: str) -> Turn:
        """Describe the running program's change, and keep its login and mount points out of it."""
        workspace = self._workspace
        workspace.secrets.update(self.rights.secrets)
        worktree, top = await workspace.open(), workspace.shell.checkout
        mounted = [os.path.relpath(path, top) for path in self.rights.permissions.untracked]
        before = before | {path: worktree.stamp(path) for path in mounted}
        return Turn(before, summary=self._masked(summary).strip())

    @property
    def _workspace(self) -> Workspace:
        return self.invocation.folder.workspace

    @property
    def _stop_file(self) -> Path:
        return self.invocation.folder.exchange.with_name("stop")  # out of the program's reach

    def _variables(self) -> dict[str, str]:
        env = {**self.rights.variables, **self.start.env, _HOLDOUT: ""}  # for the sandbox's process
        env["BRANCHWISE_PROMPT_FILE"] = str(self.invocation.prompt_file)
        env["BRANCHWISE_REPRO_FILE"] = str(self.invocation.repro_file)
        return env

    async def _argv(self) -> list[str]:
        """Start the program through `env`, so that it has a status even if it cannot start.

        Only there does the PATH get our folder, which the sandbox's own process must not search.
        """
        workspace, rights = self._workspace, self.rights
        confinement = await workspace.environment.confinement()
        usual = confinement.variables(await workspace.shared(), rights.permissions)
        path = os.pathsep.join([str(self.invocation.programs), (usual | self._variables())["PATH"]])
        unset = [part for name in (_HOLDOUT, *rights.absent) for part in ("-u", name)]
        return ["/usr/bin/env", *unset, f"PATH={path}", *self.start.argv]

    def _masked(self, text: str) -> str:
        env, names = self._variables(), ("OPENAI_API_KEY", *self._workspace.shell.keys)
        secrets = [*(env.get(name, "") for name in names), *self.rights.secrets]
        return as_kept(text, self.invocation.folder.root, secrets)

    def _read(self, session: Session, outcome: Outcome, refusals: Refusals) -> AgentRun:
        program = self.program
        events = events_in(outcome.stdout) if program.reports else []
        # A program that exits without one event cannot be followed, so nothing bounds its cost.
        is_killed = outcome.exceeded or outcome.code < 0
        report = session.report(events) if events or is_killed else Report()
        prose = outcome.stderr_text if events else outcome.output
        words, failure, prose = map(self._masked, (report.words, report.failure, prose))
        report = replace(report, words=words, failure=failure)
        return AgentRun(outcome, report, program.reports, bool(events), prose, refusals)


async def _as_user(
    program: AgentProgram, invocation: Invocation, stack: contextlib.AsyncExitStack
) -> Permissions:
    """Give the user's own command all their rights but that of writing, unless none is confined."""
    shell = invocation.folder.workspace.shell
    if not (shell.confine and isinstance(program, OwnCommand)):
        return UNRESTRICTED
    untracked = await stack.enter_async_context(program.untracked(invocation.folder))
    own = Permissions(network=True, read=("/",), as_user=True, untracked=untracked)
    return shell.permissions | own


async def _with_own_login(
    program: AgentProgram, invocation: Invocation, stack: contextlib.AsyncExitStack
) -> Rights:
    workspace = invocation.folder.workspace
    allowed, shared = workspace.shell.permissions, await workspace.shared()
    login = Login(shared.seen_home, allowed.given_variables())
    await program.log_in(login)
    upstreams = None if allowed.network else Upstreams(login.user)
    if allowed.network:
        login.take_settings(proxied.VARIABLES)
        login.take_keys(*(name for name in proxied.VARIABLES if name not in login.variables))
    await stack.enter_async_context(private_copy.installed(login, shared.home))
    own = Permissions(read=tuple(login.readable), hosts=tuple(dict.fromkeys(login.hosts)))
    # Without the proxy's variables, the agent's commands run as the check does.
    keys = [*login.keys, *(() if allowed.network else proxied.VARIABLES)]
    folder = shared.home / FOLDER
    return Rights(
        allowed | own, login.variables, keys, upstreams, login.absent, login.secrets, folder
    )
