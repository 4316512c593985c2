"""Manage a run's git worktrees, which lie outside the repository, and commit in them."""

import asyncio
import contextlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from branchwise.engine.errors import Outage
from branchwise.engine.text import one_line
from branchwise.process.command import MIB, Limits
from branchwise.repo import git
from branchwise.repo.git.repository import Repository

DirtyFiles = dict[str, list[int]]  # files that differ from the commit: their time and size


class Line(NamedTuple):
    path: str
    number: int
    text: str


def remove(folder: Path) -> None:
    """Delete a folder, or the file or link that has its name."""
    if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools leave folders that are not writable
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent), *(Path(parent, name) for name in names)):
                with contextlib.suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def stamp(file: Path) -> list[int]:
    """Return a file's time and size, or nothing if it is not there."""
    try:
        facts = os.lstat(file)
    except OSError:
        return []
    return [facts.st_mtime_ns, facts.st_size]


def home_of(repository: Repository) -> Path:
    """Choose the worktrees' folder. Tools that search upwards must not find the user's project."""
    cache = platformdirs.user_cache_path("branchwise") / "worktrees"
    homes = (cache.resolve(), Path(tempfile.gettempdir()).resolve())
    outside = (home for home in homes if not home.is_relative_to(repository.top))
    return next(outside, repository.top.parent)


class Worktrees:
    """Hold the worktrees of one run in the folder `root`. Each one's name begins with `tag`."""

    def __init__(
        self, repository: Repository, tag: str, root: Path, submodules: list[tuple[str, str]]
    ) -> None:
        self.repository, self.tag, self.root, self.submodules = repository, tag, root, submodules
        self.warm: list[Worktree] = []  # set up and built, and free for another commit
        self._adding = asyncio.Lock()  # git trips over another worktree that is half made

    async def add(self, commit: str) -> "Worktree":
        worktree, top = Worktree(self, f"{self.tag}-{secrets.token_hex(3)}"), self.repository.top
        try:
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise Outage(f"Cannot make {self.root}: {error.strerror}.") from None
        async with self._adding:
            await git.git(top, "worktree", "add", "-q", "--detach", str(worktree.path), commit)
        # Clones that borrow the user's objects: no network, and no change to their configuration.
        for number, (path, pinned) in enumerate(self.submodules):
            admin = f"--separate-git-dir={worktree.admin}/submodule-{number}"
            places = str(top / path), str(worktree.path / path)
            await git.git(top, "clone", "-q", "--shared", "--no-checkout", admin, *places)
            await git.git(worktree.path / path, "checkout", "-q", "--detach", pinned)
        return worktree

    async def reuse(self, commit: str) -> "Worktree | None":
        """Move a warm worktree to the commit, if there is one."""
        while self.warm:
            if await (worktree := self.warm.pop()).switch(commit):
                return worktree
            await self.discard(worktree)
        return None

    def left(self, name: str) -> "Worktree | None":
        """Find a worktree that an earlier process left behind."""
        worktree = Worktree(self, name)
        if not (worktree.path.is_dir() and worktree.admin.is_dir()):
            return None
        (worktree.admin / "index.lock").unlink(missing_ok=True)
        return worktree

    async def discard(self, worktree: "Worktree") -> None:
        await asyncio.to_thread(remove, worktree.path)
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
        admins = list((self.repository.common / "worktrees").glob(f"{self.tag}-*"))
        for folder in (self.root, *admins):
            remove(folder)
        with contextlib.suppress(OSError):
            (self.repository.common / "worktrees").rmdir()
        return len(admins)


