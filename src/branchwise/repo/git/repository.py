"""The user's repository. We read it, and add only objects, worktrees and our own branches."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.masking import masked
from branchwise.engine.text import clip, one_line
from branchwise.repo import git

SUBMODULE, SYMLINK = "160000", "120000"


class File(NamedTuple):
    mode: str
    blob: str


@dataclass(frozen=True)
class Repository:
    top: Path
    folder: str  # where the user started, within it: "" or "sub/folder/"
    common: Path  # its .git
    own: Path  # the same, unless the checkout is a linked worktree

    @classmethod
    async def find(cls, place: Path) -> "Repository":
        await git.require()
        if not place.is_dir():
            raise InputError(f"{place} is not a folder. Give the path of a git repository.")
        asked = ("--path-format=absolute", "--show-toplevel", "--show-prefix", "--git-common-dir")
        found = await git.attempt(place.absolute(), "rev-parse", *asked, "--git-dir")
        if not found.ok:
            raise InputError(
                f"{place.absolute()} is not in a git checkout ({one_line(found.output, 200)}). "
                "To make it one, run: git init && git add . && git commit -m start"
            )
        top, folder, common, own = os.fsdecode(found.stdout).split("\n")[:4]
        return cls(Path(top), folder, Path(common), Path(own))

    @property
    def index(self) -> Path:
        return self.own / "index"

    async def commit_of(self, name: str) -> str | None:
        asked = ("-q", "--verify", "--end-of-options", f"{name}^{{commit}}")
        found = await git.attempt(self.top, "rev-parse", *asked)
        return found.output.strip() if found.ok else None

    async def head(self) -> str:
        if (commit := await self.commit_of("HEAD")) is None:
            raise InputError(
                f"{self.top} has no commit yet, and experiments start from one. "
                "Run: git add . && git commit -m start"
            )
        return commit

    async def files(self, commit: str) -> dict[str, File]:
        return await _listed(self.top, "-r", commit)

    async def files_matching(self, pattern: str, commit: str) -> list[str]:
        """The text files in which an extended regular expression matches."""
        found = await git.attempt(self.top, "grep", "-EIlz", "-e", pattern, commit, "--")
        return [name.partition(":")[2] for name in os.fsdecode(found.stdout).split("\0")[:-1]]

    async def lines_with(self, texts: Collection[str], commit: str) -> list[str]:
        """List the lines of text files that hold one of these texts."""
        if not texts:
            return []
        asked = ("grep", "-FIh", "--no-line-number", "--no-column", "-f", "-", commit, "--")
        # On standard input, since any process can read another's arguments.
        patterns = os.fsencode("\n".join(filter(str.strip, "\n".join(texts).splitlines())))
        found = await git.attempt(self.top, *asked, stdin=patterns)
        return found.stdout.decode(errors="replace").splitlines()

    async def sizes(self, commit: str) -> dict[str, int]:
        """Of each object that is here. A partial clone would fetch any other, one by one."""
        listing = ("--objects", "--no-walk", "--no-object-names", "--missing=allow-promisor")
        present = await git.raw(self.top, "rev-list", *listing, commit)
        found = await git.git(self.top, "cat-file", "--batch-check", "--buffer", stdin=present)
        return {name: int(size) for name, _, size in map(str.split, found.splitlines())}

    async def content(self, file: File) -> bytes:
        return await git.raw(self.top, "cat-file", "blob", file.blob)

    async def text(self, file: File) -> str | None:
        """None for a binary file."""
        content = await self.content(file)
        if b"\0" in content:
            return None
        return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")

    async def diff(self, old: str, new: str, limit: int = 50_000) -> str:
        """For a journal or a prompt: bounded, and without any key that the code may hold."""
        patch = await git.raw(self.top, "diff-tree", "-r", "-p", old, new)
        bare = re.sub(rb"(?m)^(diff --git|index) .*\n", b"", patch)
        return clip(masked(bare.decode(errors="replace"), is_code=True), limit)

    async def patch(self, old: str, new: str) -> str:
        """Whole, for `git apply`. Bytes that are no UTF-8 are escaped as surrogates."""
        patch = await git.raw(self.top, "diff-tree", "-r", "-p", "--binary", old, new)
        return patch.decode(errors="surrogateescape")

    async def size(self, old: str, new: str) -> str:
        return (await git.git(self.top, "diff-tree", "-r", "--shortstat", old, new)).strip()

    async def lines_changed(self, old: str, new: str) -> int:
        """A file whose lines cannot be counted counts as one."""
        counts = await git.entries(self.top, "diff-tree", "-r", "--numstat", "-z", old, new)
        pairs = (entry.split("\t")[:2] for entry in counts)
        return sum(max(1, sum(int(n) for n in pair if n.isdigit())) for pair in pairs)

    async def paths_changed(self, old: str, new: str) -> list[str]:
        return await git.entries(self.top, "diff-tree", "-r", "--name-only", "-z", old, new)

    async def changes(self, old: str, new: str) -> dict[str, tuple[File | None, File | None]]:
        """Map each path that differs to its old and its new file. None means that there is none."""
        entries, found = await git.entries(self.top, "diff-tree", "-r", "-z", old, new), {}
        for facts, path in zip(entries[::2], entries[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, kind = facts[1:].split()
            before = None if kind == "A" else File(old_mode, old_blob)
            found[path] = before, None if kind == "D" else File(new_mode, new_blob)
        return found

    async def renamed(self, old: str, new: str) -> set[str]:
        """Find the new paths of the files that were moved."""
        asked = ("diff-tree", "-r", "-M", "--diff-filter=R", "--name-only", "-z", old, new)
        return set(await git.entries(self.top, *asked))

    async def tree_of(self, commit: str) -> str:
        return await git.git(self.top, "rev-parse", f"{commit}^{{tree}}")

    async def common_base(self, one: str, other: str) -> str | None:
        """The latest commit that both contain."""
        found = await git.attempt(self.top, "merge-base", one, other)
        return found.output.strip() if found.ok else None

    async def commit(
        self, tree: str, parents: Sequence[str], message: str, as_user: bool = False
    ) -> str:
        """On no branch. It is in the user's name only if git knows their name and address."""
        flags = (part for parent in parents for part in ("-p", parent))
        asked = ("commit-tree", "--no-gpg-sign", *flags, tree)
        text = message.replace("\0", "").encode(errors="replace")
        if as_user and (made := await git.attempt(self.top, *asked, stdin=text, as_user=True)).ok:
            return made.stdout.decode().strip()
        return await git.git(self.top, *asked, stdin=text)

    async def lacking(self, commits: Collection[str]) -> set[str]:
        listed = "".join(f"{commit}\n" for commit in commits).encode()
        found = await git.git(self.top, "cat-file", "--batch-check", stdin=listed)
        return {line.split()[0] for line in found.splitlines() if line.endswith(" missing")}

    async def create_branch(self, branch: str, commit: str, private: bool = False) -> bool:
        """Whether the branch is at the commit now. One that exists is never moved.

        A `private` one is outside `refs/heads`. git knows it by the same name, but does not list
        it or push it with the user's branches.
        """
        try:
            await git.git(self.top, "update-ref", _ref(branch, private), commit, "")
        except Outage:
            if not (existing := await self.branches(branch)):
                raise
            return existing.get(branch) == commit
        return True

    async def branches(self, prefix: str) -> dict[str, str]:
        """The branch of this name, or those under it, each with its commit. Private ones too."""
        shape, places = "--format=%(refname) %(objectname)", (_ref(prefix), _ref(prefix, True))
        listed = await git.git(self.top, "for-each-ref", shape, *places)
        return dict(re.findall(r"(?m)^refs/(?:heads/)?(\S+) (\w+)$", listed))

    async def delete_branch(self, branch: str, private: bool) -> bool:
        """Whether it has gone. git refuses to delete one that is checked out."""
        asked = ("update-ref", "-d", _ref(branch, True)) if private else ("branch", "-qD", branch)
        return (await git.attempt(self.top, *asked)).ok


def _ref(branch: str, private: bool = False) -> str:
    return f"refs/{branch}" if private else f"refs/heads/{branch}"


async def _listed(top: Path, *arguments: str) -> dict[str, File]:
    files = {}
    for entry in await git.entries(top, "ls-tree", "-z", *arguments):
        facts, _, path = entry.partition("\t")
        mode, _, blob = facts.split()
        files[path] = File(mode, blob)
    return files


async def submodules(top: Path, commit: str) -> list[tuple[str, str]]:
    """The path and commit of each submodule that is checked out, outer ones first."""
    found = []
    for path, (mode, pinned) in (await _listed(top, "-r", "-d", commit)).items():
        if mode == SUBMODULE and (top / path / ".git").exists():
            if not (await git.attempt(top / path, "cat-file", "-e", pinned)).ok:
                raise InputError(
                    f"The submodule {path} lacks the commit that the project records. "
                    "Run: git submodule update --init --recursive"
                )
            inner = await submodules(top / path, pinned)
            found += [(path, pinned), *((f"{path}/{name}", each) for name, each in inner)]
    return found
