"""Run a shell command of the user's as an outside agent."""

from branchwise.agents.external.base import AgentProgram, AgentRun, Invocation, Start


class OwnCommand(AgentProgram):
    title = "The agent"

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    async def start(self, invocation: Invocation) -> Start:
        return Start(["/bin/sh", "-c", self._command], invocation.folder.cwd)

    def summary(self, ran: AgentRun) -> str:
        """Return the last line that the command printed."""
        return ran.prose.strip().rpartition("\n")[2]
