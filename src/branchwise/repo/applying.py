"""Carry out `branchwise apply`: put a node's whole change into the checkout, or change nothing.

The files change first, then the index, and then the branch. Each of them is merged with the change
on its own, so after a kill the next `apply` does what is left.
"""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.file import try_lock
from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.repo import git
from branchwise.repo.change import Change
from branchwise.repo.disk import remove
from branchwise.repo.git import index, snapshot
from branchwise.repo.git.branches import locate
from branchwise.repo.git.merging import renames, with_work
from branchwise.repo.git.repository import Repository
from branchwise.repo.transaction import Transaction
from branchwise.runs.stored import Stored

_OPERATIONS = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_MIN_FREE_BYTES = 2**20  # with less, a failure is put down to a full disk


class _RollbackFailed(Exception):
    """Report that an error left part of the change in the checkout, and the rollback failed."""


class NewCommit(NamedTuple):
    """A commit of the change that is on no branch yet."""

    id: str
    parent: str
    proposed: str  # its tree before the hooks ran
    own_work: tuple[str, str]  # two trees, between which lies the user's work that it includes


class Committer(Protocol):
    async def __call__(self, change: Change, parent: str, ref: str | None) -> NewCommit:
        """Commit the change, as on the branch `ref`, but without moving that."""


class _Staging(NamedTuple):
    commit: NewCommit
    old_index: str  # as a tree
    new_index: str


async def apply(run: Stored, node: Node, committer: Committer | None) -> str:
    """Apply a node's change, commit it if there is a `committer`, and return a summary."""
    repository = await locate(run)
    try:
        with _apply_lock(repository), _staging_folder(repository) as folder:
            return await _apply(await Change.of(repository, run, node), folder, node, committer)
    except InputError as error:
        raise InputError(f"Nothing was changed. {error}") from None
    except (Outage, OSError) as error:
        raise Outage(f"Nothing was changed. {error}") from None
    except _RollbackFailed as error:
        raise Outage(
            f"Only part of the change is in your checkout, and your own work is safe. {error}."
            " Fix that, and run the same command again to finish."
        ) from None


async def _apply(change: Change, folder: Path, node: Node, committer: Committer | None) -> str:
    repository, paths, staging = change.repository, await change.paths(), None
    paths |= await _moved_by_user(repository, change.fork, paths)
    transaction = Transaction(repository, folder, paths)
    present = await snapshot.of_paths(repository, change.fork, paths)
    wanted = await change.onto(present, "your checkout")
    if committer is None:
        if wanted == present:
            return f"Your checkout has the change of node {node.id} already."
        summary = f"Applied node {node.id}: {await repository.size(present, wanted)}."
    else:
        if (staging := await _commit(change, committer)) is None:
            return "Your last commit has that change already."
        proposed, tree = staging.commit.proposed, await repository.tree_of(staging.commit.id)
        if rewritten := await repository.paths_changed(proposed, tree):
            transaction = Transaction(repository, folder, paths := paths.union(rewritten))
            present = await snapshot.of_paths(repository, change.fork, paths)
            wanted = await change.onto(present, "your checkout")
            wanted = await change.with_rewrites(wanted, proposed, tree)
        summary = f"Committed {await described(repository, staging.commit.id)}."
    await transaction.prepare(present, wanted)
    change.save_record()
    with _uninterrupted():
        with _rollback_on_error() as undo:
            transaction.commit(undo)
            if staging:
                await _stage(repository, staging, undo)
                await _move_branch(repository, staging.commit)
        transaction.remove_empty_folders()
    return summary


async def described(repository: Repository, commit: str) -> str:
    subject = (await repository.message(commit)).partition("\n")[0]
    return f"{commit[:12]}: {subject} ({await repository.size(f'{commit}^', commit)})"


async def _moved_by_user(repository: Repository, fork: str, paths: set[str]) -> set[str]:
    """List both names of each file that the user has renamed, if one of `paths` is missing."""
    expected = paths.intersection(await repository.files(fork))
    if all(os.path.lexists(repository.top / path) for path in expected):
        return set()
    moves = await renames(repository, fork)
    return {*moves, *moves.values()}


async def _commit(change: Change, committer: Committer) -> _Staging | None:
    """Create the commit, on no branch yet. Return None if HEAD has the change already."""
    repository = change.repository
    if (head := await repository.commit_of("HEAD")) is None:
        raise InputError("There is no commit to build on yet. Leave --commit out.")
    for name, operation in _OPERATIONS.items():
        if await repository.commit_of(name):
            raise InputError(f"A {operation} is in progress. Finish it, or leave --commit out.")
    if await change.is_in(await repository.tree_of(head)):
        return None
    if (lock := Path(f"{repository.index}.lock")).exists():
        raise InputError(f"{lock} exists. If no git command is running, delete it.")
    ref = await repository.current_branch()
    commit = await committer(change, head, ref)
    if await repository.current_branch() != ref:
        raise InputError("You have switched to another branch just now. Try again.")
    staged, tree = await index.staged_tree(repository), await repository.tree_of(commit.id)
    new_index = await with_work(repository, staged, *commit.own_work)
    new_index = await change.onto(new_index, "what you have staged")
    await change.with_rewrites(commit.proposed, commit.proposed, tree)  # for the record
    return _Staging(commit, staged, await change.with_rewrites(new_index, commit.proposed, tree))


async def _stage(repository: Repository, staging: _Staging, undo: contextlib.ExitStack) -> None:
    saved = _saved_index(repository)
    if repository.index.exists():
        shutil.copy2(repository.index, saved)
        undo.callback(os.replace, saved, repository.index)
    await index.stage(repository, staging.old_index, staging.new_index)


async def _move_branch(repository: Repository, commit: NewCommit) -> None:
    arguments = ("update-ref", "-m", "branchwise apply", "HEAD", commit.id, commit.parent)
    try:
        await git.git(repository.top, *arguments)
    except Outage as error:
        # git may have been killed after it had moved the branch.
        if await repository.commit_of("HEAD") != commit.id:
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
