"""Keep what `--setup` has made of a starting commit on a worker, and give each worktree a copy.

The original is taken before any model's code has run, and no command can reach it afterwards.
"""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from branchwise.engine.errors import Outage
from branchwise.env.copies import Copy, files_in, relocated
from branchwise.env.shared_files import SharedFiles
from branchwise.env.shell import Shell
from branchwise.repo.disk import remove

_FOLDER = "worktree"


class SetupCache:
    def __init__(self, folder: Path, shell: Shell) -> None:
        self._folder, self._shell = folder, shell
        self._made_at: str | None = None  # the path at which the setup saw its worktree
        self._is_possible, self._making = True, asyncio.Lock()
        self._copies: WeakKeyDictionary[SharedFiles, dict[str, Copy]] = WeakKeyDictionary()
        # The user's data and a model's benchmark are laid out anew for each workspace.
        self._data = [share.path for share in shell.shares if share.kind == "data"]
        benchmark = [shell.benchmark.folder.rstrip("/")] if shell.benchmark else []
        self._left_out = [".git", *self._data, *benchmark]

    @property
    def paths(self) -> list[str]:
        """What a used worktree may keep, since `fill` brings it up to date."""
        return os.listdir(self._folder / _FOLDER) if self._made_at else []

    async def fill(self, shared: SharedFiles, set_up: Callable[[], Awaitable[bool]]) -> bool:
        """Set up a worktree of the starting commit. Return True if that was done by copying."""
        async with self._making:
            if self._is_possible and not self._made_at:
                before = await asyncio.to_thread(self._data_stamps, shared)
                if await set_up():
                    await asyncio.to_thread(self._keep, shared, before)
                return False
        if not self._is_possible:
            await set_up()
            return False
        await asyncio.to_thread(self._copy, shared)
        return True

    def _places(self, shared: SharedFiles) -> dict[str, Path]:
        """Name what the setup may write to. A trusted one has the user's own home instead."""
        scratch = {} if self._shell.trusts_base else {"home": shared.home, "tmp": shared.temp}
        return {_FOLDER: shared.worktree.path} | scratch

    def _data_stamps(self, shared: SharedFiles) -> dict[Path, int]:
        files = (file for path in self._data for file in files_in(shared.worktree.path / path))
        return {file: file.lstat().st_ctime_ns for file in files if os.path.lexists(file)}

    def _keep(self, shared: SharedFiles, data_before: dict[Path, int]) -> None:
        with _as_outage():
            self._folder.mkdir(parents=True, exist_ok=True)
            for name, place in self._places(shared).items():
                withheld = {str(place / path) for path in self._left_out if name == _FOLDER}
                Copy(place, self._folder / name, withheld).update()
            is_bound = shared.seen_root == shared.worktree.path and self._names(shared.seen_root)
            if is_bound or self._data_stamps(shared) != data_before:
                self._is_possible = False
                remove(self._folder)
            else:
                self._made_at = str(shared.seen_root)

    def _names(self, root: Path) -> bool:
        """Say whether the worktree's path stands where it cannot be replaced, as in a binary."""
        files = (file for file in files_in(self._folder) if file.suffix != ".pyc")
        contents = (file.read_bytes() for file in files if not file.is_symlink() and file.is_file())
        return any(os.fsencode(root) in relocated(each, str(root), "") for each in contents)

    def _copy(self, shared: SharedFiles) -> None:
        assert self._made_at
        copies, seen = self._copies.setdefault(shared, {}), str(shared.seen_root)
        relocation = None if seen == self._made_at else (self._made_at, seen)
        for name, place in self._places(shared).items():
            spared = {str(place / path) for path in self._left_out if name == _FOLDER}
            copy = Copy(self._folder / name, place, relocation=relocation, spared=spared)
            with _as_outage():
                copies.setdefault(name, copy).update()


@contextlib.contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(f"Cannot copy what the setup has made: {error.strerror}.") from None
