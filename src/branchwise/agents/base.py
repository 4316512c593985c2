"""Define `Agent`, which edits a workspace, and the `PromptContext` that it is given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from branchwise.agents.context.files import FileContext, ShownFile, select_files
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.scope import Scope
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.repo.git.worktree import DirtyFiles
from branchwise.repo.policy import EditPolicy

OWN_IDEA = "Find the most promising change yourself."
COMBINE = "Combine two experiments."
_STORED_KEYS = {"summary": "account", "is_unusable": "void"}  # of the fields of a `Turn`


def planned(ideas: Iterable[str]) -> list[str]:
    """Drop the ideas that leave it to the agent what to change."""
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
class SideTask:
    """Work that makes no candidate, such as a review. It yields files, and a command to run."""

    purpose: str  # the word under which its calls are recorded
    template: str  # that says what to do. It reads `variables` as `task`.
    variables: Mapping[str, Any]
    request: str  # asks for the command, in words that begin a sentence
    subject: str = ""  # words by which files are chosen
    folder: str = ""  # the only one that may be written to, from the top, with a final slash
    max_replies: int = 12


class Feedback(NamedTuple):
    """What an agent is told of an experiment."""

    text: str
    should_stop: bool


class Experiments(Protocol):
    """Measure an agent's changes while it works, each as a node of the run."""

    @property
    def count(self) -> int:
        """How many experiments the agent has made."""

    async def measure(self, turn: "Turn") -> Feedback:
        """Record the workspace's files as an experiment, and judge it.

        Afterwards the workspace is at the commit to go on from: this one, if it is kept.
        """

    def require_room(self) -> None:
        """Raise `Exhausted` unless another experiment can follow."""


@dataclass(frozen=True)
class PromptContext:
    """All that a model is told about one step. Templates read it as `assignment`."""

    goal: str
    idea: str
    error: str = ""  # of the last try, when this one is to fix it
    model: str = ""  # the policy's pick, if it made one
    failure: str = ""  # how the check fails, where the work is to make it pass
    measured: Measured | None = None  # None: there is no metric
    digest: str = ""  # of the run so far
    notes: str = ""  # and diffs, that earlier conversations have left
    hints: Sequence[str] = ()
    so_far: str = ""  # the diff of the tries that are to be fixed
    wants_test: bool = False  # the change is to bring a test that fails without it
    side_task: SideTask | None = None  # which is to be done in place of a change
    experiments: Experiments | None = None  # if the agent may measure its changes as it goes
    conversation: str = ""  # of the parent's attempt, if the agent is to go on from there
    has_fallback: bool = False  # another attempt can follow, so a failing one is cut short

    @property
    def subject(self) -> str:
        """The text by whose words the files to show are chosen."""
        hottest = self.measured.profile[:1500] if self.measured else ""
        places = self.side_task.subject[:3000] if self.side_task else hottest
        return "\n".join([self.error, self.idea, *self.hints, self.goal, self.failure, places])

    @property
    def asks_for_test(self) -> bool:
        """True if the agent is to name the command that runs its new tests."""
        return self.wants_test or bool(self.side_task)

    @property
    def purpose(self) -> str:
        """The word under which the built-in agent's calls are recorded."""
        return self.side_task.purpose if self.side_task else "debug" if self.error else "edit"

    def policy(self, usual: EditPolicy) -> EditPolicy:
        """Return what the agent may change."""
        folder = self.side_task and self.side_task.folder
        return usual.only(folder) if folder else usual

    @property
    def wants_profile(self) -> bool:
        """True if the agent has to find out for itself where the score comes from."""
        is_fresh = not self.error and not self.idea.startswith(COMBINE)
        return is_fresh and self.measured is not None and not self.measured.profile

    @property
    def plan(self) -> str:
        """Return the requested change, if it is spelt out and is not a repair."""
        is_open = self.error or self.failure or self.wants_test
        return self.idea if planned([self.idea]) and not is_open else ""


@dataclass(frozen=True)
class Turn:
    """How an agent's work ended. Its change is whatever it has left in the workspace."""

    before: DirtyFiles = field(default_factory=dict)  # dirty files, before an outside agent worked
    remark: str = ""  # why there may be no change
    may_retry: bool = True
    is_unusable: bool = False  # it timed out or did damage, so its change is discarded
    linked: str = ""  # a file of the user's own that it changed, through a link
    summary: str = ""  # of its change, in its own words
    test_command: str = ""  # that runs its new tests, if it named one
    conversation: str = ""  # by which a later attempt can go on from it
    working_copy: WorkingCopy | None = None  # of the built-in agent

    def record(self) -> dict[str, Any]:
        stored = (name for name in vars(self) if name != "working_copy")
        return {_STORED_KEYS.get(name, name): getattr(self, name) for name in stored}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Turn":
        names = {key: name for name, key in _STORED_KEYS.items()}
        return cls(**{names.get(key, key): value for key, value in record.items()})


class Agent(Protocol):
    """A coding agent: the built-in one, or an external program."""

    @property
    def benchmark_lock(self) -> BenchmarkLock: ...

    async def can_measure(self) -> bool:
        """Say whether it is able to use `PromptContext.experiments`. This makes no paid call."""

    async def work(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Turn: ...


async def files_for(project: Project, commit: str, request: str, budget: int) -> FileContext:
    """Choose the files of a commit to show for a request, within `budget` characters."""
    commands = list(project.commands.values())
    return await select_files(project.repository, project.policy, commit, request, commands, budget)


def shared_prefix(project: Project, goal: str, files: FileContext) -> int:
    """Count the characters with which every prompt about these files begins."""
    return len(project.prompts("files", goal=goal, view=files))
