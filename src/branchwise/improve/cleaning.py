"""Deletes what a run has left in a repository, but for its best branch."""

import contextlib
from pathlib import Path

from branchwise.engine.journal.file import Journal
from branchwise.engine.journal.history import History
from branchwise.engine.text import plural
from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Workspace


async def clean(folder: Path) -> str:
    with contextlib.closing(Journal(folder)):  # refuses while the run is going
        history = History.read(folder)
        if history.header.get("job") != "improve":
            return "Only `improve` runs leave worktrees and branches. There is nothing to clean."
        identity, tree = history.header["identity"], history.tree
        repository = await Repository.find(Path(identity["repository"]))
        worktrees = Workspace(repository, identity["tag"], []).sweep()
        best = next((node for node in tree.top(2) if node.id), None)
        ours = {node.state["commit"] for node in tree}
        kept, deleted = [], 0
        for branch, committer in (await repository.branches(identity["prefix"])).items():
            # git itself refuses to delete a branch that is checked out.
            untouched = committer == git.AUTHOR or await repository.commit_of(branch) in ours
            loses = untouched and not (best and branch == best.state["branch"])
            if loses and (await git.attempt(repository.top, "branch", "-q", "-D", branch)).ok:
                deleted += 1
            else:
                kept.append(branch)
    branches = f"{deleted} branch{'' if deleted == 1 else 'es'}"
    return (
        f"Removed {plural(worktrees, 'worktree')} and {branches}. Kept:"
        f" {', '.join(kept) or 'none'}."
    )
