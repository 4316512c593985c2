"""Divide a change into parts that do not depend on each other, and build it without some of them.

No run can show that an edit is needless, since the code may need it on a path that nothing runs. So
two edits are in one part wherever their names suggest that one could rely on the other:

- One defines a name that the other uses, itself or through other code.
- The changed lines of one touch a variable, an attribute or a key that the other can reach.
- One adds a file and the other deletes one, as a rename does.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from branchwise.repo import git, runners
from branchwise.repo.blocks import Block, names_of_file, split, uncalled_words, words
from branchwise.repo.git import trees
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.paths import folders_of

_MAX_FILES, _MAX_EDITS = 100, 500  # A larger change is one part.
_MAX_BETWEEN = 100  # unchanged files through which names are followed


@dataclass(frozen=True, eq=False)
class Edit:
    """Hold neighbouring blocks of a file as they were and as they are. They may be the same."""

    path: str
    old: Sequence[Block]
    new: Sequence[Block]
    is_whole_file: bool = False

    @property
    def blocks(self) -> list[Block]:
        return [*self.new, *self.old]

    @property
    def is_change(self) -> bool:
        return self.is_whole_file or _text(self.old).strip() != _text(self.new).strip()

    @property
    def title(self) -> str:
        return "" if self.is_whole_file else self.blocks[0].title

    def changed_text(self) -> str:
        old, new = ({*_text(side).splitlines()} for side in (self.old, self.new))
        return b"\n".join(old ^ new).decode(errors="replace")

    def overlaps(self, other: "Edit") -> bool:
        """Say whether this edit and one between other commits are of the same code."""
        if self.path != other.path or self.is_whole_file or other.is_whole_file:
            return self.path == other.path
        these, those = ({block.key for block in edit.blocks} for edit in (self, other))
        return not these.isdisjoint(those)


Part = tuple[Edit, ...]


def _text(blocks: Iterable[Block]) -> bytes:
    return b"".join(block.text for block in blocks)


@dataclass(frozen=True)
class Change:
    repository: Repository
    commit: str
    files: dict[str, tuple[File | None, File | None]]
    edits: dict[str, list[Edit]]  # all through each file, so that unchanged code is there too
    modules: set[str]  # the names of the project's own

    @classmethod
    async def between(cls, repository: Repository, base: str, commit: str) -> "Change":
        files, edits = await repository.changes(base, commit), {}
        paths = {*await repository.files(base), *files}
        folders = {folder.split("/")[-2] for folder in folders_of(paths)}
        modules = folders.union(*(names_of_file(path) for path in paths if ".py" in path))
        for path, (old, new) in files.items():
            sides = [
                split(path, await repository.content(file), modules)
                if file and file.is_regular and len(files) <= _MAX_FILES
                else []
                for file in (old, new)
            ]
            found = list(_edits(path, *sides)) if old and new and old.mode == new.mode else []
            is_divisible = any(edit.is_change for edit in found)
            edits[path] = found if is_divisible else [Edit(path, sides[0], sides[1], True)]
        return cls(repository, commit, files, edits, modules)

    @property
    def changed(self) -> list[Edit]:
        return [edit for edits in self.edits.values() for edit in edits if edit.is_change]

    async def parts(self, is_subject: Callable[[str], bool], joins_callees: bool) -> list[Part]:
        """Group the edits. With `joins_callees`, those that one caller uses stay together.

        `is_subject` tells the project's code from the files that judge it.
        """
        if len(parts := self._grouped([], joins_callees)) < 2:
            return parts
        return self._grouped(await self._importers(is_subject), joins_callees)

    async def _importers(self, is_subject: Callable[[str], bool]) -> list[Edit]:
        """Read the unchanged code that names a changed file, directly or through other code."""
        repository, found, new = self.repository, list[str](), list(self.files)
        while new and len(found) < _MAX_BETWEEN:
            names = "|".join(sorted(name for path in new for name in names_of_file(path)))
            matches = await repository.files_matching(names, self.commit) if names else []
            code = (path for path in matches if runners.is_code(path) and is_subject(path))
            new = [path for path in code if path not in self.files and path not in found]
            found += new
        files = await repository.files(self.commit)
        return [
            Edit(path, [block], [block])
            for path in found[:_MAX_BETWEEN]
            for block in split(path, await repository.content(files[path]), self.modules)
        ]

    def _grouped(self, between: list[Edit], joins_callees: bool) -> list[Part]:
        everything = [edit for edits in self.edits.values() for edit in edits]
        changed = self.changed
        if len(self.files) > _MAX_FILES or len(changed) > _MAX_EDITS:
            return [tuple(changed)]
        code = _Code(everything + between)
        links = [code.relied_on_by(edit, changed) for edit in changed]
        if joins_callees:
            links += [code.used_by(edit) for edit in everything if not edit.is_change]
        added, deleted = ([e for e in changed if not self.files[e.path][side]] for side in (0, 1))
        links += [{*added, *deleted}] if added and deleted else []
        group_of = {edit: {edit} for edit in changed}
        for link in links:
            group = set[Edit]().union(*(group_of.get(edit, ()) for edit in link))
            group_of |= dict.fromkeys(group, group)
        in_order = (tuple(e for e in changed if e in group) for group in group_of.values())
        return list(dict.fromkeys(in_order))

    async def without(self, parts: Iterable[Part]) -> str:
        """Return the tree of the commit, with these parts undone."""
        undone, files = {edit for part in parts for edit in part}, {}
        for path in {edit.path for edit in undone}:
            edits, (files[path], new) = self.edits[path], self.files[path]
            if new and any(edit.is_change and edit not in undone for edit in edits):
                content, asked = _joined(edits, undone), ("hash-object", "-w", "--stdin")
                blob = await git.git(self.repository.top, *asked, stdin=content)
                files[path] = File(new.mode, blob)
        return await trees.with_files(self.repository, self.commit, files)


def _edits(path: str, old: list[Block], new: list[Block]) -> Iterator[Edit]:
    old_keys, new_keys = ([block.key for block in side] for side in (old, new))
    for kind, a, b, c, d in SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_opcodes():
        if kind == "replace":
            yield Edit(path, old[a:b], new[c:d])
            continue
        for pair in itertools.zip_longest(old[a:b], new[c:d]):
            before, after = ([block] if block else [] for block in pair)
            yield Edit(path, before, after)


def _joined(edits: list[Edit], undone: Collection[Edit]) -> bytes:
    """Write a file without some edits. Blank lines go with the edit before them."""
    content, is_undone = b"", False
    for edit in edits:
        is_undone = edit in undone if edit.is_change else is_undone
        text = _text(edit.old if is_undone else edit.new)
        content += b"\n" + text if text and content[-1:] not in b"\r\n" else text
    return content


class _Code:
    """Follow names through code, in its old and its new form."""

    def __init__(self, edits: list[Edit]) -> None:
        self._defining = defaultdict[str, set[Edit]](set)
        self._uses: dict[Edit, set[str]] = {}
        self._state = {edit: {n for b in edit.blocks for n in b.state} for edit in edits}
        for edit in edits:
            own = names_of_file(edit.path) if edit.is_whole_file else ()
            for name in set(own).union(*(block.defines for block in edit.blocks)):
                self._defining[name].add(edit)
            uses = self._uses[edit] = {name for block in edit.blocks for name in block.uses}
            # These words may be in a comment, a message or a document.
            uses |= {w for w in words(edit.changed_text()) if f"{edit.path}:{w}" not in uses}
        changed = (edit for edit in edits if edit.is_change)
        self._reach = {edit: self._reached(self._uses[edit]) | {edit} for edit in changed}
        self._seen = {edit: self._state_of(reach) for edit, reach in self._reach.items()}

    def used_by(self, edit: Edit) -> set[Edit]:
        return {other for name in self._uses[edit] for other in self._defining.get(name, ())}

    def relied_on_by(self, edit: Edit, changed: list[Edit]) -> set[Edit]:
        """Find the code that an edit uses, and the edits with which it shares state."""
        old, new = ({n for block in side for n in block.uses} for side in (edit.old, edit.new))
        touched = self._seen[edit] & uncalled_words(edit.changed_text())
        touched |= self._state_of(self._reached(old ^ new))
        return self._reach[edit] | {other for other in changed if touched & self._seen[other]}

    def _reached(self, names: set[str]) -> set[Edit]:
        found = set[Edit]()
        while new := {edit for name in names for edit in self._defining.get(name, ())} - found:
            found |= new
            names = {name for edit in new for name in self._uses[edit]}
        return found

    def _state_of(self, edits: Iterable[Edit]) -> set[str]:
        return {name for edit in edits for name in self._state[edit]}
