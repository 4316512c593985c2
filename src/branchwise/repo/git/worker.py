"""Keep a repository on a cluster's worker, whose worktrees have the same bytes as the user's."""

import io
import json
import os
import shlex
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.disk import remove
from branchwise.repo.git import replay_filter
from branchwise.repo.git.packs import Converted, GitPack, Part, hash_function
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Worktrees

# These outrank the project's attributes and the worker's settings, so git itself converts nothing.
_ATTRIBUTES = "* -text -ident !working-tree-encoding {}\n"


class WorkerRepository:
    """A repository on the worker, in a folder that goes when this object or its process does."""

    def __init__(self, first: GitPack) -> None:
        self.run, self.folder = first.run, Path(tempfile.mkdtemp(prefix="branchwise-")).resolve()
        self.remove = weakref.finalize(self, remove, self.folder)
        top, self._template = self.folder / "repository", self.folder / "template"
        repository = Repository(top, "", top / ".git", top / ".git", self._template)
        inner = [(part.path, part.commit) for part in first.parts[1:]]
        self.worktrees = Worktrees(repository, self.run, self.folder / "worktrees", inner)
        self._conversions, self._has = self.folder / "conversions", set[str]()
        self._conversions.mkdir()
        self._write_template()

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

    async def receive(self, received: GitPack) -> None:
        if received.commit not in self._has:
            for part in received.parts:
                await self._unpack(part)
            self._has.add(received.commit)

    async def _unpack(self, part: Part) -> None:
        top = self.worktrees.repository.top / part.path
        if self._has:  # A first pack stays whole. Of a later one, the few new objects are stored.
            await git.git(top, "unpack-objects", "-q", stdin=part.objects)
        else:
            options = (
                f"--object-format={hash_function(part.commit)}",
                f"--template={self._template}",
            )
            await git.git(self.folder, "init", "-q", *options, str(top))
            await git.git(top, "index-pack", "--stdin", stdin=part.objects)
        if part.shallow:
            with (top / ".git/shallow").open("ab") as shallow:
                shallow.writelines(commit + b"\n" for commit in part.shallow)
        refs = {b"HEAD": part.commit.encode(), **part.tags}
        updates = b"".join(b"update %b %b\n" % each for each in refs.items())
        await git.git(top, "update-ref", "--stdin", stdin=updates)
        if part.converted:
            await self._record(top, part.converted)

    async def _record(self, top: Path, files: Sequence[Converted]) -> None:
        """Store each conversion in both directions, and have git replay them from now on."""
        names = "".join(f"{file.blob}\n" for file in files).encode()
        blobs = io.BytesIO(await git.raw(top, "cat-file", "--batch=%(objectsize)", stdin=names))
        for file in files:
            path, stored = os.fsencode(file.path), blobs.read(int(blobs.readline()) + 1)[:-1]
            for command, before, after in (
                (b"smudge", stored, file.content),
                (b"clean", file.content, stored),
            ):
                (self._conversions / replay_filter.key(command, path, before)).write_bytes(after)
        for folder in (self._template, self.worktrees.repository.common):
            (folder / "info/attributes").write_text(_ATTRIBUTES.format("filter=replay"))
