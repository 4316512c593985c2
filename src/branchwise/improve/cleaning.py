"""Deletes what a run has left in a repository, but for its best branch."""

import contextlib
from pathlib import Path

from branchwise.engine.journal.file import Journal
from branchwise.engine.text import plural
from branchwise.improve.branches import Branches, locate
from branchwise.improve.data import winner
from branchwise.repo import git
from branchwise.runs.stored import Stored


async def clean(folder: Path) -> str:
    with contextlib.closing(Journal(folder)):  # refuses while the run is going
        run = Stored.read(folder)
        if run.job != "improve":
            return "Only `improve` runs leave worktrees and branches. There is nothing to clean."
        repository, history, tree = await locate(run), run.history, run.history.tree
        branches = await Branches.of(repository, history)
        worktrees = branches.workspace([]).sweep()
        for step in history.open:
            await branches.let_go(step)
        # A leader that has had no verdict yet may still beat a confirmed winner.
        leading = None if run.status == "improved" else tree.objective.best(tree.nodes[1:])
        best = [winner(history), run.best, leading]
        winning = {node.state["branch"] for node in best if node}
        recorded = {(node.state["branch"], node.state["commit"]) for node in tree}
        # An open step may have made its branch, on its own commit or its parent's.
        edits = {r["result"]["commit"] for r in history.receipts.values() if r["what"] == "edit"}
        edits |= {tree[s.choice.parent].state["commit"] for s in history.open.values() if s.number}
        kept, deleted = [], 0
        for branch, commit in (await repository.branches(branches.prefix)).items():
            is_ours = (branch, commit) in recorded or commit in edits
            loses = is_ours and branch not in winning
            # git itself refuses to delete a branch that is checked out.
            if loses and (await git.attempt(repository.top, "branch", "-q", "-D", branch)).ok:
                deleted += 1
            else:
                kept.append(branch)
    removed = f"{plural(worktrees, 'worktree')} and {deleted} branch{'' if deleted == 1 else 'es'}"
    return f"Removed {removed}. Kept: {', '.join(kept) or 'none'}."
