"""Carry out `branchwise apply`: put a node's whole change into the checkout, or change nothing.

The files change first, then the index, and then the branch. Each of them is merged with the change
on its own, so after a kill the next `apply` does what is left.
"""

import contextlib
import json
import os
import shutil
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from branchwise.config import files
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.file import try_lock
from branchwise.engine.masking import without_secrets
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, some
from branchwise.repo import git
from branchwise.repo.disk import remove
from branchwise.repo.git import index, snapshot, trees
from branchwise.repo.git.branches import locate
from branchwise.repo.git.merging import aligned, lacking_since, merge, renames
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.transaction import Transaction
from branchwise.runs.stored import Stored

_OPERATIONS = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_MIN_FREE_BYTES = 2**20  # with less, a failure is put down to a full disk


class _RollbackFailed(Exception):
    """Report that an error left part of the change in the checkout, and the rollback failed."""


class _Change:
    """Merge a node's change into trees, and record the files that it has been merged into.

    git cannot always tell that such a file has the change already, and might add it twice.
    """

    def __init__(self, repository: Repository, fork: str, base: str, commit: str) -> None:
        """Take `fork` as the merge base of HEAD and `base`, from which it differs with --from."""
        self.repository, self.fork, self._base, self._commit = repository, fork, base, commit
        self._record = repository.own / "branchwise-applied.json"
        self._merged: list[list[str]] = []  # each with its path, mode and blob
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._merged = json.loads(self._record.read_bytes()).get(commit, [])

    async def onto(self, tree: str, what: str) -> str:
        """Return `tree` with the change, and with whatever of the baseline it lacks.

        `what` names the tree in the error about a conflict.
        """
        repository = self.repository
        ours, theirs = await repository.files(tree), await self._files_as_named_in(tree)
        known = {path: ours[path] for path, *file in self._merged if ours.get(path) == File(*file)}
        done = {path: file for path, file in known.items() if path in theirs}
        moves = await renames(repository, self.fork, self._commit)
        left_by_a_kill = dict.fromkeys(old for old in known if moves.get(old) in done)
        tree = await trees.with_files(
            repository, tree, {path: theirs[path] for path in done} | left_by_a_kill
        )
        start = await lacking_since(repository, self.fork, tree, self._base)
        merged = await merge(repository, start, tree, self._commit)
        if merged.conflicts:
            raise InputError(
                f"The change conflicts with {what}, in {some(merged.conflicts)}. Set that work"
                f" aside, or resolve it yourself: git diff {start[:12]} {self._commit[:12]}"
            )
        for path, (old, new) in (await repository.changes(tree, merged.tree)).items():
            if new and path in theirs and new != theirs[path]:
                self._merged.append([path, *new])
            elif old and path in moves:
                self._merged.append([path, *old])
        return await trees.with_files(repository, merged.tree, done)

    async def _files_as_named_in(self, tree: str) -> dict[str, File]:
        """List the node's files, under the names that the user has given them since."""
        sides = await aligned(self.repository, self.fork, tree, self._commit)
        return await self.repository.files(sides.theirs)

    def save_record(self) -> None:
        if self._merged:
            files.write(self._record, json.dumps({self._commit: self._merged}))


@dataclass(frozen=True)
class _Commit:
    """Hold the changes that --commit makes to the branch and the index."""

    old_head: str
    new_head: str
    old_index: str  # as a tree
    new_index: str


async def apply(run: Stored, node: Node, message: str | None) -> str:
    """Apply a node's change, commit it if there is a `message`, and return a summary."""
    repository = await locate(run)
    try:
        with _apply_lock(repository), _staging_folder(repository) as folder:
            return await _apply(repository, folder, run, node, message)
    except InputError as error:
        raise InputError(f"Nothing was changed. {error}") from None
    except (Outage, OSError) as error:
        raise Outage(f"Nothing was changed. {error}") from None
    except _RollbackFailed as error:
        raise Outage(
            f"Only part of the change is in your checkout, and your own work is safe. {error}."
            " Fix that, and run the same command again to finish."
        ) from None


