"""Keep repositories on a cluster's worker, whose worktrees have the same bytes as the user's.

One `Store` holds all that the worker has been sent, and no command can read it. Each run has a
repository of its own, with only the objects of its starting commit and of its own commits.
"""

import io
import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.git import replay_filter
from branchwise.repo.git.packs import Converted, Objects, Part, Wanted, hash_function
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Worktrees

# These outrank the project's attributes and the worker's settings, so git itself converts nothing.
_ATTRIBUTES = "* -text -ident !working-tree-encoding {}\n"


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder, self._contents = folder, folder / "contents"
        self._contents.mkdir(parents=True)

    async def lacking(self, parts: Sequence[Part]) -> Wanted:
        top, names = await self._repository(parts[0]), []
        for part in parts:
            found = await git.raw(top, "cat-file", "--batch-check", "--buffer", stdin=part.names)
            lines = map(bytes.split, found.splitlines())
            names.append(b"".join(name + b"\n" for name, kind, *_ in lines if kind == b"missing"))
        digests = dict.fromkeys(file.digest for part in parts for file in part.converted)
        return Wanted(tuple(names), tuple(d for d in digests if not self.content(d).exists()))

    async def add(self, parts: Sequence[Part], objects: Objects) -> None:
        """Take in what was `lacking`."""
        for pack in objects.packs:
            await git.git(await self._repository(parts[0]), "index-pack", "--stdin", stdin=pack)
        self.add_contents(objects)

    def add_contents(self, objects: Objects) -> None:
        for digest, content in objects.contents.items():
            if not self.content(digest).exists():
                self.content(digest).write_bytes(content)

    def content(self, digest: str) -> Path:
        return self._contents / digest

    async def lend(self, part: Part, folder: Path) -> None:
        """Put a pack of just this part's objects into a folder."""
        top = await self._repository(part)
        if not (packed := top / f"of-{part.commit}").exists():
            (partial := packed.with_suffix(".new")).mkdir(exist_ok=True)
            await git.git(top, "pack-objects", "-q", str(partial / "pack"), stdin=part.names)
            partial.rename(packed)
        for file in packed.iterdir():
            _link(file, folder / file.name)

    async def _repository(self, part: Part) -> Path:
        kind = hash_function(part.commit)
        if not (top := self._folder / kind).exists():
            await git.git(
                self._folder, "init", "-q", f"--object-format={kind}", "--template=", kind
            )
        return top


class WorkerRepository:
    """The repository of one run, and its worktrees, in a new folder."""

    def __init__(self, folder: Path, store: Store, parts: Sequence[Part]) -> None:
        self.folder, self._store, self._parts = folder, store, parts
        top, self._template = folder / "repository", folder / "template"
        repository = Repository(top, "", top / ".git", top / ".git", self._template)
        inner = [(part.path, part.commit) for part in parts[1:]]
        self.worktrees = Worktrees(repository, "bw-worker", folder / "worktrees", inner)
        self._conversions = folder / "conversions"

    async def create(self) -> None:
        """Fill it with the starting commit, which the store has."""
        self._conversions.mkdir(parents=True)
        self._write_template()
        for part in self._parts:
            top = self.worktrees.repository.top / part.path
            kind, template = hash_function(part.commit), f"--template={self._template}"
            await git.git(self.folder, "init", "-q", f"--object-format={kind}", template, str(top))
            await self._store.lend(part, top / ".git/objects/pack")
            refs = {b"HEAD": part.commit.encode(), **part.tags}
            updates = b"".join(b"update %b %b\n" % each for each in refs.items())
            await git.git(top, "update-ref", "--stdin", stdin=updates)
            await self._record(top, part)

    async def receive(self, part: Part, objects: Objects) -> None:
        """Take in a commit that builds on the starting commit."""
        top = self.worktrees.repository.top
        await git.git(top, "unpack-objects", "-q", stdin=objects.packs[0])
        self._store.add_contents(objects)
        await self._record(top, part)

    def _write_template(self) -> None:
        """Write the settings with which the repository and each clone of a submodule begin."""
        places = replay_filter.__file__, self._conversions, self.worktrees.root
        command = json.dumps(
            shlex.join([sys.executable, "-IS", *map(str, places)]), ensure_ascii=False
        )
        (self._template / "info").mkdir(parents=True)
        (self._template / "info/attributes").write_text(_ATTRIBUTES.format("!filter"))
        settings = f'[filter "replay"]\nprocess = {command}\nrequired = true\n'
        (self._template / "config").write_bytes(os.fsencode(settings))

    async def _record(self, top: Path, part: Part) -> None:
        if part.shallow:
            with (top / ".git/shallow").open("ab") as shallow:
                shallow.writelines(commit + b"\n" for commit in part.shallow)
        if part.converted:
            await self._replay(top, part.converted)

    async def _replay(self, top: Path, files: Sequence[Converted]) -> None:
        """Store each conversion in both directions, and have git replay them from now on."""
        names = "".join(f"{file.blob}\n" for file in files).encode()
        blobs = io.BytesIO(await git.raw(top, "cat-file", "--batch=%(objectsize)", stdin=names))
        for file in files:
            path, stored = os.fsencode(file.path), blobs.read(int(blobs.readline()) + 1)[:-1]
            written = self._store.content(file.digest)
            _link(written, self._conversions / replay_filter.key(b"smudge", path, stored))
            cleaned = replay_filter.key(b"clean", path, written.read_bytes())
            (self._conversions / cleaned).write_bytes(stored)
        for folder in (self._template, self.worktrees.repository.common):
            (folder / "info/attributes").write_text(_ATTRIBUTES.format("filter=replay"))


def _link(file: Path, place: Path) -> None:
    place.unlink(missing_ok=True)
    try:
        place.hardlink_to(file)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(file, place)
