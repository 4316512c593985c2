"""Delete the worktrees and branches that a run left in a repository, except its best branches."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.journal.file import FILE_NAME, Journal
from branchwise.engine.text import plural
from branchwise.repo.git.branches import Branches, earlier, locate
from branchwise.repo.git.repository import Repository
from branchwise.runs.queue import is_queue, task_runs
from branchwise.runs.stored import Stored
from branchwise.runs.view import View


class _Cleaned(NamedTuple):
    worktrees: int
    branches: int
    kept: list[str]


async def clean(folder: Path, view_of: Callable[[Stored], View]) -> str:
    with contextlib.closing(Journal(folder)):  # refuses while the run is going
        whole = Stored.read(folder)
        runs = [task.run for task in task_runs(whole)] if is_queue(whole) else [whole]
        if whole.identity.get("history"):  # A bench has a search for each task and row.
            folders = (journal.parent for journal in folder.glob(f"tasks/*/{FILE_NAME}"))
            runs += [Stored.read(each) for each in folders if earlier(each, "solve").header]
        done = [await _clean(run, view_of(run)) for run in runs if run and "prefix" in run.identity]
    if not done:
        return "This run has made no worktrees or branches. There is nothing to clean."
    count, deleted = sum(each.worktrees for each in done), sum(each.branches for each in done)
    removed = f"{plural(count, 'worktree')} and {deleted} branch{'' if deleted == 1 else 'es'}"
    kept = ", ".join(branch for each in done for branch in each.kept)
    return f"Removed {removed}. Kept: {kept or 'none'}."


async def _clean(run: Stored, view: View) -> _Cleaned:
    repository, history, tree = await locate(run), run.history, run.history.tree
    branches = await Branches.of(repository, history)
    worktrees = branches.worktrees([])
    count = worktrees.sweep()
    for step in history.open:
        await worktrees.let_go(step)
    winning = {node.state["branch"] for node in view.worth_keeping(run) if node}
    recorded = {(node.state["branch"], node.state["commit"]) for node in tree}
    # An open step may have made its branch, on its own commit or its parent's.
    made = (r for r in history.receipts.values() if r["what"] in ("edit", "merge", "trim"))
    edits = {receipt["result"]["commit"] for receipt in made}
    edits |= {(step.input or {}).get("commit") for step in history.open.values()}
    edits |= {tree[s.choice.parent].state["commit"] for s in history.open.values() if s.number}
    kept, deleted = [], 0
    for branch, commit in (await repository.branches(branches.prefix)).items():
        is_ours = (branch, commit) in recorded or commit in edits
        loses = is_ours and branch not in winning
        if loses and await repository.delete_branch(branch, branches.private):
            deleted += 1
        else:
            kept.append(branch)
    return _Cleaned(count, deleted, kept)


async def discard(repository: Repository, folder: Path) -> None:
    """Delete all the branches of a run that has ended, and give up its claim to their prefix."""
    if not (history := earlier(folder, "solve")).header:
        return
    branches = await Branches.of(repository, history)
    claim = repository.common / branches.prefix
    if claim.is_file() and claim.read_text() == branches.tag:
        for step in history.open:
            await branches.worktrees([]).let_go(step)
        for branch in await repository.branches(branches.prefix):
            await repository.delete_branch(branch, branches.private)
        claim.unlink()
