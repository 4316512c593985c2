"""Run commands on the files of one commit, in a git worktree that is held only while it is needed.

A step that is replayed from receipts only moves `head`, and so costs no checkout and no setup.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple, Protocol, TypeVar

from branchwise.engine.errors import Outage
from branchwise.env import products, sharing, toolchains
from branchwise.env.confinement import Confinement
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.env.setup_cache import SetupCache
from branchwise.env.shared_files import SharedFiles
from branchwise.env.shell import MAX_OUTPUT, Shell, cleaned
from branchwise.process import pool
from branchwise.process.command import Command, Limits, Outcome
from branchwise.repo import new_tests
from branchwise.repo.disk import make_folder, remove
from branchwise.repo.git.worktree import DirtyFiles, Worktree
from branchwise.repo.git.worktrees import Worktrees

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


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


class WorkspaceTask(Protocol[T_co]):
    """Work on a workspace, such as one run of the check. It is picklable, and so is its result."""

    async def __call__(self, workspace: "Workspace", /) -> T_co: ...

    def failed(self, cause: str, /) -> T_co:
        """Return the result to record if the task keeps killing the workers that run it."""


class WorkspaceHost(Protocol):
    """What a workspace needs of the `Environment` that opened it."""

    worktrees: Worktrees
    shell: Shell
    shared: dict[Path, SharedFiles]
    setup_cache: SetupCache | None
    is_local: bool

    def open(self, commit: str, *, fresh: bool = False) -> "Workspace": ...

    async def run(self, task: "WorkspaceTask[T]", workspace: "Workspace") -> T: ...

    async def imported(self, commit: str) -> str: ...

    async def on_commit(self, workspace: "Workspace", commit: str, message: str) -> None: ...

    def on_close(self, workspace: "Workspace", keeps_build: bool) -> None: ...

    async def confinement(self) -> Confinement: ...


class Workspace:
    """The files of the commit `head`, with the project's shared files and setup."""

    def __init__(self, environment: WorkspaceHost, head: str, fresh: bool = False) -> None:
        self.environment, self.head, self.fresh = environment, head, fresh
        self.shell, self.repository = environment.shell, environment.worktrees.repository
        self.permissions = self.shell.permissions if self.shell.confine else UNRESTRICTED
        self.worktree: Worktree | None = None
        self.opening = token_hex(8)  # changes whenever it loses its files
        self._committed = head  # the commit that its worktree is at, which `head` then follows
        # After `release`, its worktree serves another commit, which keeps a build incremental.
        self.is_reusable = "build" in self.shell.commands
        self.secrets: set[str] = set()  # of an agent's login, which no change may hold
        self._failure: ExecResult | None = None  # of its setup
        self._built: str | None = None  # the commit that its worktree was last built at
        self._updated_to = self.shell.base  # the commit whose dependencies and products it has
        self._pristine, self._is_borrowed = True, False

    async def exec(
        self,
        line: str,
        *,
        permissions: Permissions | None = None,
        timeout: float | None = None,
        variables: Mapping[str, str] | None = None,
        hidden: Sequence[str] = (),
    ) -> ExecResult:
        """Run a shell command line. A failure or a timeout is a result, and no exception.

        `permissions` and `timeout` default to the project's. `hidden` paths are absent meanwhile.
        """
        shell, root, worktree = self.shell, await self.root(), await self.open()
        if not (root / shell.folder).is_dir():
            return ExecResult(Outcome(1), f"could not start: the folder {shell.folder} is gone", "")
        limits = Limits(timeout or shell.timeout, MAX_OUTPUT)
        command = Command(["/bin/sh", "-c", line], variables or {}, limits=limits, grace=1)
        async with shell.watched.watching(is_build=line == shell.commands.get("build")):
            with worktree.without(hidden):
                command = await self.prepared(command, permissions, hidden)
                outcome = await pool.run(command)
        if not outcome.ok and "No space left on device" in outcome.output[-2000:]:
            raise Outage("The disk is full, so a command failed. Free some space, then resume.")
        text = cleaned(outcome.output, await self.seen_root(), shell.secrets(), shell.code)
        return ExecResult(outcome, pool.ending(outcome), text)

    async def prepared(
        self, command: Command, permissions: Permissions | None = None, hidden: Sequence[str] = ()
    ) -> Command:
        """Make a command ready to run here, once. By default it runs in the project's folder."""
        confinement, shared = await self.environment.confinement(), await self.shared()
        command = replace(command, cwd=command.cwd or str(shared.seen_root / self.shell.folder))
        return confinement.applied(command, shared, permissions or self.permissions, hidden)

    async def variables(self) -> dict[str, str]:
        """Return the variables that a command gets here, unless it is given others."""
        confinement = await self.environment.confinement()
        return confinement.variables(await self.shared(), self.permissions)

    async def run(
        self,
        name: str,
        variables: Mapping[str, str] | None = None,
        hidden: Sequence[str] = (),
        permissions: Permissions | None = None,
    ) -> ExecResult:
        """Run one of the project's commands, and notice if it changes a protected script."""
        before = {path: await self.read(path) for path in self.shell.scripts}
        result = await self.exec(
            self.shell.commands[name], permissions=permissions, variables=variables, hidden=hidden
        )
        changed = [path for path, code in before.items() if await self.read(path) != code]
        return result._replace(name=name, tampered=next(iter(changed), ""))

    async def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file or it leads outside."""
        root = (await self.open()).path
        file = (root / path).resolve()
        return file.read_bytes() if file.is_relative_to(root) and file.is_file() else None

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
        if self.worktree is None and self.is_reusable and not self.fresh:
            self.worktree = await self.environment.worktrees.reuse(self.head)
            self._failure, self._pristine = None, False
        return self.worktree or await self._create()

    async def _create(self) -> Worktree:
        """Set up the starting commit, and only then bring in what a model wrote."""
        shell, entries = self.shell, (await self.environment.confinement()).entries
        self._pristine, self._failure = "setup" not in shell.commands, None
        start = self.head if self._pristine else shell.base
        cache = self.environment.setup_cache
        kept = [*(entry.path for entry in entries if entry.share), *(cache.paths if cache else ())]
        since = await asyncio.to_thread(sharing.last_built, entries)
        worktree = self.worktree = await self.environment.worktrees.add(start, kept, since)
        await asyncio.to_thread((await self.shared()).reset)
        if "setup" in shell.commands:
            await self._set_up_start(worktree)
        if start != self.head:
            await worktree.move(start, self.head)
        return worktree

    async def _set_up_start(self, worktree: Worktree) -> None:
        shell, environment = self.shell, self.environment

        async def run_setup() -> bool:
            permissions = UNRESTRICTED if shell.trusts_base else self._with_network()
            self._failure = _unless_ok(await self.run("setup", permissions=permissions))
            return not self._failure

        if environment.setup_cache is None:
            await run_setup()
        elif await environment.setup_cache.fill(await self.shared(), run_setup):
            await worktree.refresh(shell.base)
        if shell.trusts_base:  # It may have begun a toolchain's downloads in the user's home.
            sandbox = (await environment.confinement()).sandbox
            home = await sharing.of_home(shell, sandbox, environment.worktrees.root)
            await asyncio.to_thread((await self.shared()).reset_scratch, home)
        await self.accept_altered()

    def _with_network(self) -> Permissions:
        return replace(self.permissions, network=True)

    async def shared(self) -> SharedFiles:
        worktree, known = await self.open(), self.environment.shared
        if worktree.path not in known:
            confinement = await self.environment.confinement()
            # A folder that is not ours may be the checkout itself, so nothing is put there.
            entries = [e for e in confinement.entries if not (self._is_borrowed and e.share)]
            known[worktree.path] = SharedFiles(worktree, entries, self.shell, confinement.sandbox)
        return known[worktree.path]

    async def accept_altered(self) -> list[str]:
        """List the user's shared files of data that commands have written to or deleted here.

        Call this after the project's own commands. What is altered later is an agent's doing.
        """
        shared = await self.shared()
        shared.accepted = await self._altered()
        return shared.accepted

    async def _altered(self) -> list[str]:
        has_data = any(share.kind == "data" for share in self.shell.shares)
        return await asyncio.to_thread((await self.shared()).altered) if has_data else []

    async def set_up(self) -> ExecResult | None:
        """Open the worktree, and return the result of the setup if that failed."""
        await self.open()
        return self._failure

    async def build(self) -> ExecResult | None:
        """Build `head` unless that is done, and return the failure of any command on the way."""
        if await self.set_up() or self._built == self.head:
            return self._failure
        if not self._is_borrowed and await self._altered() != (await self.shared()).accepted:
            await self.close()  # It must be judged on the user's data, and not on an agent's.
        changed = await self.repository.paths_changed(self._updated_to, self.head)
        if failure := await self.set_up() or await self._install_dependencies(changed):
            return failure
        self._updated_to = self.head
        if "build" in self.shell.commands:
            failure = _unless_ok(await self.run("build"))
        else:
            await self._renew_products(changed)
        self._built = None if failure else self.head
        return failure

    async def _install_dependencies(self, changed: Sequence[str]) -> ExecResult | None:
        """Run the setup again, confined but with the network, if the dependencies have changed."""
        if not ("setup" in self.shell.commands and toolchains.used_by(changed)):
            return None
        self.is_reusable = False
        result = await self.run("setup", permissions=self._with_network())
        return _unless_ok(result._replace(name="setup with the changed dependencies"))

    async def _renew_products(self, changed: Sequence[str]) -> None:
        """Delete what the user built from these files, and build it again if we know how.

        A build that fails is no verdict, since the project's commands may not need its product.
        """
        if self._is_borrowed or not (outdated := products.outdated(self.shell.shares, changed)):
            return
        root, self.is_reusable = await self.root(), False
        for share in outdated:
            remove(make_folder(root, Path(share.path).parent) / Path(share.path).name)
        for line in products.build_commands(outdated, self.shell.folder):
            await self.exec(line)

    async def root(self) -> Path:
        """Return the worktree's path, for something that may leave files in it."""
        path, self._pristine = (await self.open()).path, False
        return path

    async def seen_root(self) -> Path:
        """Return the path at which commands find the worktree. It may be the user's checkout."""
        return (await self.shared()).seen_root

    async def dirty_files(self) -> DirtyFiles:
        worktree = await self.open()
        return {} if self._pristine else await worktree.dirty_files()

    async def commit(self, tree: str, message: str, moves_head: bool = True) -> str:
        """Commit a tree of its files on top of `head`, which the caller then sets, if it wants."""
        if moves_head:
            commit = self._committed = await (await self.open()).commit(self.head, tree, message)
        else:
            commit = await self.repository.commit(tree, [self.head], message)
        await self.environment.on_commit(self, commit, message)
        return commit

    async def follow(self, commit: str) -> None:
        """Take a commit as `head`. The files are kept only if it was made of them."""
        if commit not in (self.head, self._committed):
            await self.release()
        self.head = self._committed = commit

    async def move(self, commit: str, paths: list[str]) -> None:
        """Go on from another commit, and make these paths what they are in it."""
        worktree = await self.open()
        await worktree.restore(paths, commit)
        await worktree.move(commit, commit)
        self.head = self._committed = commit

    async def borrow(self, root: Path) -> None:
        """Run commands in a folder that is already there. It is never deleted from here."""
        self.worktree = await self.environment.worktrees.at(root, self.head)
        self._is_borrowed = True
        if root not in self.environment.shared:
            await asyncio.to_thread((await self.shared()).reset_scratch)

    async def adopt(self, name: str) -> bool:
        """Take over the worktree in which an agent had finished when the run was killed."""
        if worktree := await self.environment.worktrees.left(name, self.head):
            await self.close()
            self.worktree, self._pristine = worktree, False
            await asyncio.to_thread((await self.shared()).reset_scratch)
        return worktree is not None

    async def release(self) -> None:
        """Close the workspace, and keep its build for another commit if it is reusable."""
        if self.worktree and self.is_reusable and not self._failure:
            self.environment.worktrees.warm.append(self.worktree)
            self.worktree = None
        self.environment.on_close(self, keeps_build=self.is_reusable)
        await self.close()

    async def close(self) -> None:
        """Give the worktree up. Using the workspace again starts from the files of `head` alone."""
        self.environment.on_close(self, keeps_build=False)
        worktree, self.worktree, self.opening = self.worktree, None, token_hex(8)
        self._built, self._updated_to, self._committed = None, self.shell.base, self.head
        if worktree is not None and not self._is_borrowed:
            self.environment.worktrees.spare.append(worktree)


def _unless_ok(result: ExecResult) -> ExecResult | None:
    return None if result.ok else result
