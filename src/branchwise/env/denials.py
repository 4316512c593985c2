"""Find out what a command was denied, by running it on the starting code with more permissions."""

import logging
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Generic, TypeVar

from branchwise.engine.halving import fewest
from branchwise.engine.text import some
from branchwise.env.base import Environment
from branchwise.env.permissions import Permissions
from branchwise.env.sandbox.base import Access, is_under
from branchwise.env.shell import Shell
from branchwise.env.workspace import Workspace, WorkspaceTask
from branchwise.repo import git

T = TypeVar("T")
# Runs the command with these permissions. It returns None if that works, and otherwise the output.
Trial = Callable[[Permissions], Awaitable[str | None]]

log = logging.getLogger("branchwise")
_PATH = re.compile(r"""(?<=['"])~?/[^'"\n]+(?=['"])|(?<![\w.:/])~?/[^\s'"`:;,<>|&()\[\]{}]+""")
_UNQUOTED_PATH = re.compile(r"(?<![\w.:/])/[^:\n]+(?=: )")  # as a shell reports one with spaces
_SCRATCH_HOME = re.compile(r"/[^'\"\n]*?/bw-[\w-]+\.d/home\b")
_MAX_ROUNDS, _MAX_PATHS, _MAX_SECONDS = 3, 20, 180
_LIMITS = "no network, none of your credentials, and no files but the project's and its toolchains'"
# Starting code that a model wrote is never tried with more rights than the user has given.
FOR_UNTRUSTED = f"It has {_LIMITS}. Give the --allow-… and --env flags that the earlier run had."
_WAY_OUT = "--unconfined runs the model's code with your own rights."


@dataclass(frozen=True)
class Permitted(Generic[T]):
    """A task whose commands have other permissions than the project's."""

    task: WorkspaceTask[T]
    permissions: Permissions

    async def __call__(self, workspace: Workspace) -> T:
        workspace.permissions, workspace.is_reusable = self.permissions, False
        return await self.task(workspace)

    def failed(self, cause: str) -> T:
        return self.task.failed(cause)


async def on_start(environment: Environment, task: WorkspaceTask[T], permissions: Permissions) -> T:
    """Carry out a task on the starting code, in a fresh workspace, with these permissions."""
    return await environment.run_fresh(Permitted(task, permissions), environment.shell.base)


async def explained(shell: Shell, output: str, trial: Trial) -> str:
    """Say what a command that works unconfined is denied, and which flags allow that.

    All that its `output` suggests is granted at once, and then taken away as far as it still works.
    """
    log.info("It works only unconfined. Finding out what it is denied.")
    deadline = time.monotonic() + _MAX_SECONDS

    async def outcome(grants: Sequence[Permissions]) -> str | None:
        return await trial(reduce(or_, grants, shell.permissions))

    async def works(grants: Sequence[Permissions]) -> bool:
        return time.monotonic() < deadline and await outcome(grants) is None

    grants: list[Permissions] = []
    for _ in range(_MAX_ROUNDS):  # One denial may hide the next.
        if not (new := [each for each in _suspects(shell, output) if each not in grants]):
            break
        if (failure := await outcome(grants := [*grants, *new])) is None:
            return _advice(reduce(or_, await fewest([], grants, works)))
        output = failure
    if await works([*grants, Permissions(read=("/",))]):
        return (
            f"It reads a file outside the project. Allow that with --allow-read PATH.\n{_WAY_OUT}"
        )
    return (
        f"A confined command has {_LIMITS}. --allow-network, --allow-read PATH, --allow-write PATH"
        f" and --env NAME each lift one limit, but none that was tried helped. {_WAY_OUT}"
    )


def _suspects(shell: Shell, output: str) -> Iterator[Permissions]:
    """Yield each single permission that the command might lack, the milder ones first."""
    variables, allowed = git.environment(), shell.permissions
    passed = {*allowed.ordinary(variables), *allowed.given_variables()} - {*shell.keys}
    # A command that is given a variable may go on to read the file that it names.
    text = "\n".join([output, *shell.commands.values()])
    named = [value for name, value in variables.items() if name in text]
    paths = list(dict.fromkeys(_paths_in("\n".join([text, *named]), shell)))[:_MAX_PATHS]
    yield from (Permissions(read=(path,)) for path in paths if os.path.exists(path))
    yield from (Permissions(variables=(name,)) for name in sorted(variables.keys() - passed))
    yield Permissions(network=True)
    for path in paths:
        place = path if os.path.isdir(path) else os.path.dirname(path)
        if os.path.isdir(place) and not is_under(shell.checkout, place):
            yield Permissions(write=(place,))


def _paths_in(text: str, shell: Shell) -> Iterator[str]:
    text = _SCRATCH_HOME.sub("~", text).replace("$HOME", "~")
    for match in [*_UNQUOTED_PATH.findall(text), *_PATH.findall(text)]:
        path = os.path.normpath(os.path.expanduser(match.rstrip(".")))
        while "\0" not in path and not os.path.exists(os.path.dirname(path)):
            path = os.path.dirname(path)
        is_own = is_under(path, shell.checkout) or is_under(str(Path.home()), path)
        is_system = Access().allows_reading(path) or re.match("/(dev/(null|std)|proc|sys)", path)
        if not (is_own or is_system or "\0" in path):
            yield path


def _advice(needed: Permissions) -> str:
    denied = ["the network"] if needed.network else []
    denied += [f"reading {path}" for path in needed.read]
    denied += [f"writing to {path}" for path in needed.write]
    denied += [f"the variable {name}" for name in needed.variables]
    return f"The sandbox denies it {some(denied)}. It works with: {' '.join(needed.flags())}"
