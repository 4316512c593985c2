"""Make, reuse and delete a run's git worktrees, which lie outside the repository."""

import asyncio
import contextlib
import secrets
import tempfile
from collections.abc import Collection
from pathlib import Path

import platformdirs

from branchwise.engine.errors import Outage
from branchwise.repo import git
from branchwise.repo.disk import remove
from branchwise.repo.git.borrowing import Lender
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktree import Worktree


def usual_home() -> Path:
    return (platformdirs.user_cache_path("branchwise") / "worktrees").resolve()


def home_of(repository: Repository) -> Path:
    """Choose the worktrees' folder. Tools that search upwards must not find the user's project."""
    homes = (usual_home(), Path(tempfile.gettempdir()).resolve())
    outside = (home for home in homes if not home.is_relative_to(repository.top))
    return next(outside, repository.top.parent)


class Worktrees:
    """Hold the worktrees of one run in the folder `root`. Each one's name begins with `tag`."""

    def __init__(
        self, repository: Repository, tag: str, root: Path, submodules: list[tuple[str, str]]
    ) -> None:
        self.repository, self.tag, self.root, self.submodules = repository, tag, root, submodules
        self.warm: list[Worktree] = []  # set up and built, and free for another commit
        self.spare: list[Worktree] = []  # used, and to be reset before any other use
        self.sealed_at: str | None = None  # the only commit whose history commands may read
        self._lenders: dict[str, Lender] = {}
        self._finding = asyncio.Lock()  # so that all worktrees have the same lenders
        self._adding = asyncio.Lock()  # git trips over another worktree that is half made

    async def add(self, commit: str, kept: Collection[str] = (), since_ns: int = 0) -> Worktree:
        """Return a worktree with only the commit's files. Resetting a spare one is the quickest.

        A spare one still has its `kept` paths, and is used only if it was made after `since_ns`.
        """
        while self.spare:
            worktree = self.spare.pop()
            if worktree.created_ns > since_ns and await worktree.reset(commit, kept):
                return worktree
            await self._discard(worktree)
        worktree = await self.at(self.root / f"{self.tag}-{secrets.token_hex(3)}", commit)
        async with self._adding:
            asked = ("worktree", "add", "-q", "--detach", str(worktree.path), commit)
            await git.git(self.repository.top, *asked)
        await worktree.clone_submodules()
        await worktree.renew_git(commit)
        return worktree

    async def at(self, path: Path, commit: str) -> Worktree:
        """Describe the worktree in a folder, and make the folder that goes beside it."""
        beside = self.root / f"{path.name}.d"
        try:
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
            beside.mkdir(exist_ok=True)
        except OSError as error:
            raise Outage(f"Cannot make {self.root}: {error.strerror}.") from None
        async with self._finding:
            self._lenders = self._lenders or await self._find_lenders(commit)
        return Worktree(self.repository, path, beside, self.submodules, self._lenders)

    async def _find_lenders(self, commit: str) -> dict[str, Lender]:
        lenders = {}
        for number, (path, head) in enumerate([("", self.sealed_at or commit), *self.submodules]):
            checkout, copy = self.repository.top / path, self.root / f"history-{number}"
            lenders[path] = await (
                Lender.sealed_at(checkout, head, copy)
                if self.sealed_at
                else Lender.of(checkout, head)
            )
        return lenders

    async def reuse(self, commit: str) -> Worktree | None:
        """Move a warm worktree to the commit, if there is one."""
        while self.warm:
            if await (worktree := self.warm.pop()).switch(commit):
                return worktree
            self.spare.append(worktree)
        return None

    def cool(self) -> None:
        """Give up the builds of the warm worktrees, so that their folders can be used afresh."""
        self.spare[:0], self.warm = self.warm, []

    async def left(self, name: str, commit: str) -> Worktree | None:
        """Find a worktree of this commit that an earlier process left behind."""
        worktree = await self.at(self.root / name, commit)
        if not (worktree.path.is_dir() and worktree.admin.is_dir()):
            return None
        (worktree.admin / "index.lock").unlink(missing_ok=True)
        await worktree.move(commit, commit)
        return worktree

    async def _discard(self, worktree: Worktree) -> None:
        for folder in (worktree.path, worktree.beside):
            await asyncio.to_thread(remove, folder)
        async with self._adding:
            remove(worktree.admin)

    async def hold(self, step: int, commit: str) -> None:
        """Keep an open step's commit from git's garbage collection."""
        await git.git(self.repository.top, "update-ref", self._held(step), commit)

    async def let_go(self, step: int) -> None:
        await git.attempt(self.repository.top, "update-ref", "-d", self._held(step))

    def _held(self, step: int) -> str:
        return f"refs/branchwise/{self.tag}/{step}"

    def sweep(self) -> int:
        """Remove all of this run's worktrees. `git worktree prune` would take the user's too."""
        self.warm.clear()
        self.spare.clear()
        self._lenders = {}
        admins = list((self.repository.common / "worktrees").glob(f"{self.tag}-*"))
        for folder in (self.root, *admins):
            remove(folder)
        with contextlib.suppress(OSError):
            (self.repository.common / "worktrees").rmdir()
        return len(admins)
