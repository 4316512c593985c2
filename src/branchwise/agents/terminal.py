"""Run the built-in agent's shell commands, confined unless the user has said otherwise."""

from branchwise.edits import Rejected
from branchwise.engine.errors import InputError
from branchwise.engine.text import without_escapes
from branchwise.env import excerpts
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.project import Project
from branchwise.env.sandbox.python import Sandbox
from branchwise.env.workspace import Workspace


class Terminal:
    def __init__(self, project: Project, confined: bool) -> None:
        self._project, self.confined, self.benchmark_lock = project, confined, BenchmarkLock()
        self._can_confine: bool | None = None

    async def only(self) -> list[str] | None:
        """List the user's own commands if no other can be run safely here, or else return None."""
        if self.confined and self._can_confine is None:
            try:
                await Sandbox().require()
                self._can_confine = True
            except InputError:
                self._can_confine = False
        if self.confined and not self._can_confine:
            return list(self._project.commands.values())
        return None

    async def run(self, workspace: Workspace, command: str) -> str:
        """Run a command, and describe its output and its ending for the model."""
        only = await self.only()
        if only is not None and command.strip() not in map(str.strip, only):
            raise Rejected(f"Only these commands can be run here: {', '.join(only) or 'none'}")
        if "\0" in command or len(command.encode(errors="replace")) > 100_000:
            raise Rejected("The command is too long, or is not text.")
        confined, hidden = self.confined and only is None, sorted(self._project.policy.hidden)
        async with self.benchmark_lock.working():
            result = await workspace.exec(command, confined=confined, hidden=hidden)
        text = without_escapes(result.text).rstrip()
        shown = text if result.ok else excerpts.of_output(text)
        return f"{shown}\n[It {result.ending}.]".lstrip()
