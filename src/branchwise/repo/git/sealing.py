"""Copy the history of one commit, for workspaces that must not find what was committed after it."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from branchwise.engine.errors import Outage
from branchwise.repo import git
from branchwise.repo.disk import remove

_RECENT, _SEARCHED = 500, 10_000  # commits: those always copied, and those searched for a tag
_PACK = ("pack-objects", "-q", "--window=0", "--compression=1", "--delta-base-offset")


class SealedHistory:
    """Hold the commit `base` of a checkout, with its latest ancestors and their tags, in `folder`.

    It goes back beyond the nearest tag, from which `git describe` counts.
    """

    def __init__(self, checkout: Path, common: Path, base: str, folder: Path) -> None:
        self._checkout, self._common, self._base, self._folder = checkout, common, base, folder
        self.objects = folder / "objects"
        self.tags = b""  # as in a packed-refs file
        self.shallow = b""  # the commits whose parents are left out, one on each line
        # git cannot write a pack to another file system than its repository's, so we make one here.
        self._packer = folder / "packer"
        self._is_copied, self._copying = False, asyncio.Lock()

    async def copy(self, settings: str) -> None:
        """Make the copy, unless that is done. `settings` are those of a repository that uses it."""
        async with self._copying:
            if not self._is_copied:
                await self._copy(settings)
                self._is_copied = True

    async def add_changes(self, head: str, objects: Path) -> None:
        """Put all that leads from the base to `head` in a folder of objects."""
        if head != self._base:
            (objects / "pack").mkdir(exist_ok=True)
            wanted = f"{head}\n^{self._base}\n".encode()
            await self._git(*_PACK, "--revs", str(objects / "pack/pack"), stdin=wanted)

    async def _copy(self, settings: str) -> None:
        asked = ("--no-replace-objects", "rev-list", "--parents", f"-{_SEARCHED}", self._base, "--")
        lines = map(bytes.split, (await git.raw(self._checkout, *asked)).splitlines())
        parents, tags = {name: rest for name, *rest in lines}, await self._tags()
        kept = list(parents)[: _nearest(parents, tags) + _RECENT]
        oldest = {parent for name in kept for parent in parents[name]} - {*kept}
        commits = {*kept, *oldest}
        theirs = self._common / "shallow"
        oldest |= commits.intersection(theirs.read_bytes().split() if theirs.exists() else ())
        tags = {ref: ids for ref, ids in tags.items() if ids[-1] in commits}
        self.shallow = b"".join(name + b"\n" for name in oldest)
        self.tags = b"".join(b"%b %b\n" % (ids[0], ref) for ref, ids in tags.items())
        self._write_packer(settings)
        tips = b"\n".join([*commits, *(ids[0] for ids in tags.values()), b""])
        # A partial clone lacks the files of earlier commits, and so does its copy.
        listed = await self._git(
            "rev-list", "--objects", "--missing=allow-any", "--stdin", stdin=tips
        )
        await self._git(*_PACK, str(self.objects / "pack/pack"), stdin=listed)

    async def _tags(self) -> dict[bytes, list[bytes]]:
        """Map each tag to its object and, if that is an annotation, to what it points to."""
        shape = "--format=%(refname) %(objectname) %(*objectname)"
        lines = (await git.raw(self._checkout, "for-each-ref", shape, "refs/tags")).splitlines()
        return {ref: ids for ref, *ids in map(bytes.split, lines)}

    def _write_packer(self, settings: str) -> None:
        files = {
            "HEAD": f"{self._base}\n".encode(),
            "config": settings.encode(),
            "shallow": self.shallow,
            "objects/info/alternates": os.fsencode(self._common / "objects"),
        }
        try:
            remove(self._folder)  # which a killed run may have left half made
            for name in ("objects/pack", "packer/refs", "packer/objects/info"):
                (self._folder / name).mkdir(parents=True)
            for name, content in files.items():
                (self._packer / name).write_bytes(content)
        except OSError as error:
            raise Outage(f"Cannot write in {self._folder}: {error.strerror}.") from None

    async def _git(self, *arguments: str, stdin: bytes) -> bytes:
        return await git.raw(self._packer, "--git-dir=.", *arguments, stdin=stdin)


def _nearest(commits: Mapping[bytes, object], tags: Mapping[bytes, list[bytes]]) -> int:
    """Count the commits that are later than the latest tagged one. Annotated tags come first."""
    places = {name: place for place, name in enumerate(commits)}
    found = [(len(ids) == 1, places[ids[-1]]) for ids in tags.values() if ids[-1] in places]
    return min(found)[1] if found else 0
