"""Detect writes to the paths at which commands reach the user's own copy, and not a private one.

git does not see such writes. A build in a shared folder is refused, since one experiment could then
run another's binary, and any other write gets a warning.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import re
import shlex
import stat
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.env.shares import BUILD_MARKERS, is_compiled, is_environment
from branchwise.repo import runners
from branchwise.repo.git.repository import SYMLINK, File, Repository

log = logging.getLogger("branchwise")
# A folder with such a name is refused only if it holds compiled files, or is written to.
_BUILD_NAME = re.compile(r"target|_?build|\.build|dist|obj|cmake-build-.*|__pycache__|zig-out")
# How many files of one link are checked around an agent's turn, and around each command.
_MAX_FILES_PER_TURN, _MAX_FILES_PER_COMMAND = 100_000, 10_000
_CACHES = re.compile(r"/(__pycache__|\.cache|\.vite)(/|$)")  # which running the tests writes to
OWN_BUILD = "One experiment would then run another's binary. Let each worktree build its own"


def stamps(targets: Iterable[str], limit: int = _MAX_FILES_PER_TURN) -> dict[str, int]:
    """Return the modification times of up to `limit` files in each target."""
    times = {}
    for target in targets:
        for path in itertools.islice(_paths_in(target), limit):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    times[path] = status.st_mtime_ns
    return times


def first_changed(targets: Iterable[str], before: dict[str, int]) -> str:
    """Return a file that was added, changed or deleted since `before`, or an empty string."""
    return min(dict(before.items() ^ stamps(targets).items()), default="")


@dataclass
class _Link:
    """Describe a path that leads to the same place from every worktree."""

    path: str
    target: str
    is_committed: bool
    holds_output: bool = False  # commands were seen to write data to it

    @property
    def has_build_name(self) -> bool:
        return bool(_BUILD_NAME.fullmatch(os.path.basename(self.path)))

    def check_contents(self) -> None:
        """Refuse a folder in which something has been built."""
        markers = (os.path.join(self.target, marker) for marker in BUILD_MARKERS)
        is_suspect = self.has_build_name and os.path.isdir(self.target)
        files = self.stamps() if is_suspect else ()
        products = itertools.chain(filter(os.path.exists, markers), filter(is_compiled, files))
        if product := next(products, None):
            raise self._refusal(f"it holds {self._shown(product)}")

    def check_writes(self, written: Sequence[str], by_build: bool) -> None:
        """Refuse a folder that a command has built in, and warn once of any other writing."""
        # With several workers, another command may write its data while a build runs.
        is_built = self.has_build_name or (by_build and not self.holds_output)
        for file in written:
            if is_built or runners.is_code(file) or is_compiled(file):
                raise self._refusal(f"a command wrote {self._shown(file)}")
        if written and not self.holds_output:
            self.holds_output = True
            log.warning(
                "A command wrote %s, which all worktrees share. If a later one reads it, its result"
                " may be another experiment's.",
                self._shown(written[0]),
            )

    def stamps(self) -> dict[str, int]:
        return stamps([self.target], _MAX_FILES_PER_COMMAND)

    def _shown(self, file: str) -> str:
        return self.path + file.removeprefix(self.target)

    def _refusal(self, evidence: str) -> InputError:
        path = shlex.quote(self.path)
        subject, fix = f"--link {path} is", "leave it out"
        if self.is_committed:
            subject, fix = f"{path} is a committed link to", f"git rm {path}"
        return InputError(f"{subject} a shared build folder: {evidence}. {OWN_BUILD}: {fix}.")


@dataclass(frozen=True)
class Shared:
    """Watch the paths that all worktrees share."""

    links: Sequence[_Link] = ()

    @property
    def targets(self) -> list[str]:
        return [link.target for link in self.links if not link.is_committed]

    @contextlib.asynccontextmanager
    async def watching(self, is_build: bool) -> AsyncIterator[None]:
        """Raise InputError if the command that runs in this block builds in a shared path."""
        watched = [link for link in self.links if not is_environment(Path(link.target))]
        earlier = [await asyncio.to_thread(link.stamps) for link in watched]
        yield
        for link, before in zip(watched, earlier, strict=True):
            changed = (await asyncio.to_thread(link.stamps)).items() - before.items()
            link.check_writes(sorted(file for file, _ in changed), is_build)


def shared(repository: Repository, files: Mapping[str, File], direct: Sequence[str]) -> Shared:
    """Collect these shares, and the committed links with an absolute target. Refuse built ones."""
    links = [_Link(path, str(repository.top / path), is_committed=False) for path in direct]
    for path in (path for path, file in files.items() if file.mode == SYMLINK):
        if (link := repository.top / path).is_symlink() and link.readlink().is_absolute():
            links.append(_Link(path, str(link), is_committed=True))
    for each in links:
        each.check_contents()
    return Shared(links)


def _paths_in(target: str) -> Iterator[str]:
    """Yield what a folder holds outside its caches, or the target itself if it is a file."""
    if not os.path.isdir(target):
        yield target
    for folder, _, names in os.walk(target):
        if not _CACHES.search(folder[len(target) :]):
            yield from (os.path.join(folder, name) for name in names)
