"""Lay the user's shared files out in one worktree, with a scratch home and temporary folders."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from branchwise.engine.errors import Outage
from branchwise.env.copies import OPAQUE, Copy
from branchwise.env.sandbox.base import Access, Mount, Sandbox, is_under
from branchwise.env.sharing import Entry, Method
from branchwise.env.shell import Shell
from branchwise.process.command import MIB
from branchwise.repo.disk import make_folder, prune, remove
from branchwise.repo.git.worktree import Worktree

_MAX_COPIED_FILE = 16 * MIB  # of an environment; a larger one is only linked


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
        real_home = Path.home().resolve()
        is_free = self._is_mounted and not real_home.is_relative_to(shell.checkout)
        self.seen_home = real_home if is_free else self.home
        self.accepted: list[str] = []  # what the project's own commands are known to have altered
        self._shell, self._copies = shell, dict[Entry, Copy]()
        worktree.shared = [entry.path for entry in entries if entry.share]

    def _copy_of(self, entry: Entry) -> Copy:
        copy, share = Copy(entry.source, self._place(entry)), entry.share
        checkout = self._shell.checkout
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
        self.accepted = []
        self.reset_scratch()
        self._lay_out([entry for entry in self._entries if entry.share])

    def reset_scratch(self, home: Sequence[Entry] | None = None) -> None:
        """Renew the temporary folders and the home, which may get other entries."""
        if home is not None:
            self._entries = [*(entry for entry in self._entries if entry.share), *home]
        with _as_outage():
            for folder in (self.temp, self.exchange, self.worktree.beside / "work"):
                remove(folder)
                folder.mkdir()
            self.home.mkdir(exist_ok=True)
            self.home.chmod(0o700)
            prune(self.home, {entry.path for entry in self._copies if not entry.share})
            (self.home / ".gitconfig").write_text(self._shell.git_settings, "utf-8", "replace")
        self._lay_out([entry for entry in self._entries if not entry.share])

    def _lay_out(self, entries: Sequence[Entry]) -> None:
        with _as_outage():
            for entry in entries:
                make_folder(self._root(entry), Path(entry.path).parent)
                if entry.method is Method.COPY:
                    self._copies.setdefault(entry, self._copy_of(entry)).update()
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
            if is_under(path, entry.path) and not (self._is_mounted and entry.method is Method.COPY)
        ]
        linked = [path for entry in entries for path in entry.linked]
        if not self._is_mounted:
            own = [self.worktree.path, *([self.home, self.temp] if with_home else [])]
            sources = [str(entry.source) for entry in entries]
            return Access([*sources, *linked], [str(self.exchange), *map(str, own)], denied)
        mounts = [Mount(str(self.worktree.path), str(self.seen_root))]
        mounts += [self._mount(entry) for entry in entries if entry.method is not Method.COPY]
        if with_home:
            scratch = {self.home: str(self.seen_home), self.temp: "/tmp"}
            mounts += [Mount(str(own), seen, is_scratch=True) for own, seen in scratch.items()]
        return Access(linked, [str(self.exchange)], denied, mounts)

    def _mount(self, entry: Entry) -> Mount:
        target = (self.seen_root if entry.share else self.seen_home) / entry.path
        mount = Mount(
            str(entry.source.resolve()), str(target), entry.method is not Method.READ_ONLY
        )
        if entry.method is not Method.OVERLAY:
            return mount
        # The changes land where a copy would be, so reports and products are found as usual.
        work = make_folder(self.worktree.beside, f"work/{self._entries.index(entry)}")
        return mount._replace(overlay=(str(make_folder(self._root(entry), entry.path)), str(work)))

    def altered(self) -> list[str]:
        """List the user's files of data that commands have written to or deleted here."""
        return sorted(
            str(Path(entry.path, original.relative_to(entry.source)))
            for entry in self._entries
            if entry.share and entry.share.kind == "data"
            for original in self._altered(entry)
        )

    def _altered(self, entry: Entry) -> Iterator[Path]:
        place = self._place(entry)
        if entry.method is Method.COPY:
            # This process has not made the copies in a worktree that it has adopted.
            yield from self._copies[entry].altered() if entry in self._copies else [entry.source]
        elif entry.method is Method.OVERLAY:
            for changed in place.rglob("*"):
                original = entry.source / changed.relative_to(place)
                if changed.is_dir() and not changed.is_symlink() and original.is_dir():
                    is_altered = any(mark in os.listxattr(changed) for mark in OPAQUE)
                else:
                    is_altered = original.exists()
                if is_altered:
                    yield original
        elif not self._is_mounted and place.resolve() != entry.source.resolve():
            yield entry.source


@contextlib.contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(f"Cannot prepare {error.filename} for a worktree: {error.strerror}.") from None
