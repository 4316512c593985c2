"""What any coding agent is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from branchwise.engine.scope import Scope
from branchwise.models.prompts import Prompts
from branchwise.repo import file_selection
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
    maximize: bool = True
    scores: Mapping[str, str] = field(default_factory=dict)  # of `baseline`, `parent` and `best`

    @property
    def subject(self) -> str:
        """The words by which the files to show are chosen."""
        return f"{self.error}\n{self.idea}\n{self.goal}"


@dataclass(frozen=True)
class Turn:
    """An agent's turn is judged by what it leaves in the worktree."""

    before: Dirt
    remark: str = ""  # why there may be no change
    may_retry: bool = True
    void: bool = False  # whatever it left must not be used
    linked: str = ""  # a file of the user's own that it changed, through a link


class Agent(Protocol):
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
