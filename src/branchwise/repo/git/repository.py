"""The user's repository. We read it, and add only objects, worktrees and our own branches."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.errors import InputError, Outage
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

    @classmethod
    async def find(cls, place: Path) -> "Repository":
        await git.require()
        if not place.is_dir():
            raise InputError(f"{place} is not a folder. Give the path of a git repository.")
        asked = ("--path-format=absolute", "--show-toplevel", "--show-prefix", "--git-common-dir")
        found = await git.attempt(place.absolute(), "rev-parse", *asked)
        if not found.ok:
            raise InputError(
                f"{place.absolute()} is not in a git checkout ({one_line(found.output, 200)}). "
                "To make it one, run: git init && git add . && git commit -m start"
            )
        top, folder, common = os.fsdecode(found.stdout).split("\n")[:3]
        return cls(Path(top), folder, Path(common))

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

    async def uncommitted(self) -> tuple[list[str], list[str]]:
        """Changed files, and untracked ones that are not ignored."""
        options = ("--porcelain", "-z", "--no-renames", "-unormal")
        status = await git.entries(self.top, "status", *options)
        return [s[3:] for s in status if s[:2] != "??"], [s[3:] for s in status if s[:2] == "??"]

    async def files(self, commit: str) -> dict[str, File]:
        return await _listed(self.top, "-r", commit)

    async def files_matching(self, pattern: str, commit: str) -> list[str]:
        """The text files in which an extended regular expression matches."""
        found = await git.attempt(self.top, "grep", "-EIlz", "-e", pattern, commit, "--")
        return [name.partition(":")[2] for name in os.fsdecode(found.stdout).split("\0")[:-1]]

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
        patch = await git.raw(self.top, "diff-tree", "-r", "-p", old, new)
        bare = re.sub(rb"(?m)^(diff --git|index) .*\n", b"", patch)
        return clip(bare.decode(errors="replace"), limit)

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

    async def create_branch(self, branch: str, commit: str) -> bool:
        """Whether the branch is at the commit now. One that exists is never moved."""
        try:
            await git.git(self.top, "update-ref", f"refs/heads/{branch}", commit, "")
        except Outage:
            if not (existing := await self.branches(branch)):
                raise
            return existing.get(branch) == commit
        return True

    async def branches(self, prefix: str) -> dict[str, str]:
        """The branch of this name, or those under it, each with its commit."""
        shape = "--format=%(refname:lstrip=2) %(objectname)"
        listed = await git.git(self.top, "for-each-ref", shape, f"refs/heads/{prefix}")
        return dict(line.split(" ") for line in listed.splitlines())

    async def switch(self, branch: str) -> None:
        """The one way in which the user's checkout changes, and only on request."""
        changed, _ = await self.uncommitted()
        cause = f"there is uncommitted work in {', '.join(changed[:5])}"
        if not changed:
            options = ("--no-overwrite-ignore", "--no-guess")
            switched = await git.attempt(self.top, "switch", *options, "--", branch)
            if switched.ok:
                return
            cause = one_line(switched.output, 300)
        raise InputError(
            f"Cannot check out {branch}: {cause}. Commit, stash or move your work first."
        )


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
