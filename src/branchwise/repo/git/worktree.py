"""Check commits out in one worktree, find what has changed there, and commit it.

Our own git commands use the worktree's folder in the user's `.git`. The `.git` that lies in the
worktree is for the commands that run there, so we never read it.
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.errors import Outage
from branchwise.engine.text import one_line
from branchwise.process.command import MIB, Limits
from branchwise.repo import git
from branchwise.repo.disk import make_folder, prune, remove, stamp
from branchwise.repo.git.borrowing import Lender
from branchwise.repo.git.repository import Repository

DirtyFiles = dict[str, list[int]]  # files that differ from the commit: their time and size
_COMPARE_ALL_TIMES = ("-c", "core.trustCtime=true", "-c", "core.checkStat=default")


class Line(NamedTuple):
    path: str
    number: int
    text: str


class Worktree:
    def __init__(
        self,
        repository: Repository,
        path: Path,
        beside: Path,
        submodules: Sequence[tuple[str, str]],
        lenders: Mapping[str, Lender],
    ) -> None:
        """`lenders` has the project's under the path "", and each submodule's under its own."""
        self.name, self.path, self.created_ns = path.name, path, time.time_ns()
        self.beside = beside  # a folder for all else that belongs to it, such as a scratch home
        self.shared: Sequence[str] = ()  # paths that are the user's, and never part of a change
        self.admin = repository.common / "worktrees" / self.name
        self._repository, self._pinned, self._lenders = repository, dict(submodules), lenders
        self._submodules = list(self._pinned)
        self._here = (f"--git-dir={self.admin}", "--work-tree=.")

    async def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        return await git.git(self.path, *self._here, *arguments, stdin=stdin)

    def _in_submodule(self, path: str) -> tuple[str, str]:
        return f"--git-dir={self._admin_of(path)}", f"--work-tree={self.path / path}"

    def _admin_of(self, path: str) -> Path:
        return self.admin / f"submodule-{self._submodules.index(path)}" if path else self.admin

    async def clone_submodules(self) -> None:
        """Clone with the user's objects, so with no network and no change to their settings."""
        top, template = self._repository.top, self._repository.template
        options = ["-q", "--shared", "--no-checkout", *[f"--template={template}"] * bool(template)]
        for path, pinned in self._pinned.items():
            admin = f"--separate-git-dir={self._admin_of(path)}"
            places = str(top / path), str(self.path / path)
            await git.git(top, "clone", *options, admin, *places)
            await git.git(self.path / path, "checkout", "-q", "--detach", pinned)

    async def renew_git(self, commit: str) -> None:
        """Give the commands that run here a new repository of their own, at this commit."""
        for number, (path, head) in enumerate({"": commit, **self._pinned}.items()):
            if (folder := self.path / path).is_dir() and folder.resolve() == folder:
                index, objects = self._admin_of(path) / "index", self.beside / f"objects-{number}"
                await self._lenders[path].write(folder / ".git", head, index, objects)

    def borrowed_objects(self) -> dict[Path, Lender]:
        """Map each folder through which those repositories find objects to the objects' owner."""
        lenders = enumerate(self._lenders.values())
        return {self.beside / f"objects-{number}": lender for number, lender in lenders}

    async def reset(self, commit: str, kept: Collection[str]) -> bool:
        """Make this as a new worktree of the commit, but for `kept`. Say whether that worked."""
        files = await self._repository.files(commit)
        try:
            await asyncio.to_thread(prune, self.path, {*files, *kept})
            await self._git(*_COMPARE_ALL_TIMES, "checkout", "-qf", "--detach", commit)
            for path, pinned in self._pinned.items():
                there = make_folder(self.path, path), *self._in_submodule(path)
                await git.git(*there, *_COMPARE_ALL_TIMES, "checkout", "-qf", "--detach", pinned)
                await git.git(*there, "clean", "-qffdx")
            await self.renew_git(commit)
        except (Outage, OSError):
            return False
        return True

    async def refresh(self, commit: str) -> None:
        """Have git look at every file again, after copies have taken their place."""
        await git.attempt(self.path, *self._here, "update-index", "-q", "--refresh")
        await self.renew_git(commit)

    async def _status(self) -> dict[str, bool]:
        """Map each file that differs from HEAD to whether it is new."""
        # git would look into a submodule through its .git, and obey the settings that it found.
        asked = ("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty")
        status = await self._git(*asked, "-uall")
        found = {entry[3:].rstrip("/"): entry[0] in "?A" for entry in status.split("\0")[:-1]}
        for path in self._submodules:
            inner = await git.attempt(self.path, *self._in_submodule(path), *asked, "-uno")
            if inner.stdout:
                found[path] = False
        inside = tuple(f"{path}/" for path in self.shared)
        return {path: is_new for path, is_new in found.items() if not f"{path}/".startswith(inside)}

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

    async def changes(self, before: DirtyFiles, is_artifact: Callable[[str], bool]) -> list[str]:
        """List the files that have changed since `before`, except new ones that are artifacts."""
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
        await self._git("read-tree", "--reset", head)
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        await self._git("update-index", *options, stdin=git.listed(paths))
        tree = await self._git("write-tree")
        return None if tree == await self._repository.tree_of(head) else tree

    async def commit(self, head: str, tree: str, message: str) -> str:
        commit = await self._repository.commit(tree, [head], message)
        await self._git("update-ref", "--no-deref", "HEAD", commit)
        await self.renew_git(commit)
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
        await self.renew_git(commit)

    @contextlib.contextmanager
    def without(self, paths: Sequence[str]) -> Iterator[None]:
        """Move these paths out of the worktree, and afterwards back, whatever is in their way."""
        root = self.path
        places = [root / path for path in paths]
        places += [code for p in places for code in p.parent.glob(f"__pycache__/{p.stem}.*")]
        present = (p for p in places if os.path.lexists(p) and p.parent.resolve() == p.parent)
        moved = {p: p.rename(self.beside / f"hidden-{n}") for n, p in enumerate(present)}
        try:
            yield
        finally:
            for place, outside in reversed(moved.items()):
                make_folder(root, place.parent.relative_to(root))
                remove(place)
                outside.rename(place)

    async def blobs(self, paths: Sequence[str]) -> dict[str, str]:
        """Map regular files to the ids that they would have in a commit."""
        plain = [path for path in paths if path.isprintable()]  # git reads one from each line
        listed = os.fsencode("".join(f"./{path}\n" for path in plain))
        found = await self._git("hash-object", "--stdin-paths", stdin=listed)
        return dict(zip(plain, found.split(), strict=True))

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
        await self.renew_git(commit)
        return True

    def _drop_bytecode(self, paths: list[str]) -> None:
        """Delete cached bytecode, which Python trusts if size and second of the source match."""
        for path in (self.path / path for path in paths if path.endswith(".py")):
            if (cache := path.parent / "__pycache__").resolve() == cache:
                for cached in cache.glob("*.pyc"):
                    remove(cached)