async def _apply(
    repository: Repository, folder: Path, run: Stored, node: Node, message: str | None
) -> str:
    base, commit = run.identity["base"], node.state["commit"]
    if await repository.lacking([base, commit]):
        raise InputError(
            f"The commit of node {node.id} is gone from {repository.top}. `branchwise show --node"
            f" {node.id}` still has its diff."
        )
    head, fork = await repository.commit_of("HEAD"), None
    if head and run.identity.get("from"):
        fork = await repository.common_base(head, base)
    change = _Change(repository, fork or base, base, commit)
    if not (changed := await repository.paths_changed(base, commit)):
        raise InputError(f"Node {node.id} has the files that the run started from. Choose another.")
    paths = {*changed, *await repository.paths_changed(change.fork, commit)}
    paths |= await _moved_by_user(repository, change.fork, paths)
    transaction = Transaction(repository, folder, paths)
    present = await snapshot.of_paths(repository, change.fork, paths)
    wanted, committing = await change.onto(present, "your checkout"), None
    if message is None:
        if wanted == present:
            return f"Your checkout has the change of node {node.id} already."
        summary = f"Applied node {node.id}: {await repository.size(present, wanted)}."
    else:
        if (committing := await _commit(change, head, message)) is None:
            return "Your last commit has that change already."
        size = await repository.size(committing.old_head, committing.new_head)
        summary = f"Committed {committing.new_head[:12]}: {message.splitlines()[0]} ({size})."
    await transaction.prepare(present, wanted)
    change.save_record()
    with _uninterrupted():
        with _rollback_on_error() as undo:
            transaction.commit(undo)
            if committing:
                await _stage(repository, committing, undo)
                await _move_branch(repository, committing)
        transaction.remove_empty_folders()
    return summary


async def _moved_by_user(repository: Repository, fork: str, paths: set[str]) -> set[str]:
    """List both names of each file that the user has renamed, if one of `paths` is missing."""
    expected = paths.intersection(await repository.files(fork))
    if all(os.path.lexists(repository.top / path) for path in expected):
        return set()
    moves = await renames(repository, fork)
    return {*moves, *moves.values()}


async def _commit(change: _Change, head: str | None, message: str) -> _Commit | None:
    """Create the commit, on no branch yet. Return None if HEAD has the change already."""
    repository = change.repository
    if head is None:
        raise InputError("There is no commit to build on yet. Leave --commit out.")
    for name, operation in _OPERATIONS.items():
        if await repository.commit_of(name):
            raise InputError(f"A {operation} is in progress. Finish it, or leave --commit out.")
    last = await repository.tree_of(head)
    if (tree := await change.onto(last, "your last commit, or needs uncommitted work")) == last:
        return None
    if (lock := Path(f"{repository.index}.lock")).exists():
        raise InputError(f"{lock} exists. If no git command is running, delete it.")
    staged = await index.staged_tree(repository)
    new_index = await change.onto(staged, "what you have staged")
    new_head = await repository.commit(tree, [head], without_secrets(message), as_user=True)
    return _Commit(head, new_head, staged, new_index)


async def _stage(repository: Repository, commit: _Commit, undo: contextlib.ExitStack) -> None:
    saved = _saved_index(repository)
    if repository.index.exists():
        shutil.copy2(repository.index, saved)
        undo.callback(os.replace, saved, repository.index)
    await index.stage(repository, commit.old_index, commit.new_index)


async def _move_branch(repository: Repository, commit: _Commit) -> None:
    arguments = ("update-ref", "-m", "branchwise apply", "HEAD", commit.new_head, commit.old_head)
    try:
        await git.git(repository.top, *arguments)
    except Outage as error:
        # git may have been killed after it had moved the branch.
        if await repository.commit_of("HEAD") != commit.new_head:
            raise InputError(f"Your branch could not be moved. {error}") from None


def _saved_index(repository: Repository) -> Path:
    return repository.own / "branchwise-index"


@contextlib.contextmanager
def _apply_lock(repository: Repository) -> Iterator[None]:
    with (repository.own / "branchwise-apply.lock").open("a") as lock:
        if not try_lock(lock.fileno()):
            raise InputError("Another `branchwise apply` is running here. Wait for it to end.")
        yield


@contextlib.contextmanager
def _staging_folder(repository: Repository) -> Iterator[Path]:
    """Provide an empty folder on the checkout's file system, which a rename cannot leave."""
    is_inside = repository.own.is_relative_to(repository.top)
    folder = (repository.own if is_inside else repository.top) / ".branchwise-apply"
    remove(folder)  # in case an earlier `apply` was killed
    try:
        folder.mkdir(mode=0o700)
        (folder / ".gitignore").write_text("*\n")
        yield folder
    except (Outage, OSError) as error:
        # git may say only "unable to write file". Look now, before the cleanup frees space.
        if shutil.disk_usage(folder.parent).free >= _MIN_FREE_BYTES:
            raise
        raise Outage(
            f"The disk is full. Free some space, then run the command again. The error was: {error}"
        ) from None
    finally:
        for leftover in (folder, _saved_index(repository)):
            with contextlib.suppress(OSError):
                remove(leftover)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore signals such as Ctrl-C during the last step, after which the program ends anyway."""
    before = {number: signal.signal(number, lambda *_: None) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _rollback_on_error() -> Iterator[contextlib.ExitStack]:
    undo = contextlib.ExitStack()
    try:
        yield undo
    except BaseException:
        try:
            undo.close()
        except OSError as error:
            raise _RollbackFailed(one_line(str(error), 300)) from None
        raise
