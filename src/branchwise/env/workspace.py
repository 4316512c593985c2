"""Run commands on the files of one commit, in a git worktree that exists only while it is needed.

A step that is replayed from receipts only moves `head`, and so costs no checkout and no setup.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from branchwise.engine.errors import Outage
from branchwise.env.links import Shared
from branchwise.env.shell import MAX_OUTPUT, NESTED, Shell, cleaned
from branchwise.process import pool
from branchwise.process.command import Command, Limits, Outcome
from branchwise.repo import new_tests
from branchwise.repo.git.worktrees import DirtyFiles, Worktree, Worktrees


class ExecResult(NamedTuple):
    outcome: Outcome
    ending: str  # words that follow the command's name, such as "exited with status 1"
    text: str  # all that it printed, with secrets masked
    name: str = ""  # which of the project's commands it was
    tampered: str = ""  # a protected script that was changed while it ran

    @property
    def ok(self) -> bool:
        return self.outcome.ok and not self.tampered

    @property
    def summary(self) -> str:
        """A sentence on how the command ended."""
        if self.tampered:
            return f"{self.tampered} is protected, and was changed while the {self.name} ran."
        return f"The {self.name.replace('-', ' ')} {self.ending}."


class WorkspaceHost(Protocol):
    """What a workspace needs of the `Environment` that opened it."""

    worktrees: Worktrees
    shell: Shell

    def open(self, commit: str, *, fresh: bool = False) -> "Workspace": ...

    async def confine(self, command: Command, root: Path, hidden: Sequence[str]) -> Command: ...


class Workspace:
    """The files of the commit `head`, with the project's links and setup."""

    def __init__(self, environment: WorkspaceHost, head: str, fresh: bool = False) -> None:
        self.environment, self.head, self.fresh = environment, head, fresh
        self.shell, self.repository = environment.shell, environment.worktrees.repository
        self.worktree: Worktree | None = None
        # After `release`, its worktree serves another commit, which keeps a build incremental.
        self.is_reusable = "build" in self.shell.commands
        self._failure: ExecResult | None = None  # of its setup
        self._built: str | None = None  # the commit that its worktree was last built at
        self._pristine, self._is_borrowed = True, False

    @classmethod
    def at(cls, environment: WorkspaceHost, root: Path) -> "Workspace":
        """Run commands in a folder that is already there. It is never deleted from here."""
        workspace = cls(environment, environment.shell.base)
        workspace.worktree = Worktree(environment.worktrees, root.name, root)
        workspace._is_borrowed = True
        return workspace

    async def exec(
        self,
        line: str,
        *,
        confined: bool | None = None,
        timeout: float | None = None,
        variables: Mapping[str, str] | None = None,
        hidden: Sequence[str] = (),
    ) -> ExecResult:
        """Run a shell command line. A failure or a timeout is a result, and no exception.

        `confined` and `timeout` default to the project's. The `hidden` paths are absent meanwhile.
        """
        shell, root, worktree = self.shell, await self.root(), await self.open()
        if not (root / shell.folder).is_dir():
            return ExecResult(Outcome(1), f"could not start: the folder {shell.folder} is gone", "")
        env, limits = shell.environment(root), Limits(timeout or shell.timeout, MAX_OUTPUT)
        secrets = [env.pop(key) for key in shell.keys if key in env]
        command = Command(
            ["/bin/sh", "-c", line], env | {NESTED: "1"}, str(root / shell.folder),
            limits=limits, grace=1,
        )  # fmt: skip
        watched = shell.shared
        if shell.confine if confined is None else confined:
            command = await self.environment.confine(command, root, hidden)
            watched = Shared()  # It cannot write there.
        async with watched.watching(is_build=line == shell.commands.get("build")):
            with worktree.without(hidden):
                outcome = await pool.run(replace(command, env={**command.env, **(variables or {})}))
        if not outcome.ok and "No space left on device" in outcome.output[-2000:]:
            raise Outage("The disk is full, so a command failed. Free some space, then resume.")
        text = cleaned(outcome.output, root, secrets, shell.code)
        return ExecResult(outcome, pool.ending(outcome, limits), text)

    async def run(
        self, name: str, variables: Mapping[str, str] | None = None, hidden: Sequence[str] = ()
    ) -> ExecResult:
        """Run one of the project's commands, and notice if it changes a protected script."""
        before = {path: await self.read(path) for path in self.shell.scripts}
        result = await self.exec(
            self.shell.commands[name], confined=self.shell.confine and name != "setup",
            variables=variables, hidden=hidden,
        )  # fmt: skip
        changed = [path for path, code in before.items() if await self.read(path) != code]
        return result._replace(name=name, tampered=next(iter(changed), ""))

    async def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        file = (await self.open()).path / path
        return file.read_bytes() if file.is_file() else None

    async def write(self, path: str, content: bytes) -> None:
        """Write a file, unless a command has put a link in its way."""
        file = await self.root() / path
        try:
            if file.resolve() == file:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None

    async def new_files(self) -> new_tests.NewFiles:
        """Find the tests that `head` has and the starting commit lacks."""
        shell = self.shell
        found = await new_tests.find(
            self.repository, shell.base, self.head, shell.folder, shell.needed
        )
        return found if shell.runs_pytest else found._replace(collectable=[])

    async def open(self) -> Worktree:
        """Return the worktree, which is made and set up on first use."""
        if self.worktree is None and not self.fresh:
            self.worktree = await self.environment.worktrees.reuse(self.head)
            self._failure, self._pristine = None, False
        return self.worktree or await self._create()

    async def _create(self) -> Worktree:
        """Link and set up the starting commit, and only then bring in what a model wrote."""
        shell = self.shell
        self._pristine = not shell.links and "setup" not in shell.commands
        start = self.head if self._pristine else shell.base
        worktree = self.worktree = await self.environment.worktrees.add(start)
        for path, target in shell.links.items():
            if not os.path.lexists(link := worktree.path / path):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
        self._failure = await self._failure_of("setup")
        if start != self.head:
            await worktree.move(start, self.head)
        return worktree

    async def set_up(self) -> ExecResult | None:
        """Open the worktree, and return the result of the setup if that failed."""
        await self.open()
        return self._failure

    async def build(self) -> ExecResult | None:
        """Build `head` unless that is done, and return the setup's or the build's failure."""
        if await self.set_up() or self._built == self.head:
            return self._failure
        failure = await self._failure_of("build")
        self._built = None if failure else self.head
        return failure

    async def _failure_of(self, name: str) -> ExecResult | None:
        result = await self.run(name) if name in self.shell.commands else None
        return result if result and not result.ok else None

    async def root(self) -> Path:
        """Return the worktree's path, for something that may leave files in it."""
        path, self._pristine = (await self.open()).path, False
        return path

    async def dirty_files(self) -> DirtyFiles:
        worktree = await self.open()
        return {} if self._pristine else await worktree.dirty_files()

    def adopt(self, name: str) -> bool:
        """Take over the worktree in which an agent had finished when the run was killed."""
        self.worktree, self._pristine = self.environment.worktrees.left(name), False
        return self.worktree is not None

    async def release(self) -> None:
        """Close the workspace, and keep its worktree for another commit if it is reusable."""
        if self.worktree and self.is_reusable and not self._failure:
            self.environment.worktrees.warm.append(self.worktree)
            self.worktree = None
        await self.close()

    async def close(self) -> None:
        """Delete the worktree. Using the workspace again makes a new one."""
        worktree, self.worktree, self._built = self.worktree, None, None
        if worktree is not None and not self._is_borrowed:
            await self.environment.worktrees.discard(worktree)
