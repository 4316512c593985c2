"""Give a workspace the user's environment, data and toolchains, so that no write reaches theirs.

A small folder is copied. A large one gets an overlay where the sandbox can mount one. Failing that,
it is copied if tools must write to it, and is otherwise read-only.
"""

import asyncio
import contextlib
import enum
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.errors import Outage
from branchwise.env import copies, toolchains
from branchwise.env.copies import Copy
from branchwise.env.discovery import Share
from branchwise.env.sandbox import choice
from branchwise.env.sandbox.base import Access, Mount, Sandbox, is_under
from branchwise.env.shell import Shell
from branchwise.process.command import MIB
from branchwise.repo import git
from branchwise.repo.disk import make_folder, prune, remove
from branchwise.repo.git.worktree import Worktree

# Limits on the count of files, and on their size in all.
_SMALL, _COPIED_DATA, _COPIED_CACHE = (300, 16 * MIB), (20_000, 256 * MIB), (200_000, 2048 * MIB)
_MAX_COPIED_FILE = 16 * MIB  # of an environment; a larger one is only linked
_OPAQUE = ("user.overlay.opaque", "trusted.overlay.opaque")  # marks a folder that was replaced


class Method(enum.Enum):
    COPY = enum.auto()
    OVERLAY = enum.auto()
    READ_ONLY = enum.auto()
    DIRECT = enum.auto()  # Writes reach the user's copy, as --allow-write or --unconfined allows.
    ABSENT = enum.auto()


@dataclass(frozen=True)
class Entry:
    """A path of the user's, and how the workspaces on this machine get it."""

    source: Path
    path: str  # in the worktree, or in the scratch home
    method: Method
    share: Share | None = None  # None: it belongs to the home


async def plan(shell: Shell, sandbox: Sandbox, scratch: Path) -> list[Entry]:
    """Decide how each share and toolchain gets into a workspace. `scratch` is beside those."""
    planned = await asyncio.to_thread(lambda: list(_planned(shell, sandbox, sandbox.can_mount)))
    overlays = [entry.source for entry in planned if entry.method is Method.OVERLAY]
    if overlays and not await _can_overlay(sandbox, overlays, scratch):
        planned = await asyncio.to_thread(lambda: list(_planned(shell, sandbox, False)))
    return [entry for entry in planned if entry.method is not Method.ABSENT]


def _planned(shell: Shell, sandbox: Sandbox, can_overlay: bool) -> Iterator[Entry]:
    for share in shell.shares:
        if (source := Path(shell.checkout, share.path)).exists():  # A worker may lack it.
            method = _method_of(share, source, shell, sandbox, can_overlay)
            yield Entry(source, share.path, method, share)
    if sandbox.name == "none":
        return
    methods = dict.fromkeys(toolchains.readable_in_home(), Method.READ_ONLY)
    for toolchain in shell.toolchains:
        methods |= dict.fromkeys(toolchain.downloads, Method.READ_ONLY)
        if can_overlay:
            methods |= dict.fromkeys([*toolchain.downloads, *toolchain.caches], Method.OVERLAY)
        elif not toolchain.needs_overlay:
            methods |= dict.fromkeys(toolchain.caches, Method.COPY)
    for path, method in methods.items():
        source = toolchains.in_home(path)
        if source.exists() and (method is not Method.COPY or copies.fits(source, *_COPIED_CACHE)):
            yield Entry(source, path, method)


def _method_of(
    share: Share, source: Path, shell: Shell, sandbox: Sandbox, can_overlay: bool
) -> Method:
    if shell.writes_through(share):
        return Method.DIRECT
    if copies.fits(source, *_SMALL):
        return Method.COPY
    if can_overlay and source.is_dir():
        return Method.OVERLAY
    if share.kind == "environment" and not sandbox.can_mount:
        return Method.COPY  # The user's own leads back to their checkout.
    if copies.fits(source, *(_COPIED_DATA if share.kind == "data" else _COPIED_CACHE)):
        return Method.COPY
    return Method.ABSENT if share.kind == "build" else Method.READ_ONLY


async def _can_overlay(sandbox: Sandbox, sources: Sequence[Path], scratch: Path) -> bool:
    """Try it, since it depends on bubblewrap, the kernel and the file systems on both sides."""
    scratch.mkdir(parents=True, exist_ok=True, mode=0o700)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    mounts = [
        Mount(str(source), f"/{n}", overlay=(_made(folder, f"{n}"), _made(folder, f"work-{n}")))
        for n, source in enumerate(sources)
    ]
    fault = await choice.fault_of(sandbox, Access(mounts=mounts))
    remove(folder)
    return not fault


def _made(root: Path, path: str) -> str:
    return str(make_folder(root, path))


def last_built(entries: Sequence[Entry]) -> int:
    """Return when the user last built. In an older worktree, their products seem up to date."""
    builds = (entry.source for entry in entries if entry.share and entry.share.kind == "build")
    times = [0]
    for file in (file for build in builds for file in copies.files_in(build)):
        with contextlib.suppress(OSError):
            times.append(file.lstat().st_mtime_ns)
    return max(times)


@contextlib.contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(f"Cannot prepare {error.filename} for a worktree: {error.strerror}.") from None


