"""What any coding agent is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from branchwise.engine.scope import Scope
from branchwise.engine.text import one_line
from branchwise.models.prompts import Prompts
from branchwise.repo import file_selection
from branchwise.repo.agents.lull import Lull
from branchwise.repo.checkout import Checkout
from branchwise.repo.file_selection import View
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Dirt
from branchwise.repo.protection import Rules

OWN_IDEA = "Find the most promising change yourself."


@dataclass(frozen=True)
class Assignment:
    goal: str
    idea: str
    error: str = ""  # of the last try, when this one is to mend it
    model: str = ""  # the policy's pick, if it made one
    maximize: bool | None = None  # None: there is no metric
    scores: Mapping[str, str] = field(default_factory=dict)  # of `baseline`, `parent` and `best`
    failure: str = ""  # how the check fails, where the work is to make it pass

    @property
    def subject(self) -> str:
        """The words by which the files to show are chosen."""
        return f"{self.error}\n{self.idea}\n{self.goal}\n{self.failure}"

    def message(self, account: str) -> str:
        """For the commit. `account` is what the agent says that it changed."""
        text = (account or self.goal) if self.failure else self.idea
        subject = "Mend the experiment" if self.error else one_line(text, 72)
        return f"{subject}\n\n{text}\n"


@dataclass(frozen=True)
class Turn:
    """An agent's turn is judged by what it leaves in the worktree."""

    before: Dirt
    remark: str = ""  # why there may be no change
    may_retry: bool = True
    void: bool = False  # whatever it left must not be used
    linked: str = ""  # a file of the user's own that it changed, through a link
    account: str = ""  # of its change, in its own words


class Agent(Protocol):
    @property
    def lull(self) -> Lull: ...

    async def work(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Turn: ...


@dataclass(frozen=True)
class Project:
    """What every prompt of a run may draw on."""

    repository: Repository
    rules: Rules
    commands: dict[str, str]  # never the holdout
    prompts: Prompts

    async def view(self, commit: str, request: str, room: int) -> View:
        commands = list(self.commands.values())
        return await file_selection.view(
            self.repository, self.rules, commit, request, commands, room
        )

    def shared(self, goal: str, view: View) -> int:
        """The characters with which every prompt about these files begins."""
        return len(self.prompts("files", goal=goal, view=view))
