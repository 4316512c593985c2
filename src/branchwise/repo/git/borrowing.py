"""Write the repository that a worktree's commands see, which borrows only the user's objects.

It has the project's history and tags, and its own stash, settings, hooks and refs. So whatever git
command an agent runs, the user's repository stays as it is.
"""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.errors import Outage
from branchwise.repo import git
from branchwise.repo.disk import remove

_SETTINGS = f"[user]\nname = {git.AUTHOR}\nemail = {git.ADDRESS}\n[gc]\nauto = 0\n"
_SHA256 = "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
_COPIED = ("shallow", "info/exclude")


@dataclass(frozen=True)
class Lender:
    """A repository of the user's, as far as a worktree's own repository draws on it."""

    common: Path  # its .git
    alternates: list[str]  # the folders from which it borrows objects itself
    tags: bytes  # as in a packed-refs file
    converts: bool  # Its checkouts convert files by settings that a worktree's repository lacks.

    @classmethod
    async def of(cls, checkout: Path, commit: str) -> "Lender":
        """Take only the tags in the history of `commit`, from which tools derive a version."""
        common = await git.git(checkout, "rev-parse", "--path-format=absolute", "--git-common-dir")
        alternates: list[str] = []
        if Path(common, "objects/info/alternates").exists():
            counts = await git.git(checkout, "count-objects", "-v")
            alternates = re.findall(r"(?m)^alternate: (.*)", counts)
        shape = "--format=%(objectname) %(refname)"
        tags = await git.raw(checkout, "for-each-ref", shape, f"--merged={commit}", "refs/tags")
        return cls(Path(common), alternates, tags, await _converts(checkout, commit))

    @property
    def objects(self) -> Path:
        return self.common / "objects"

    def write(self, folder: Path, head: str, index: Path, objects: Path) -> None:
        """Replace the `.git` in `folder`. This writes files, since starting git takes longer.

        It finds the user's objects by way of the folder `objects`, on which a sandbox mounts them
        if their own path is covered.
        """
        files = {
            folder / "HEAD": f"{head}\n".encode(),
            folder / "config": (_SETTINGS + (_SHA256 if len(head) == 64 else "")).encode(),
            folder / "packed-refs": self.tags,
            folder / "objects/info/alternates": os.fsencode(objects),
            objects / "info/alternates": os.fsencode(self.objects),
        }
        try:
            remove(folder)
            for name in ("refs", "info", "hooks", "objects/info"):
                (folder / name).mkdir(parents=True)
            (objects / "info").mkdir(parents=True, exist_ok=True)
            for path, content in files.items():
                path.write_bytes(content)
            for name in (name for name in _COPIED if (self.common / name).is_file()):
                shutil.copyfile(self.common / name, folder / name)
            shutil.copy2(index, folder / "index")
            if self.converts:
                # git reads each file that is as new as the index, and would find these changed.
                os.utime(folder / "index", (later := index.stat().st_mtime + 1, later))
        except OSError as error:
            raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None


async def _converts(checkout: Path, commit: str) -> bool:
    paths = await git.raw(checkout, "ls-tree", "-rz", "--name-only", commit)
    filters = await git.raw(checkout, "check-attr", "-z", "--stdin", "filter", stdin=paths)
    asked = ("config", "--type=bool-or-str", "--default=false", "--get", "core.autocrlf")
    is_filtered = bool({*filters.split(b"\0")[2::3]} - {b"unspecified", b"unset"})
    return is_filtered or await git.git(checkout, *asked) == "true"
