"""What any coding agent is given, and what it gives back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from branchwise.agents.context.files import FileContext, ShownFile, select_files
from branchwise.engine.scope import Scope
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.workspace import Workspace
from branchwise.models.prompts import Prompts
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import DirtyFiles
from branchwise.repo.policy import EditPolicy

OWN_IDEA = "Find the most promising change yourself."
COMBINE = "Combine two experiments."


def planned(ideas: Iterable[str]) -> list[str]:
    """Without those that leave it to the agent what to change."""
    return [idea for idea in ideas if idea and not idea.startswith((OWN_IDEA, COMBINE))]


@dataclass(frozen=True)
class Measured:
    """How the code that a step starts from is measured, and what that showed."""

    maximize: bool
    scores: Mapping[str, str]  # of `baseline`, `parent` and `best`, with their unit
    spread: str  # of the baseline's readings, if they vary
    scripts: Sequence[ShownFile]
    output: str
    cases: str
    values: str
    bounds: str
    profile: str


@dataclass(frozen=True)
class PromptContext:
    goal: str
    idea: str
    error: str = ""  # of the last try, when this one is to mend it
    model: str = ""  # the policy's pick, if it made one
    failure: str = ""  # how the check fails, where the work is to make it pass
    measured: Measured | None = None  # None: there is no metric
    digest: str = ""  # of the run so far
    hints: Sequence[str] = ()
    so_far: str = ""  # the diff of the tries that are to be mended

    @property
    def subject(self) -> str:
        """The words by which the files to show are chosen."""
        hottest = self.measured.profile[:1500] if self.measured else ""
        return "\n".join([self.error, self.idea, *self.hints, self.goal, self.failure, hottest])

    @property
    def wants_profile(self) -> bool:
        """Whether the agent has to find out for itself where the score comes from."""
        is_fresh = not self.error and not self.idea.startswith(COMBINE)
        return is_fresh and self.measured is not None and not self.measured.profile

    @property
    def plan(self) -> str:
        """The change that is asked for, if it is spelt out and is no repair."""
        return self.idea if planned([self.idea]) and not (self.error or self.failure) else ""


@dataclass(frozen=True)
class Turn:
    """An agent's turn is judged by what it leaves in the worktree."""

    before: DirtyFiles
    remark: str = ""  # why there may be no change
    may_retry: bool = True
    void: bool = False  # whatever it left must not be used
    linked: str = ""  # a file of the user's own that it changed, through a link
    summary: str = ""  # of its change, in its own words

    def record(self) -> dict[str, Any]:
        return {"account" if name == "summary" else name: v for name, v in vars(self).items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Turn":
        return cls(**{"summary" if name == "account" else name: v for name, v in record.items()})


class Agent(Protocol):
    @property
    def benchmark_lock(self) -> BenchmarkLock: ...

    async def work(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Turn: ...


@dataclass(frozen=True)
class Project:
    """What every prompt of a run may draw on."""

    repository: Repository
    policy: EditPolicy
    commands: dict[str, str]  # never the holdout
    prompts: Prompts

    async def view(self, commit: str, request: str, context_budget: int) -> FileContext:
        commands = list(self.commands.values())
        return await select_files(
            self.repository, self.policy, commit, request, commands, context_budget
        )

    def shared(self, goal: str, view: FileContext) -> int:
        """The characters with which every prompt about these files begins."""
        return len(self.prompts("files", goal=goal, view=view))
