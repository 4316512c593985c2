"""Run a project's commands on this machine, confined by Linux's Landlock and seccomp."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.env import toolchains
from branchwise.env.base import Environment
from branchwise.env.sandbox.confinement import Confinement
from branchwise.env.sandbox.python import Sandbox
from branchwise.env.shell import Shell
from branchwise.process.command import Command
from branchwise.repo import git
from branchwise.repo.paths import within


class LandlockEnvironment(Environment):
    """A confined command has no network, and writes only to its workspace and a scratch home."""

    async def confine(self, command: Command, root: Path, hidden: Sequence[str]) -> Command:
        env, links = toolchains.environment(command.env), self.shell.links
        linked = (path for link in links.items() for path in _all_but(hidden, *link))
        readable = (*linked, *await toolchains.readable(env, self.shell.pythons))
        guard = Confinement(readable, (str(root),), listable=tuple(links.values()))
        return replace(command, env=env, files={}, scratch_names=["HOME"], guard=guard)


async def require(shell: Shell, is_opt_in: bool) -> None:
    """Raise `InputError` unless this machine, or a cluster's worker, can run the commands."""
    await git.require()
    for target in shell.links.values():
        if not os.path.exists(target):
            raise InputError(f"The linked path {target} does not exist. Put it there.")
    try:
        if shell.confine:
            await Sandbox().require()
    except InputError as error:
        if not is_opt_in:
            raise
        cause = str(error).partition(" --unconfined")[0]
        raise InputError(f"{cause} Leave --confine out to run without it.") from None


def _all_but(hidden: Sequence[str], link: str, target: str) -> Iterator[str]:
    """Yield the fewest paths that cover a link's target without what is hidden in it."""
    if any(within(link, path) for path in hidden):
        return
    if os.path.isdir(target) and any(within(path, link) for path in hidden):
        for name in os.listdir(target):
            yield from _all_but(hidden, f"{link}/{name}", f"{target}/{name}")
    else:
        yield target
