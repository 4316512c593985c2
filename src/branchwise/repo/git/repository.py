"""Read the user's git repository. Only objects, worktrees and a run's own refs are added to it."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.diffs import files_in
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.masking import masked
from branchwise.engine.text import clip, one_line
from branchwise.repo import git

SUBMODULE, SYMLINK = "160000", "120000"
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_CACHED, _MAX_CACHED_BYTES = 256, 32_000_000  # answers, and their size in all
_MAX_PATHSPECS = 100


class File(NamedTuple):
    mode: str
    blob: str

    @property
    def is_regular(self) -> bool:
        """False for a symbolic link and for a submodule."""
        return self.mode.startswith("100")


@dataclass(frozen=True)
class Repository:
    top: Path
    folder: str  # where the user started, within it: "" or "sub/folder/"
    common: Path  # its .git
    own: Path  # the same, unless the checkout is a linked worktree
    template: Path | None = None  # for the .git of each clone of a submodule, in place of git's own
    _answers: dict[tuple[str, ...], bytes] = field(default_factory=dict, compare=False, repr=False)
    # By pattern: the first commit that was searched for it, and the files that matched.
    _matches: dict[str, tuple[str, list[str]]] = field(
        default_factory=dict, compare=False, repr=False
    )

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

    async def current_branch(self) -> str | None:
        """Return the ref that HEAD names, or None if it is detached."""
        found = await git.attempt(self.top, "symbolic-ref", "-q", "HEAD")
        return os.fsdecode(found.stdout).strip() or None

    async def files(self, commit: str) -> dict[str, File]:
        listed = {}
        for entry in await self._entries("ls-tree -rz", commit):
            details, _, path = entry.partition("\t")
            mode, _, blob = details.split()
            listed[path] = File(mode, blob)
        return listed

    async def submodules(self, commit: str) -> list[tuple[str, str]]:
        """List the path and commit of each submodule that is checked out, outer ones first."""
        found = []
        for path, (mode, pinned) in (await self.files(commit)).items():
            if mode == SUBMODULE and (self.top / path / ".git").exists():
                submodule = await Repository.find(self.top / path)
                if await submodule.lacking([pinned]):
                    raise InputError(
                        f"The submodule {path} lacks the commit that the project records. "
                        "Run: git submodule update --init --recursive"
                    )
                inner = await submodule.submodules(pinned)
                found += [(path, pinned), *((f"{path}/{name}", each) for name, each in inner)]
        return found

    async def files_matching(self, pattern: str, commit: str) -> list[str]:
        """List the text files in which an extended regular expression matches.

        A run asks this of many commits that differ in a few files, so only those are read again.
        """
        if pattern not in self._matches:
            self._matches[pattern] = commit, await self._grep(pattern, commit)
        first, paths = self._matches[pattern]
        if len(changed := await self.paths_changed(first, commit)) > _MAX_PATHSPECS:
            return await self._grep(pattern, commit)
        again = await self._grep(pattern, commit, *changed) if changed else []
        return sorted({*paths} - {*changed} | {*again})

    async def _grep(self, pattern: str, commit: str, *paths: str) -> list[str]:
        found = await git.attempt(self.top, "grep", "-EIlz", "-e", pattern, commit, "--", *paths)
        return [name.partition(":")[2] for name in os.fsdecode(found.stdout).split("\0")[:-1]]

    async def lines_with(self, texts: Collection[str], commit: str) -> list[str]:
        """List the lines of text files that hold one of these texts."""
        if not texts:
            return []
        asked = ("grep", "-FIh", "--no-line-number", "--no-column", "-f", "-", commit, "--")
        # On standard input, since any process can read another's arguments.
        patterns = os.fsencode("\n".join(filter(str.strip, "\n".join(texts).splitlines())))
        found = await git.attempt(self.top, *asked, stdin=patterns)
        return found.stdout_text.splitlines()

    async def sizes(self, commit: str) -> dict[str, int]:
        """Map each object that is present to its size. A partial clone would fetch the others."""
        listing = ("--objects", "--no-walk", "--no-object-names", "--missing=allow-promisor")
        present = await git.raw(self.top, "rev-list", *listing, commit)
        found = await git.git(self.top, "cat-file", "--batch-check", "--buffer", stdin=present)
        return {name: int(size) for name, _, size in map(str.split, found.splitlines())}

    async def content(self, file: File) -> bytes:
        return await self._ask("cat-file blob", file.blob)

    async def text(self, file: File) -> str | None:
        """Decode a file for reading, with plain line ends. Return None for a binary file."""
        content = await self.content(file)
        if b"\0" in content:
            return None
        return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")

    async def diff(self, old: str, new: str, limit: int = 50_000) -> str:
        """Return a diff for a journal or a prompt: bounded in size, and with secrets masked.

        It has the lines `diff --git` only if nothing else would name one of its files.
        """
        diff = (await self._size_and_diff(old, new))[1].decode(errors="replace")
        is_named = all("\n+++ " in file for file in files_in(diff))
        needless = r"(?m)^(diff --git|index) .*\n" if is_named else r"(?m)^index .*\n"
        return clip(masked(re.sub(needless, "", diff), is_code=True), limit)

    async def patch(self, old: str, new: str) -> str:
        """Return the exact patch for `git apply`. Bytes that are not UTF-8 become surrogates."""
        patch = await self._ask("diff-tree -r -p --binary", old, new)
        return patch.decode(errors="surrogateescape")

    async def size(self, old: str, new: str) -> str:
        size, _ = await self._size_and_diff(old, new)
        return size.decode().strip()

    async def _size_and_diff(self, old: str, new: str) -> tuple[bytes, bytes]:
        size, _, patch = (await self._ask("diff-tree -r -p --shortstat", old, new)).partition(
            b"\n\n"
        )
        return size, patch

    async def lines_changed(self, old: str, new: str) -> int:
        """Count added and removed lines. A binary file counts as one."""
        counts = await self._entries("diff-tree -r -z --numstat", old, new)
        pairs = (entry.split("\t")[:2] for entry in counts)
        return sum(max(1, sum(int(n) for n in pair if n.isdigit())) for pair in pairs)

    async def paths_changed(self, old: str, new: str) -> list[str]:
        return list(await self.changes(old, new))

    async def changes(self, old: str, new: str) -> dict[str, tuple[File | None, File | None]]:
        """Map each path that differs to its old and its new file. None means that there is none."""
        entries, found = await self._entries("diff-tree -r -z", old, new), {}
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
        return (await self._ask("cat-file commit", commit)).split(maxsplit=2)[1].decode()

    async def empty_tree(self) -> str:
        return await git.git(self.top, "mktree")

    async def message(self, commit: str) -> str:
        stored = await self._ask("cat-file commit", commit)
        return stored.partition(b"\n\n")[2].decode(errors="replace")

    async def is_ours(self, commit: str) -> bool:
        """Say whether a run made this commit, and the user has not taken it as their own."""
        header = (await self._ask("cat-file commit", commit)).partition(b"\n\n")[0]
        is_by_a_run = f"\ncommitter {git.AUTHOR} <{git.ADDRESS}>".encode() in header
        return is_by_a_run and await self.common_base(commit, "HEAD") != commit

    async def common_base(self, one: str, other: str) -> str | None:
        """Find the latest commit that both contain."""
        found = await git.attempt(self.top, "merge-base", one, other)
        return found.output.strip() if found.ok else None

    async def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        """Make a commit of our own, on no branch."""
        flags = (part for parent in parents for part in ("-p", parent))
        text = message.replace("\0", "").encode(errors="replace")
        return await git.git(self.top, "commit-tree", "--no-gpg-sign", *flags, tree, stdin=text)

    async def lacking(self, commits: Collection[str]) -> set[str]:
        listed = "".join(f"{commit}\n" for commit in commits).encode()
        found = await git.git(self.top, "cat-file", "--batch-check", stdin=listed)
        return {line.split()[0] for line in found.splitlines() if line.endswith(" missing")}

    async def create_branch(self, branch: str, commit: str, private: bool = False) -> bool:
        """Create a branch, and say whether it is at the commit. An existing one is never moved.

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
        """Map the branch of this name, or those under it, to their commits. Private ones count."""
        shape, places = "--format=%(refname) %(objectname)", (_ref(prefix), _ref(prefix, True))
        listed = await git.git(self.top, "for-each-ref", shape, *places)
        return dict(re.findall(r"(?m)^refs/(?:heads/)?(\S+) (\w+)$", listed))

    async def delete_branch(self, branch: str, private: bool) -> bool:
        """Delete a branch, and say whether it is gone. git keeps one that is checked out."""
        asked = ("update-ref", "-d", _ref(branch, True)) if private else ("branch", "-qD", branch)
        return (await git.attempt(self.top, *asked)).ok

    async def _ask(self, command: str, *objects: str) -> bytes:
        """Run a git command that only reads objects. They never change, so answers are cached."""
        question = (*command.split(), *objects)
        if (answer := self._answers.pop(question, None)) is None:
            if command.startswith("diff-tree") and len(set(objects)) == 1:
                return b""
            answer = await git.raw(self.top, *question)
        if all(map(_OBJECT_ID.fullmatch, objects)):
            answers = self._answers
            answers[question] = answer
            while len(answers) > _MAX_CACHED or sum(map(len, answers.values())) > _MAX_CACHED_BYTES:
                del answers[next(iter(answers))]  # the one that was used least recently
        return answer

    async def _entries(self, command: str, *objects: str) -> list[str]:
        return os.fsdecode(await self._ask(command, *objects)).split("\0")[:-1]


def _ref(branch: str, private: bool = False) -> str:
    return f"refs/{branch}" if private else f"refs/heads/{branch}"
