"""Where the built-in agent's commands run."""

from pathlib import Path

from branchwise.agents.base import Project
from branchwise.agents.workbench import out_of_sight
from branchwise.edits import Rejected
from branchwise.engine.errors import InputError
from branchwise.engine.text import without_escapes
from branchwise.env import excerpts
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.sandbox.python import Sandbox
from branchwise.env.shell import Shell


class Terminal:
    def __init__(self, project: Project, confined: bool) -> None:
        self._project, self.confined, self.benchmark_lock = project, confined, BenchmarkLock()
        self._can_confine: bool | None = None

    async def only(self) -> list[str] | None:
        """The user's own commands, if no other can be run safely here."""
        if self.confined and self._can_confine is None:
            try:
                await Sandbox().require()
                self._can_confine = True
            except InputError:
                self._can_confine = False
        if self.confined and not self._can_confine:
            return list(self._project.commands.values())
        return None

    async def run(self, shell: Shell, root: Path, command: str) -> str:
        only, hidden = await self.only(), self._project.policy.hidden
        if only is not None and command.strip() not in map(str.strip, only):
            raise Rejected(f"Only these commands can be run here: {', '.join(only) or 'none'}")
        if "\0" in command or len(command.encode(errors="replace")) > 100_000:
            raise Rejected("The command is too long, or is no text.")
        if not (root / shell.folder).is_dir():
            raise Rejected(f"The folder {shell.folder}, where commands run, is gone.")
        async with self.benchmark_lock.working():
            with out_of_sight(root, hidden):
                ran = await shell.execute(command, root, self.confined and only is None, hidden)
        text = without_escapes(ran.text).rstrip()
        return (
            f"{text if ran.outcome.ok else excerpts.of_output(text)}\n[It {ran.ending}.]".lstrip()
        )
