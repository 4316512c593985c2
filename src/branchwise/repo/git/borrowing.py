"""Write the repository that a worktree's commands see, which borrows only the user's objects.

It has the project's history and tags, and its own stash, settings, hooks and refs. So whatever git
command an agent runs, the user's repository stays as it is. In a sealed run, it borrows a copy of
the starting commit's history instead.
"""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.errors import Outage
from branchwise.repo import git
from branchwise.repo.disk import remove
from branchwise.repo.git.sealing import SealedHistory

_SETTINGS = f"[user]\nname = {git.AUTHOR}\nemail = {git.ADDRESS}\n[gc]\nauto = 0\n"
_SHA256 = "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"


@dataclass(frozen=True)
class Lender:
    """A repository of the user's, as far as a worktree's own repository draws on it."""

    common: Path  # its .git
    alternates: list[str]  # the folders from which it borrows objects itself
    tags: bytes  # as in a packed-refs file
    converts: bool  # Its checkouts convert files by settings that a worktree's repository lacks.
    sealed: SealedHistory | None = None  # which is lent in place of its own objects and tags

    @classmethod
    async def of(cls, checkout: Path, commit: str) -> "Lender":
        """Take only the tags in the history of `commit`, from which tools derive a version."""
        common = await _common(checkout)
        alternates: list[str] = []
        if (common / "objects/info/alternates").exists():
            counts = await git.git(checkout, "count-objects", "-v")
            alternates = re.findall(r"(?m)^alternate: (.*)", counts)
        shape = "--format=%(objectname) %(refname)"
        tags = await git.raw(checkout, "for-each-ref", shape, f"--merged={commit}", "refs/tags")
        return cls(common, alternates, tags, await _converts(checkout, commit))

    @classmethod
    async def sealed_at(cls, checkout: Path, commit: str, folder: Path) -> "Lender":
        """Lend only the history of `commit`, from a copy in `folder`."""
        common = await _common(checkout)
        sealed = SealedHistory(checkout, common, commit, folder)
        return cls(common, [], b"", await _converts(checkout, commit), sealed)

    @property
    def objects(self) -> Path:
        return self.sealed.objects if self.sealed else self.common / "objects"

    async def write(self, folder: Path, head: str, index: Path, objects: Path) -> None:
        """Replace the `.git` in `folder`. This writes files, since starting git takes longer.

        It finds the user's objects by way of the folder `objects`, on which a sandbox mounts them
        if their own path is covered.
        """
        settings = _SETTINGS + (_SHA256 if len(head) == 64 else "")
        files = {
            folder / "HEAD": f"{head}\n".encode(),
            folder / "config": settings.encode(),
            folder / "packed-refs": self.tags,
            folder / "objects/info/alternates": os.fsencode(objects),
            objects / "info/alternates": os.fsencode(self.objects),
        }
        copied = ["info/exclude"] if self.sealed else ["info/exclude", "shallow"]
        if sealed := self.sealed:
            await sealed.copy(settings)
            files[folder / "packed-refs"] = sealed.tags
            files |= {folder / "shallow": sealed.shallow} if sealed.shallow else {}
        try:
            remove(folder)
            for name in ("refs", "info", "hooks", "objects/info"):
                (folder / name).mkdir(parents=True)
            (objects / "info").mkdir(parents=True, exist_ok=True)
            for path, content in files.items():
                path.write_bytes(content)
            for name in (name for name in copied if (self.common / name).is_file()):
                shutil.copyfile(self.common / name, folder / name)
            shutil.copy2(index, folder / "index")
            if self.converts:
                # git reads each file that is as new as the index, and would find these changed.
                os.utime(folder / "index", (later := index.stat().st_mtime + 1, later))
            if sealed:
                await sealed.add_changes(head, folder / "objects")
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None


async def _common(checkout: Path) -> Path:
    return Path(await git.git(checkout, "rev-parse", "--path-format=absolute", "--git-common-dir"))


async def _converts(checkout: Path, commit: str) -> bool:
    paths = await git.raw(checkout, "ls-tree", "-rz", "--name-only", commit)
    filters = await git.raw(checkout, "check-attr", "-z", "--stdin", "filter", stdin=paths)
    asked = ("config", "--type=bool-or-str", "--default=false", "--get", "core.autocrlf")
    is_filtered = bool({*filters.split(b"\0")[2::3]} - {b"unspecified", b"unset"})
    return is_filtered or await git.git(checkout, *asked) == "true"
