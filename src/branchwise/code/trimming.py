"""Take scratch files and by-products out of a change.

A new file stays if it is a test, if it may take the place of a deleted file, if the agent's summary
names it, if the rest of the change refers to it, or if the result is worse without it. A change
that the user's own commands make stays only if the result is worse without it. Running them on the
smaller change shows which.
"""

import itertools
import posixpath
import re
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from pathlib import Path

from branchwise.code.proposer import commit_once
from branchwise.engine.masking import without_secrets
from branchwise.engine.scope import Scope
from branchwise.env.base import Call
from branchwise.env.workspace import Workspace
from branchwise.repo import git, runners, summaries
from branchwise.repo.git import trees
from branchwise.repo.git.repository import File
from branchwise.repo.mentions import imported, mentioned
from branchwise.repo.paths import folders_of
from branchwise.repo.policy import EditPolicy
from branchwise.runs.attempt import FileNotes, combined_notes

IsAsGood = Callable[[Scope, Workspace], Awaitable[bool]]  # judges the commit of a fresh workspace
_MAX_RUNS = 12  # of the user's commands, for one change. Files that are then undecided stay.


class Trimmer:
    """Trim the commit of a workspace in which the user's commands have just run."""

    def __init__(self, policy: EditPolicy, scope: Scope, workspace: Workspace) -> None:
        self._policy, self._base, self._scope, self._workspace = (
            policy,
            workspace.shell.base,
            scope,
            workspace,
        )
        self._repository, self._whole = workspace.repository, workspace.head
        self._changes: dict[str, tuple[File | None, File | None]] = {}
        self._by_products: set[str] = set()  # which go only if the commands write them again
        self._tests_in_new_folders: dict[str, str] = {}  # each with that folder
        self._dropped: set[str] = set()
        self._tried: set[str] = set()  # trees

    async def trim(
        self, parent: str, summary: str, notes: FileNotes, is_as_good: IsAsGood
    ) -> tuple[str, str, FileNotes]:
        """Return the commit to keep, its summary and its notes. A new commit follows `parent`."""
        self._changes = await self._repository.changes(self._base, self._whole)
        doubtful = await self._doubtful(notes["wanted"])
        self._by_products = {*await self._written()} - doubtful
        commit, said = self._whole, summary
        pending = [sorted(doubtful | self._by_products)]
        while pending and pending[0] and len(self._tried) < _MAX_RUNS:
            paths = pending.pop(0)
            if self._gone_with(self._dropped.union(paths)) == self._gone_with(self._dropped):
                self._dropped.update(paths)
            elif smaller := await self._try_without(paths, parent, summary, is_as_good):
                commit, said = smaller
                self._dropped.update(paths)
            elif len(paths) > 1:
                pending += _halves(paths)
        if commit != self._whole and self._scope.step:
            await self._workspace.environment.worktrees.hold(self._scope.step.number, commit)
        gone = self._gone_with(self._dropped)
        kept = self._changes.keys() - gone
        wanted = [path for path in (*notes["wanted"], *doubtful) if path in kept]
        left_out = [path for path in notes["left_out"] if path not in kept] + self._short(gone)
        return commit, said, combined_notes(FileNotes(wanted=wanted, left_out=left_out))

    async def _doubtful(self, wanted: Collection[str]) -> set[str]:
        """Find the new files that nothing but a run of the commands could justify."""
        doubtful = {path for path, (old, _) in self._changes.items() if not old} - {*wanted}
        tests = self._policy.new_folders(list(filter(_is_test, doubtful)))
        self._tests_in_new_folders = {
            p: f for p, f in tests.items() if f and not runners.is_test(f)
        }
        doubtful -= tests.keys()
        if doubtful:
            doubtful -= await self._repository.renamed(self._base, self._whole)
            doubtful -= await self._successors(doubtful)
        everything = {*self._policy.existing, *self._changes}
        # A generated Makefile refers to all that is around it, which makes none of that wanted.
        data = {path for path, (old, _) in self._changes.items() if not (old or _is_source(path))}
        while doubtful:
            rest = await self._tree_without(doubtful | data)
            patch = await self._repository.patch(self._base, rest)
            added = "\n".join(re.findall(r"(?m)^\+(?!\+\+ )(.*)", patch))
            used = mentioned(added, doubtful, everything)
            used |= imported(added, self._policy.new_folders(doubtful))
            if not used:
                break
            doubtful -= used
        return doubtful

    async def _successors(self, new: set[str]) -> set[str]:
        """Find the new files that may be deleted ones, changed too much for git to see a rename.

        Such a file has the stem or the extension of a deleted one, or half of its words from them.
        """
        asked = ("diff-tree", "-r", "-M", "--diff-filter=D", "--name-only", "-z")
        deleted = await git.entries(self._repository.top, *asked, self._base, self._whole)
        if not deleted:
            return set()

        async def words(path: str) -> set[str]:
            file = next(filter(None, self._changes[path]))
            return set(re.findall(r"\w+", await self._repository.text(file) or ""))

        names = {part for path in deleted for part in _stem_and_extension(path)}
        found = {path for path in new if names.intersection(_stem_and_extension(path))}
        lost = {word for path in deleted for word in await words(path)}
        for path in new - found:
            if (own := await words(path)) and 2 * len(own & lost) >= len(own):
                found.add(path)
        return found

    async def _written(self) -> list[str]:
        """Find the changed files that the commands wrote, here or on the starting code."""

        task, workspace = Call(partial(_written_there, list(self._changes))), self._workspace
        look = partial(workspace.environment.run, task, workspace)
        here = await self._scope.once("written", self._whole, look)
        return [*here, *filter(self._policy.is_product, self._changes)]

    async def _try_without(
        self, paths: list[str], parent: str, summary: str, is_as_good: IsAsGood
    ) -> tuple[str, str] | None:
        """Return the smaller commit and its summary, unless one of these paths is needed."""
        repository, tree = self._repository, await self._tree_without(self._dropped.union(paths))
        if tree in self._tried:
            return None
        self._tried.add(tree)
        scope = self._scope.child(f"trim-{tree}")
        if summary == await summaries.of_diff(repository, parent, self._whole):
            summary = without_secrets(await summaries.of_diff(repository, parent, tree))

        async def commit() -> dict[str, str]:
            return {"commit": await repository.commit(tree, [parent], summaries.message(summary))}

        made = (await commit_once(scope, "trim", repository, commit))["commit"]
        workspace = self._workspace.environment.open(made, fresh=True)

        async def are_written_again() -> bool:
            suspects = self._by_products.intersection(paths)
            return all([await self._is_written_again(path, workspace) for path in suspects])

        may_go = await is_as_good(scope, workspace)
        may_go = may_go and await scope.once("written", made, are_written_again)
        await workspace.close()
        return (made, summary) if may_go else None

    async def _is_written_again(self, path: str, workspace: Workspace) -> bool:
        """Say whether the commands have made this change themselves, without the agent."""
        old, new = self._changes[path]
        is_known = self._policy.is_product(path) and not runners.is_code(path)
        versions = []
        if old and new and runners.is_code(path):
            versions = [await self._repository.content(version) for version in (old, new)]
        task = Call(partial(_is_written_there, path, versions, is_known))
        return await workspace.environment.run(task, workspace)

    async def _tree_without(self, paths: set[str]) -> str:
        before = {path: self._changes[path][0] for path in self._gone_with(paths)}
        return await trees.with_files(self._repository, self._whole, before)

    def _gone_with(self, paths: set[str]) -> set[str]:
        """Work out what goes if these paths do.

        A package keeps its `__init__.py` while it has other files. Tests go if the rest of their
        new folder does, since they have then come with something that was built or installed.
        """
        in_use = folders_of(self._changes.keys() - paths - self._tests_in_new_folders.keys())
        emptied = folders_of(paths) - in_use
        tests = {path for path, folder in self._tests_in_new_folders.items() if folder in emptied}
        packages = in_use - self._policy.folders
        markers = {folder + name for folder in packages for name in ("__init__.py", "py.typed")}
        return (paths - markers) | tests

    def _short(self, gone: set[str]) -> list[str]:
        """Name a new folder in place of its files, if they have all gone."""
        in_use = folders_of(self._changes.keys() - gone)
        folders = self._policy.new_folders(gone).items()
        return [folder if folder and folder not in in_use else path for path, folder in folders]


