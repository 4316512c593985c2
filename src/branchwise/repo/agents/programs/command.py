"""The user's own agent."""

from branchwise.repo.agents.programs.base import Order, Program, Ran, Start


class OwnCommand(Program):
    title = "The agent"

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    async def start(self, order: Order) -> Start:
        return Start(["/bin/sh", "-c", self._command], order.desk.folder)

    def account(self, ran: Ran) -> str:
        """The last line that it printed."""
        return ran.prose.strip().rpartition("\n")[2]
