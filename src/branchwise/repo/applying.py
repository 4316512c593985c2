"""Puts a node's whole change into the user's checkout, or changes nothing."""

import contextlib
from dataclasses import dataclass

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line, without_secrets
from branchwise.engine.tree import Node
from branchwise.repo import git
from branchwise.repo.git import snapshot
from branchwise.repo.git.branches import locate
from branchwise.repo.git.merging import merge
from branchwise.repo.git.repository import Repository
from branchwise.repo.preflight import some
from branchwise.runs.stored import Stored

_UNDER_WAY = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}


@dataclass(frozen=True)
class _Change:
    repository: Repository
    fork: str  # where the checkout and the baseline part; the baseline itself, without --from
    base: str
    commit: str

    async def onto(self, tree: str, what: str) -> str:
        """That tree with the change, and with whatever of the baseline it lacks."""
        start = self.base
        if self.fork != self.base:
            with_base = await merge(self.repository, self.fork, tree, self.base)
            start = self.base if with_base == (tree, []) else self.fork
        merged = await merge(self.repository, start, tree, self.commit)
        if merged.conflicts:
            raise _refusal(
                f"The change conflicts with {what}, in {some(merged.conflicts)}. Set that work"
                f" aside, or resolve it yourself: git diff {start[:12]} {self.commit[:12]}"
            )
        return merged.tree


def _refusal(cause: str) -> InputError:
    return InputError(f"Nothing was changed. {cause}")


async def apply(run: Stored, node: Node, message: str | None) -> str:
    """With a `message`, it also commits. Returns what was done, in words."""
    repository, base, commit = await locate(run), run.identity["base"], node.state["commit"]
    if await repository.lacking([base, commit]):
        raise _refusal(
            f"The commit of node {node.id} is gone from {repository.top}. `branchwise show --node"
            f" {node.id}` still has its diff."
        )
    head, fork = await repository.commit_of("HEAD"), None
    if head and run.identity.get("from"):
        fork = await repository.common_base(head, base)
    change = _Change(repository, fork or base, base, commit)
    if not (own := await repository.paths_changed(base, commit)):
        raise _refusal(f"Node {node.id} has the files that the run started from. Choose another.")
    paths = {*own, *await repository.paths_changed(change.fork, commit)}
    try:
        files = await snapshot.of_paths(repository, change.fork, paths)
    except Outage as error:
        raise _refusal(f"The files to change cannot be read: {error}") from None
    wanted = await change.onto(files, "your checkout")
    if message is not None:
        return await _commit(change, head, (files, wanted), message)
    if wanted == files:
        return f"Your checkout has the change of node {node.id} already."
    await _rewrite(repository, files, wanted)
    return f"Applied node {node.id}: {await repository.size(files, wanted)}."


async def _commit(change: _Change, head: str | None, files: tuple[str, str], message: str) -> str:
    """The last commit, the index and the files each get the change, and keep what else they had."""
    repository, top = change.repository, change.repository.top
    if head is None:
        raise _refusal("There is no commit to build on yet. Leave --commit out.")
    for name, work in _UNDER_WAY.items():
        if await repository.commit_of(name):
            raise _refusal(f"A {work} is under way. Finish it, or leave --commit out.")
    last = await repository.tree_of(head)
    tree = await change.onto(last, "your last commit, or needs uncommitted work")
    if tree == last:
        return "Your last commit has that change already."
    staged = await _staged(repository)
    index = await change.onto(staged, "what you have staged")
    new = await repository.commit(tree, [head], without_secrets(message), as_user=True)
    async with contextlib.AsyncExitStack() as undo:
        await _rewrite(repository, *files)
        undo.push_async_callback(_rewrite, repository, *reversed(files))
        await _patch(repository, staged, index, "--cached")
        undo.push_async_callback(_patch, repository, index, staged, "--cached")
        moved = await git.attempt(top, "update-ref", "-m", "branchwise apply", "HEAD", new, head)
        if not moved.ok:
            raise _refusal(f"git could not move your branch: {one_line(moved.output, 300)}")
        undo.pop_all()
    return f"Committed {new[:12]}: {message.splitlines()[0]} ({await repository.size(head, new)})."


async def _staged(repository: Repository) -> str:
    async with snapshot.copy_of_index(repository) as index:
        written = await git.attempt(repository.top, "write-tree", index=index)
    if not written.ok:
        raise _refusal("Your index holds a conflict. Resolve it, or leave --commit out.")
    return written.stdout.decode().strip()


async def _rewrite(repository: Repository, old: str, new: str) -> None:
    """git checks a whole patch first, but can still fail midway, as at a folder it cannot make."""
    try:
        await _patch(repository, old, new)
    except InputError as error:
        paths = await repository.paths_changed(old, new)
        try:
            await _patch(repository, await snapshot.of_paths(repository, old, paths), old)
        except (InputError, Outage):
            raise Outage(
                f"Only part of the change could be written, or undone. The files from before are in"
                f" git's tree {old}: {some(paths)}."
            ) from error
        raise


async def _patch(repository: Repository, old: str, new: str, *options: str) -> None:
    """It writes over no file that is in the way."""
    if old == new:
        return
    patch = (await repository.patch(old, new)).encode(errors="surrogateescape")
    done = await git.attempt(repository.top, "apply", "--whitespace=nowarn", *options, stdin=patch)
    if not done.ok:
        raise _refusal(f"git says: {one_line(done.output, 400)}")