async def _written_there(paths: list[str], workspace: Workspace) -> list[str]:
    return workspace.worktree.written_since_commit(paths) if workspace.worktree else []


async def _is_written_there(
    path: str, versions: list[bytes], is_known: bool, workspace: Workspace
) -> bool:
    """`versions` are the old and the new code. If nothing has run here, `is_known` decides."""
    if (worktree := workspace.worktree) is None:
        return is_known
    if path not in await worktree.dirty_files():
        return False
    if not (versions and (file := worktree.path / path).is_file()):
        return True
    # A formatter writes code too, and the agent's own edit in such a file must stay.
    return _differs_only_where_written(versions[0], versions[1], file)


def _stem_and_extension(path: str) -> tuple[str, str]:
    return posixpath.splitext(posixpath.basename(path).lower())


def _is_source(path: str) -> bool:
    return runners.is_code(path) or path.endswith((".md", ".rst", ".html"))


def _is_test(path: str) -> bool:
    """A log is not a test, even if it is named like one."""
    return runners.is_test_program(path) and not runners.is_data(path)


def _halves(paths: list[str]) -> list[list[str]]:
    """Split sorted paths in two, between folders where there are several."""
    start = posixpath.commonprefix(paths).rfind("/") + 1
    groups = [list(g) for _, g in itertools.groupby(paths, lambda p: p[start:].partition("/")[0])]
    cut = sum(map(len, groups[: len(groups) // 2]))
    return [paths[:cut], paths[cut:]]


def _differs_only_where_written(start: bytes, ours: bytes, written: Path) -> bool:
    """Two runs of a generator may differ in a line, as in a time, but not in the other lines."""
    old = set(start.splitlines())
    mine, theirs = ours.splitlines(), written.read_bytes().splitlines()
    pairs = zip(mine, theirs, strict=False)
    return len(mine) == len(theirs) and all(a == b or b not in old for a, b in pairs)
