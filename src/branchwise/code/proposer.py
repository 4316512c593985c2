"""Define `Proposer`, which makes the next candidate from a parent, and the plan of one step."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, Protocol, TypedDict, TypeVar

from branchwise.agents.base import PromptContext
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.env.workspace import Workspace
from branchwise.repo.git.repository import Repository
from branchwise.runs.attempt import Attempt, FileNotes, combined_notes

Result = TypeVar("Result", bound=Mapping[str, Any])
_GONE = "The commit is gone from the repository."


class Candidate(TypedDict):
    """What a proposer made. It is stored as a receipt."""

    commit: str | None
    error: str | None  # why there is no commit. With neither, nothing was changed.
    remark: str  # the agent's last words, which may explain that
    may_retry: bool
    linked: NotRequired[str]  # a file of the user's own that the agent changed
    account: NotRequired[str]  # a summary of the change
    files: NotRequired[FileNotes]
    data: NotRequired[Attempt]  # what else the node is to keep
    is_recorded: NotRequired[bool]  # its changes are other steps' nodes, so this step has none


def candidate(commit: str | None, summary: str = "", error: str | None = None) -> Candidate:
    return Candidate(commit=commit, error=error, remark="", may_retry=False, account=summary)


class Proposer(Protocol):
    """An agent, an infill, a fix of imports, or a commit that exists already."""

    async def propose(
        self, scope: Scope, parent: Node, workspace: Workspace, context: PromptContext
    ) -> Candidate:
        """Make a commit on top of `workspace.head`. Paid work must have a receipt in `scope`."""


@dataclass(frozen=True)
class StepPlan:
    """How one step makes its candidate."""

    proposer: Proposer
    context: PromptContext
    start: str | None = None  # the commit to work on, if that is not the parent's
    retries: int | None = None  # how often a failure goes back to the proposer
    summary: str = ""  # of the change, until the proposer gives its own
    test_command: str = ""  # that runs the tests of `start`, until the proposer names another
    trims: bool = True  # scratch files are taken out of the change
    is_afresh: bool = False  # it is evaluated even if the same files have been


@dataclass(frozen=True)
class ExistingCommit:
    """Propose a commit as it is: a clean merge, or one of the user's own."""

    commit: str
    is_users: bool = False

    async def propose(
        self, scope: Scope, parent: Node, workspace: Workspace, context: PromptContext
    ) -> Candidate:
        repository = workspace.repository
        if await repository.lacking([self.commit]):
            return candidate(None, error=_GONE)
        notes = combined_notes()
        if self.is_users:  # who knows why each of their files is there
            notes["wanted"] = await repository.paths_changed(workspace.shell.base, self.commit)
        return candidate(self.commit) | {"files": notes}


@dataclass(frozen=True)
class Proposed:
    """Propose what an agent has made in another step."""

    made: Candidate

    async def propose(
        self, scope: Scope, parent: Node, workspace: Workspace, context: PromptContext
    ) -> Candidate:
        if (commit := self.made["commit"]) and await workspace.repository.lacking([commit]):
            return candidate(None, error=_GONE)
        return self.made


async def commit_once(
    scope: Scope, what: str, repository: Repository, work: Callable[[], Awaitable[Result]]
) -> Result:
    """Do work that makes a commit, unless its result is on record.

    Unlike `Scope.once`, this does the work again if git has since deleted the recorded commit.
    """
    is_new = False

    async def tracked() -> Result:
        nonlocal is_new
        is_new = True
        return await work()

    while True:
        result = await scope.once(what, None, tracked)
        if is_new or not result["commit"] or not await repository.lacking([result["commit"]]):
            return result
