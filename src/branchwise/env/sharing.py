"""Decide how workspaces get the user's files and toolchains, so that no write reaches theirs.

A folder is copied, or if it is large, gets an overlay where the sandbox can mount one. What is too
large for a copy and can have no overlay is read-only.
"""

import asyncio
import contextlib
import enum
import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from branchwise.env import copies, toolchains
from branchwise.env.sandbox import choice
from branchwise.env.sandbox.base import Access, Mount, Sandbox, links_to
from branchwise.env.shares import Share
from branchwise.env.shell import Shell
from branchwise.process.command import MIB
from branchwise.repo import git
from branchwise.repo.disk import make_folder, remove

log = logging.getLogger("branchwise")
# The most that is copied, as a count of files and their size in all.
_COPIED = (200_000, 2048 * MIB)
# The same where there could be an overlay. Commands cannot delete an overlay's own folder, as they
# often delete that of a build.
_COPIED_BY_CHOICE = {
    "environment": (300, 16 * MIB), "data": (5000, 64 * MIB), "build": _COPIED, "product": _COPIED,
}  # fmt: skip
_PACKAGES = ("*", "@*/*", "*/python", "lib/*/site-packages/*")  # where an environment has links


class Method(enum.Enum):
    COPY = enum.auto()
    OVERLAY = enum.auto()
    READ_ONLY = enum.auto()
    DIRECT = enum.auto()  # Writes reach the user's copy, as --allow-write or --unconfined allows.


@dataclass(frozen=True)
class Entry:
    """A path of the user's, and how the workspaces on this machine get it."""

    source: Path
    path: str  # in the worktree, or in the scratch home
    method: Method
    share: Share | None = None  # None: it belongs to the home
    linked: tuple[str, ...] = ()  # what it leads to outside the checkout, which must be readable


async def of_shares(shell: Shell, sandbox: Sandbox, scratch: Path) -> list[Entry]:
    """Plan the project's shares. `scratch` is a folder on the file system of the worktrees."""
    entries = await _planned(partial(_shares, shell, sandbox), sandbox, scratch)
    methods = {entry.path: entry.method for entry in entries}
    for share in (each for each in shell.shares if Path(shell.checkout, each.path).exists()):
        path = shlex.quote(share.path)
        if share.path not in methods:
            log.warning("Not shared, since it is too large to copy: %s", path)
        elif methods[share.path] is Method.READ_ONLY:
            log.info("%s is too large to copy, and is read-only without --allow-write.", path)
    return entries


async def of_home(shell: Shell, sandbox: Sandbox, scratch: Path) -> list[Entry]:
    """Plan what a scratch home has of the toolchains' files."""
    return [] if sandbox.name == "none" else await _planned(partial(_home, shell), sandbox, scratch)


async def _planned(
    plan: Callable[[bool], Iterator[Entry]], sandbox: Sandbox, scratch: Path
) -> list[Entry]:
    """Make a plan with overlays, and another without if they do not work here."""
    entries = await asyncio.to_thread(list, plan(sandbox.can_mount))
    overlays = [entry.source for entry in entries if entry.method is Method.OVERLAY]
    if overlays and not await _can_overlay(sandbox, overlays, scratch):
        return await asyncio.to_thread(list, plan(False))
    return entries


def _shares(shell: Shell, sandbox: Sandbox, can_overlay: bool) -> Iterator[Entry]:
    for share in shell.shares:
        source = Path(shell.checkout, share.path)  # A worker may lack it.
        if source.exists() and (method := _method_of(share, shell, sandbox, can_overlay)):
            yield Entry(source, share.path, method, share, _linked(share, shell.checkout))


def _method_of(share: Share, shell: Shell, sandbox: Sandbox, can_overlay: bool) -> Method | None:
    source = Path(shell.checkout, share.path)
    if shell.writes_through(share):
        return Method.DIRECT
    if can_overlay and source.is_dir() and not copies.fits(source, *_COPIED_BY_CHOICE[share.kind]):
        return Method.OVERLAY
    if share.kind == "environment" and not sandbox.can_mount:
        return Method.COPY  # The user's own leads back to their checkout.
    if copies.fits(source, *_COPIED):
        return Method.COPY
    can_be_read_only = sandbox.name != "none" and share.kind in ("environment", "data")
    return Method.READ_ONLY if can_be_read_only else None


def _linked(share: Share, checkout: str) -> tuple[str, ...]:
    """Find where a share leads if it is a link, and where packages from `npm link` lead."""
    source = Path(checkout, share.path)
    patterns = _PACKAGES if share.kind == "environment" else ()
    places = [source, *(place for each in patterns for place in source.glob(each))]
    links = (str(place) for place in places if place.is_symlink() and place.exists())
    reached = (path for link in links for path in (*links_to(link), os.path.realpath(link)))
    return tuple(path for path in dict.fromkeys(reached) if _is_apart(path, checkout))


def _is_apart(path: str, checkout: str) -> bool:
    """Say whether a path neither lies in the checkout nor holds it, wherever its links lead."""
    forms = Path(path), Path(path).resolve()
    return not any(p.is_relative_to(checkout) or Path(checkout).is_relative_to(p) for p in forms)


def _home(shell: Shell, can_overlay: bool) -> Iterator[Entry]:
    methods = dict.fromkeys(toolchains.readable_in_home(), Method.READ_ONLY)
    for toolchain in shell.toolchains:
        methods |= dict.fromkeys(toolchain.downloads, Method.READ_ONLY)
        if can_overlay:
            methods |= dict.fromkeys([*toolchain.downloads, *toolchain.caches], Method.OVERLAY)
        elif not toolchain.needs_overlay:
            methods |= dict.fromkeys(toolchain.caches, Method.COPY)
    for path, method in methods.items():
        source = toolchains.in_home(path)
        if source.exists() and (method is not Method.COPY or copies.fits(source, *_COPIED)):
            yield Entry(source, path, method)


async def _can_overlay(sandbox: Sandbox, sources: Sequence[Path], scratch: Path) -> bool:
    """Try it, since it depends on bubblewrap, the kernel and the file systems on both sides."""
    scratch.mkdir(parents=True, exist_ok=True, mode=0o700)
    folder, mounts = Path(tempfile.mkdtemp(dir=scratch)), []
    for number, source in enumerate(sources):
        upper, work = (str(make_folder(folder, f"{name}-{number}")) for name in ("upper", "work"))
        mounts.append(Mount(str(source), f"/{number}", overlay=(upper, work)))
    fault = await choice.fault_of(sandbox, Access(mounts=mounts))
    remove(folder)
    return not fault


def last_built(entries: Sequence[Entry]) -> int:
    """Return when the user last built. In an older worktree, their products seem up to date."""
    builds = (entry.source for entry in entries if entry.share and entry.share.kind == "build")
    times = [0]
    for file in (file for build in builds for file in copies.files_in(build)):
        with contextlib.suppress(OSError):
            times.append(file.lstat().st_mtime_ns)
    return max(times)


async def git_settings(top: Path) -> str:
    """Write the .gitconfig of a scratch home. Tests that commit need an identity."""
    asked = ("config", "--get", "--default", "master", "init.defaultBranch")
    branch = git.ref_part(await git.git(top, *asked))
    identity = f"[user]\nname = {git.AUTHOR}\nemail = {git.ADDRESS}\n"
    return f"{identity}[init]\ndefaultBranch = {branch}\n[safe]\ndirectory = *\n"
