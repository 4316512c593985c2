"""Run the built-in agent's shell commands, confined unless the user has said otherwise."""

import asyncio
import os
import shlex
from typing import Any

from branchwise.edits import Rejected
from branchwise.engine import excerpts
from branchwise.engine.text import without_escapes
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace

MAX_OUTPUT = 5000  # characters
SUCCEEDED = "[It exited with status 0.]"
_BASH = "/bin/bash"  # models write for it, whatever the tool is called


class Terminal:
    def __init__(self, project: Project, confined: bool) -> None:
        self._project, self.confined, self.benchmark_lock = project, confined, BenchmarkLock()

    @property
    def only(self) -> list[str] | None:
        """The user's own commands, if no other can be run safely here. Otherwise None."""
        is_unsafe = self.confined and self._project.shell.sandbox == "none"
        return list(self._project.commands.values()) if is_unsafe else None

    @property
    def limits(self) -> str:
        """What a model should know of the sandbox, in sentences that follow the tool's own."""
        shell = self._project.shell
        network = "" if shell.permissions.network else " There is no network but loopback."
        git = "No git." if shell.committed_secrets else "git log, diff and blame work."
        # In the other sandboxes, $TMPDIR lasts for one command. $HOME is the workspace's own.
        scratch = "$TMPDIR" if shell.sandbox == "bubblewrap" else "$HOME"
        return f"{network} {git} Scratch files go in {scratch}." if self.confined else ""

    def arguments(self, command: str) -> dict[str, Any]:
        """Return the arguments of `run_command` for a model's command, or refuse that."""
        if (only := self.only) is not None and command.strip() not in map(str.strip, only):
            raise Rejected(f"Only these commands can be run here: {', '.join(only) or 'none'}")
        if "\0" in command or len(shlex.quote(command).encode(errors="replace")) > 100_000:
            raise Rejected("The command is too long, or is not text.")
        hidden = sorted(self._project.policy.hidden)
        return {"command": command, "is_models_own": only is None, "hidden": hidden}


async def run_command(
    workspace: Workspace, command: str, is_models_own: bool, hidden: list[str], limit: int
) -> str:
    """Run a command, and give its ending and its output, or an excerpt if that is too long."""
    if is_models_own and os.path.exists(_BASH):
        command = shlex.join(["exec", _BASH, "-c", command])
    result = await workspace.exec(command, permissions=workspace.shell.permissions, hidden=hidden)
    text = without_escapes(result.text).rstrip("\n")
    if len(text) > limit:
        text = await asyncio.to_thread(excerpts.with_errors, text, min(limit, MAX_OUTPUT))
    return "\n".join(filter(None, [text, f"[It {result.ending}.]"]))