class SharedFiles:
    """What one worktree has of the user's files, and its scratch home and temporary folder."""

    def __init__(
        self, worktree: Worktree, entries: Sequence[Entry], shell: Shell, sandbox: Sandbox
    ) -> None:
        self.worktree, self._entries, self._is_mounted = worktree, entries, sandbox.can_mount
        self.home, self.temp = worktree.beside / "home", worktree.beside / "tmp"
        # Commands and branchwise can both use this, at one path, for prompts and reports.
        self.exchange = worktree.beside / "exchange"
        # Where commands find the worktree. A cluster's worker may have no checkout to cover.
        is_covering = self._is_mounted and os.path.isdir(shell.checkout)
        self.seen_root = Path(shell.checkout) if is_covering else worktree.path
        self.seen_home = Path.home().resolve() if self._is_mounted else self.home
        self._git_settings = shell.git_settings
        self._copies = {
            entry: self._copy_of(entry, shell.checkout)
            for entry in entries
            if entry.method is Method.COPY
        }
        worktree.shared = [entry.path for entry in entries if entry.share]

    def _copy_of(self, entry: Entry, checkout: str) -> Copy:
        copy, share = Copy(entry.source, self._place(entry)), entry.share
        if share is None:
            return copy
        inner = (Path(path).relative_to(share.path) for path in share.withheld)
        copy.withheld = {str(entry.source.resolve() / path) for path in inner}
        if str(self.seen_root) != checkout:
            copy.relocation = checkout, str(self.seen_root)
        if share.kind == "environment" and not self._is_mounted:
            copy.max_file = _MAX_COPIED_FILE
        return copy

    def _root(self, entry: Entry) -> Path:
        return self.worktree.path if entry.share else self.home

    def _place(self, entry: Entry) -> Path:
        return self._root(entry) / entry.path

    def reset(self) -> None:
        """Undo all that commands have done to these files."""
        self.reset_scratch()
        self._lay_out([entry for entry in self._entries if entry.share])

    def reset_scratch(self) -> None:
        """Renew the home and the temporary folders, and leave the worktree as it is."""
        with _as_outage():
            for folder in (self.temp, self.exchange, self.worktree.beside / "work"):
                remove(folder)
                folder.mkdir()
            self.home.mkdir(exist_ok=True)
            self.home.chmod(0o700)
            prune(self.home, {entry.path for entry in self._copies if not entry.share})
            (self.home / ".gitconfig").write_text(self._git_settings, "utf-8", "replace")
        self._lay_out([entry for entry in self._entries if not entry.share])

    def _lay_out(self, entries: Sequence[Entry]) -> None:
        with _as_outage():
            for entry in entries:
                make_folder(self._root(entry), Path(entry.path).parent)
                if entry in self._copies:
                    self._copies[entry].update()
                    continue
                remove(self._place(entry))
                if not self._is_mounted:
                    self._place(entry).symlink_to(entry.source)

    def access(self, hidden: Sequence[str], with_home: bool) -> Access:
        """Return the access that a command needs to these files. It cannot read `hidden` ones."""
        entries = [
            entry
            for entry in self._entries
            if (not any(is_under(entry.path, p) for p in hidden) if entry.share else with_home)
        ]
        denied = [
            str(entry.source / Path(path).relative_to(entry.path))
            for entry in entries
            for path in ([*entry.share.withheld, *hidden] if entry.share else ())
            if is_under(path, entry.path) and not (self._is_mounted and entry in self._copies)
        ]
        if not self._is_mounted:
            own = [self.worktree.path, *([self.home, self.temp] if with_home else [])]
            sources = [str(entry.source) for entry in entries]
            return Access(sources, [str(self.exchange), *map(str, own)], denied)
        mounts = [Mount(str(self.worktree.path), str(self.seen_root))]
        mounts += [self._mount(entry) for entry in entries if entry not in self._copies]
        if with_home:
            mounts += [
                Mount(str(self.home), str(self.seen_home)),
                Mount(str(self.temp), "/tmp"),
            ]
        return Access(writable=[str(self.exchange)], denied=denied, mounts=mounts)

    def _mount(self, entry: Entry) -> Mount:
        target = (self.seen_root if entry.share else self.seen_home) / entry.path
        mount = Mount(
            str(entry.source.resolve()), str(target), entry.method is not Method.READ_ONLY
        )
        if entry.method is not Method.OVERLAY:
            return mount
        # The changes land where a copy would be, so reports and products are found as usual.
        work = _made(self.worktree.beside, f"work/{self._entries.index(entry)}")
        return mount._replace(overlay=(_made(self._root(entry), entry.path), work))

    def altered(self) -> list[str]:
        """List the user's files of data that commands have changed or deleted in this worktree."""
        return sorted(
            str(Path(entry.path, original.relative_to(entry.source)))
            for entry in self._entries
            if entry.share and entry.share.kind == "data"
            for original in self._altered(entry)
        )

    def _altered(self, entry: Entry) -> Iterator[Path]:
        place = self._place(entry)
        if entry in self._copies:
            yield from self._copies[entry].altered()
        elif entry.method is Method.OVERLAY:
            for changed in place.rglob("*"):
                original = entry.source / changed.relative_to(place)
                if changed.is_dir() and not changed.is_symlink() and original.is_dir():
                    is_altered = any(mark in os.listxattr(changed) for mark in _OPAQUE)
                else:
                    is_altered = original.exists() and not copies.are_same(original, changed)
                if is_altered:
                    yield original
        elif not self._is_mounted and place.resolve() != entry.source.resolve():
            yield entry.source


async def git_settings(top: Path) -> str:
    """Write the .gitconfig of a scratch home. Tests that commit need an identity."""
    asked = ("config", "--get", "--default", "master", "init.defaultBranch")
    branch = git.ref_part(await git.git(top, *asked))
    identity = f"[user]\nname = {git.AUTHOR}\nemail = {git.ADDRESS}\n"
    return f"{identity}[init]\ndefaultBranch = {branch}\n[safe]\ndirectory = *\n"