class Worktree:
    def __init__(self, worktrees: Worktrees, name: str, path: Path | None = None) -> None:
        self.name, self.path = name, path or worktrees.root / name
        self.admin = worktrees.repository.common / "worktrees" / name
        self._repository = worktrees.repository
        self._submodules = [path for path, _ in worktrees.submodules]
        # Not through the .git file, which whatever ran here could have changed.
        self._here = (f"--git-dir={self.admin}", "--work-tree=.")

    async def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        return await git.git(self.path, *self._here, *arguments, stdin=stdin)

    async def _status(self) -> dict[str, bool]:
        """Map each file that differs from HEAD to whether it is new."""
        # git would look into a submodule through its .git, and obey the settings that it found.
        asked = ("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty")
        status = await self._git(*asked, "-uall")
        found = {entry[3:].rstrip("/"): entry[0] in "?A" for entry in status.split("\0")[:-1]}
        for number, path in enumerate(self._submodules):
            own = f"--git-dir={self.admin}/submodule-{number}", f"--work-tree={self.path / path}"
            inner = await git.attempt(self.path, *own, *asked, "-uno")
            if inner.stdout:
                found[path] = False
        return found

    def stamp(self, path: str) -> list[int]:
        return stamp(self.path / path)

    async def dirty_files(self) -> DirtyFiles:
        return {path: self.stamp(path) for path in await self._status()}

    async def rewritten(self) -> list[str]:
        """List the commit's own files that have been changed here."""
        return [path for path, is_new in (await self._status()).items() if not is_new]

    def written_since_commit(self, paths: Iterable[str]) -> list[str]:
        """Find those that were written after the commit or checkout, even with the same content."""
        committed = stamp(self.admin / "index")[:1]
        return [path for path in paths if self.stamp(path)[:1] > committed]

    async def changes(
        self, head: str, before: DirtyFiles, is_artifact: Callable[[str], bool]
    ) -> list[str]:
        """List the files that have changed since `before`, except new ones that are artifacts."""
        if (self.admin / "HEAD").read_text().strip() != head:  # the agent committed, or switched
            await self._git("update-ref", "--no-deref", "HEAD", head)
            await self._git("reset", "-q")
        status = await self._status()
        changed = (p for p in status if before.get(p) != self.stamp(p))
        return [p for p in changed if not (status[p] and is_artifact(p))]

    def objection(self, path: str, rule: Callable[[str], str | None]) -> str | None:
        """Say why a change to this path cannot be committed, by git's limits or by `rule`."""
        if path in self._submodules:
            return f"{path} is a submodule"
        if (self.path / path / ".git").exists():
            return f"{path} is a repository of its own"
        return rule(path)

    async def staged(self, head: str, paths: list[str]) -> str | None:
        """Write the tree of `head` with these paths as they are here. None if nothing changes."""
        self._drop_bytecode(paths)
        await self._git("read-tree", "--reset", head)  # forgets whatever the agent staged
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        await self._git("update-index", *options, stdin=git.listed(paths))
        tree = await self._git("write-tree")
        return None if tree == await self._repository.tree_of(head) else tree

    async def commit(self, head: str, tree: str, message: str) -> str:
        commit = await self._repository.commit(tree, [head], message)
        await self._git("update-ref", "--no-deref", "HEAD", commit)
        return commit

    async def restore(self, paths: list[str], commit: str) -> None:
        """Make these paths what they are in the commit."""
        paths = [path for path in paths if path not in self._submodules]
        files = await self._repository.files(commit) if paths else {}
        for place in (self.path / path for path in paths):
            if place.parent.resolve() == place.parent:  # or else it lies beyond a link
                remove(place)
        if wanted := [path for path in paths if path in files]:
            options = (f"--source={commit}", "--pathspec-from-file=-", "--pathspec-file-nul")
            await self._git("restore", *options, stdin=git.listed(wanted))
        self._drop_bytecode(paths)

    async def move(self, head: str, commit: str) -> None:
        """Go from `head` to the commit, overwriting what commands wrote to files that differ."""
        await self.restore(await self._repository.paths_changed(head, commit), commit)
        await self._git("update-ref", "--no-deref", "HEAD", commit)
        await self._git("read-tree", "--reset", commit)

    @contextlib.contextmanager
    def without(self, paths: Sequence[str]) -> Iterator[None]:
        """Move these paths out of the worktree, and afterwards back, whatever is in their way."""
        root = self.path
        places = [root / path for path in paths]
        places += [code for p in places for code in p.parent.glob(f"__pycache__/{p.stem}.*")]
        present = (p for p in places if os.path.lexists(p) and p.parent.resolve() == p.parent)
        moved = {p: p.rename(root.with_suffix(f".hidden-{n}")) for n, p in enumerate(present)}
        try:
            yield
        finally:
            for place, outside in reversed(moved.items()):
                for folder in (root / part for part in reversed(place.relative_to(root).parents)):
                    if folder.is_symlink() or folder.is_file():
                        folder.unlink()
                    folder.mkdir(exist_ok=True)
                remove(place)
                outside.rename(place)

    async def ignores(self, path: str) -> bool:
        return bool(await self._git("ls-files", "-oi", "--exclude-standard", "--", path))

    async def grep(self, pattern: str, path: str) -> list[Line]:
        """Search the text files that git does not ignore. Raise ValueError for a bad pattern."""
        asked = ("grep", "-PInz", "--untracked", "--no-column", "-e", pattern, "--", path)
        if "\0" in pattern or len(pattern) > 20_000:
            raise ValueError("The pattern is too long, or is not text.")
        found = await git.attempt(self.path, *self._here, *asked, limits=Limits(30, 16 * MIB))
        if found.code > 1 or found.exceeded == "seconds":
            raise ValueError(one_line(found.output, 300) or "The search took too long.")
        lines = re.findall(r"(?m)^(.+)\0(\d+)\0(.*)$", found.stdout_text)
        return [Line(path, int(number), text) for path, number, text in lines]

    async def switch(self, commit: str) -> bool:
        """Check the commit out, rewriting only files that differ, so builds stay incremental."""
        try:
            differing = await self._git("diff-tree", "-r", "--name-only", "-z", "HEAD", commit)
            await self._git("checkout", "-q", "--detach", commit)
        except Outage:  # something that a command wrote is in the way
            return False
        self._drop_bytecode(differing.split("\0"))
        return True

    def _drop_bytecode(self, paths: list[str]) -> None:
        """Delete cached bytecode, which Python trusts if size and second of the source match."""
        for path in (self.path / path for path in paths if path.endswith(".py")):
            if (cache := path.parent / "__pycache__").resolve() == cache:
                for cached in cache.glob("*.pyc"):
                    remove(cached)
