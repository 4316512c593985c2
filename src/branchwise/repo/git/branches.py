"""Name a run's branches in a repository, and find that repository again for a stored run.

A branch is made when its attempt ends, and never moves.
"""

import contextlib
import itertools
import secrets
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.engine.tree import Tree
from branchwise.engine.values import digest
from branchwise.repo import git
from branchwise.repo.git import index
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Worktrees, home_of
from branchwise.repo.paths import within
from branchwise.runs import folders
from branchwise.runs.stored import Stored


class BrokenBaseline(InputError):
    """The user's commands cannot judge the code that a run starts from."""


@dataclass(frozen=True)
class Branches:
    """The branches of one run, all under one prefix."""

    repository: Repository
    base: str
    prefix: str
    tag: str  # unique to the run
    origin: Path  # where the repository was when the run began
    private: bool  # its commits hold uncommitted work of the user's, which must not be pushed
    lost: frozenset[str] = frozenset()  # experiments' commits that git has since collected
    part: str = ""  # names one of several sets of worktrees, which are all removed with the run's

    @classmethod
    async def claim(
        cls, repository: Repository, base: str, folder: Path, private: bool
    ) -> "Branches":
        """Claim a prefix for a new run, by creating a file that only one of two rivals can."""
        existing = await repository.branches("branchwise")
        if "branchwise" in existing:
            raise InputError(
                "A branch named `branchwise` is in the way of ours. Rename it with git branch -m."
            )
        while True:
            tag, plain = f"bw-{secrets.token_hex(4)}", f"branchwise/{git.ref_part(folder.name)}"
            for prefix in (plain, f"{plain}-{tag[-4:]}"):
                if not any(within(branch, prefix) for branch in existing):
                    (repository.common / "branchwise").mkdir(exist_ok=True)
                    with contextlib.suppress(FileExistsError):
                        with (repository.common / prefix).open("x") as file:
                            file.write(tag)
                        return cls(repository, base, prefix, tag, repository.top, private)

    @classmethod
    async def of(cls, repository: Repository, history: History) -> "Branches":
        """Read the branches of a stored run."""
        facts = history.header["identity"]
        lost = frozenset(await repository.lacking({node.state["commit"] for node in history.tree}))
        origin, private = Path(facts["repository"]), facts["private"]
        return cls(repository, facts["base"], facts["prefix"], facts["tag"], origin, private, lost)

    @classmethod
    async def open(
        cls,
        repository: Repository,
        base: str,
        folder: Path,
        history: History,
        best: Node | None,
        private: bool = False,
    ) -> "Branches":
        """Claim or read a run's branches. If the branch of `best` was deleted, restore it."""
        if not history.header:
            return await cls.claim(repository, base, folder, private)
        branches = await cls.of(repository, history)
        if best is not None:
            if best.state["commit"] in branches.lost:
                raise InputError(
                    f"The best branch, {best.state['branch']}, and its commit are gone"
                    f" from {repository.top}. Fetch that branch from a copy, or start a new run."
                    f" `branchwise show --node {best.id}` still has its diff."
                )
            await repository.create_branch(
                best.state["branch"], best.state["commit"], branches.private
            )
        return branches

    def identity(self) -> Facts:
        folder = self.repository.folder
        names = {"prefix": self.prefix, "tag": self.tag, "private": self.private}
        return {"folder": folder, "base": self.base, **names}

    def worktrees(self, submodules: list[tuple[str, str]]) -> Worktrees:
        top, name = self.repository.top, self.tag
        if top != self.origin and self.origin.exists():  # a copy keeps out of the original's way
            name += f"-{digest(str(top))[:8]}"
        tag, root = "-".join(filter(None, [self.tag, self.part])), home_of(self.repository) / name
        return Worktrees(self.repository, tag, root / self.part, submodules)

    async def create(self, wanted: str, commit: str, tree: Tree) -> str:
        """Create the first of NAME, NAME-2 and so on that no other commit has, and return it."""
        taken = {node.state["branch"] for node in tree if node.state["commit"] != commit}
        name, numbers = wanted, itertools.count(2)
        while name in taken or not await self.repository.create_branch(name, commit, self.private):
            name = f"{wanted}-{next(numbers)}"
        return name


async def switch(repository: Repository, branch: str) -> None:
    """Check a branch out in the user's checkout, which must hold no uncommitted work."""
    changed, _ = await index.uncommitted(repository)
    cause = f"there is uncommitted work in {', '.join(changed[:5])}"
    if not changed:
        options = ("--no-overwrite-ignore", "--no-guess")
        switched = await git.attempt(repository.top, "switch", *options, "--", branch)
        if switched.ok:
            return
        cause = one_line(switched.output, 300)
    raise InputError(f"Cannot check out {branch}: {cause}. Commit, stash or move your work first.")


def earlier(folder: Path | None, job: str) -> History:
    """Read this job's run on a repository from a folder. The history is empty if there is none."""
    history = History.read(folder) if folder and (folder / FILE_NAME).is_file() else History()
    is_ours = history.header.get("job") == job and "base" in history.header["identity"]
    return history if is_ours else History()


@contextlib.contextmanager
def forgotten_if_broken(folder: Path, branches: Branches) -> Iterator[None]:
    """Delete a run whose baseline is broken, so that the corrected command can use its folder."""
    try:
        yield
    except BrokenBaseline:
        folders.forget(folder)
        (branches.repository.common / branches.prefix).unlink(missing_ok=True)
        raise


async def locate(run: Stored) -> Repository:
    """Find the run's repository. After a move or a copy, that is where the run or the user is."""
    origin, original = Path(run.identity["repository"]), None
    with contextlib.suppress(InputError):
        original = await Repository.find(origin)
    for place in (each for each in (run.moved(origin), run.folder, Path.cwd()) if each != origin):
        with contextlib.suppress(InputError, Outage):
            found = await Repository.find(place)
            if original and found.common == original.common:
                break
            if await _holds_the_run(found, original, run):
                return found
    if original is None:
        raise InputError(
            f"The run's repository is no longer in {origin}. Go to where it is now, and try again."
        )
    return original


async def reach(run: Stored, node: Node) -> tuple[str, str | None]:
    """Return a git command for the run's repository, and the present name of the node's commit."""
    top = Path(run.identity["repository"])
    branch, commit = node.state["branch"], node.state["commit"]
    name: str | None = branch
    with contextlib.suppress(InputError, Outage):  # a report can be read on any machine
        repository = await locate(run)
        top = repository.top
        if (await repository.branches(branch)).get(branch) != commit:
            name = None if await repository.lacking([commit]) else commit[:12]
    return "git" if Path.cwd().is_relative_to(top) else f"git -C {shlex.quote(str(top))}", name


async def _holds_the_run(found: Repository, original: Repository | None, run: Stored) -> bool:
    """Say whether `found` is the run's repository after a move, or a copy of it."""
    identity = run.identity
    if await found.commit_of(identity["base"]) is None:
        return False
    if original is None or await original.commit_of(identity["base"]) is None:
        return True
    claim: Path = found.common / identity["prefix"]
    return claim.is_file() and claim.read_text() == str(identity["tag"])
