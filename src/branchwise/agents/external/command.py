"""Run a shell command of the user's as an outside agent."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from branchwise.agents.external.base import (
    AgentFolder,
    AgentProgram,
    AgentRun,
    Invocation,
    Start,
)
from branchwise.engine.text import printable
from branchwise.env.shares import outermost
from branchwise.env.shell import KEPT_OUTPUT
from branchwise.repo.disk import remove
from branchwise.repo.paths import within
from branchwise.repo.shell_words import words

_DENIAL = r"(?i:read-only file system|permission denied|operation not permitted)"
# Shells and Go put the path before the error. Other programs quote it, on either side.
_DENIED_PATH = re.compile(
    rf"(?<![\w./])((?:\.\.)?/(?:(?!: )[^'\"\u2019\n]){{1,999}})['\"\u2019]?: {_DENIAL}"
    rf"|{_DENIAL}[^'\"\n]{{0,40}}['\"]((?:\.\.)?/[^'\"\n]+)"
)


class OwnCommand(AgentProgram):
    title = "The agent"

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    @contextlib.asynccontextmanager
    async def untracked(self, folder: AgentFolder) -> AsyncIterator[tuple[str, ...]]:
        """List what the command names in the checkout, and a workspace on top of it would hide."""
        worktree, top = await folder.workspace.open(), Path(folder.workspace.shell.checkout)
        named = self._lacking(top, worktree.path) if folder.root == top else ()
        paths = [p for p in outermost([*named]) if not any(within(p, s) for s in worktree.shared)]
        try:
            yield tuple(str(top / path) for path in paths)
        finally:
            for place in (worktree.path / path for path in paths):  # what they were mounted on
                if place.parent.resolve() == place.parent:
                    remove(place)

    def _lacking(self, top: Path, root: Path) -> Iterator[str]:
        """Yield what the worktree at `root` lacks of the checkout's paths that the command names.

        For a file in an untracked folder, that is the whole folder.
        """
        for word in words(self._command):
            spelt = os.path.expandvars(os.path.expanduser(word))
            named = spelt if "/" in spelt else shutil.which(spelt) or ""
            if not (os.path.isabs(named) and os.path.exists(named)):
                continue
            for place in {Path(named).resolve(), Path(named).parent.resolve() / Path(named).name}:
                path = place.relative_to(top) if place.is_relative_to(top) else Path()
                steps = [*reversed(path.parents), path]
                yield from [str(step) for step in steps if not os.path.lexists(root / step)][:1]

    async def start(self, invocation: Invocation) -> Start:
        env = {"BASH_ENV": invocation.startup_script(os.environ.get("BASH_ENV"))}
        return Start(["/bin/sh", "-c", self._command], invocation.folder.cwd, env)

    def summary(self, ran: AgentRun) -> str:
        """Return the last line that the command printed."""
        return ran.prose.strip().rpartition("\n")[2]


def denied_write(output: str, cwd: Path) -> str:
    """Name the last path that a command says it could not write to, and the flag that allows it."""
    if not (found := _DENIED_PATH.findall(output[-KEPT_OUTPUT:])):
        return ""
    path = os.path.normpath(cwd / printable("".join(found[-1])))
    allowed = next(filter(os.path.exists, [path, *map(str, Path(path).parents)]))
    if not os.access(allowed, os.W_OK):  # The user cannot write there either.
        return ""
    flag = f"--allow-write {shlex.quote(allowed)}"
    return f"The agent was denied writing to {path}. To allow that, give {flag}"
