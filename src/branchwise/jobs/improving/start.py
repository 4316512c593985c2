"""Where a run starts: at HEAD, or with --from at a commit or at an earlier run's winner."""

from branchwise.code.digest import digest
from branchwise.code.project import stored_base
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.text import clip
from branchwise.repo.git.repository import Repository
from branchwise.runs import folders
from branchwise.runs.experiment import standing
from branchwise.runs.stored import Stored

_MOST_LEARNT = 4000  # characters, over any chain of runs


async def starting_point(
    repository: Repository, ref: str | None, stored: History
) -> tuple[str, str]:
    """The baseline's commit, and what the run that made it had learnt."""
    if base := await stored_base(repository, stored):
        return base, stored.header["identity"].get("learnt", "")
    if ref is None:
        return await repository.head(), ""
    if commit := await repository.commit_of(ref):
        return commit, ""
    try:
        folder = folders.find(ref)
    except InputError:
        raise InputError(
            f"--from {ref!r} names no commit in {repository.top}, and no run. `git branch` and"
            " `branchwise runs` list them."
        ) from None
    return await _winner_of(repository, Stored.read(folder))


async def _winner_of(repository: Repository, run: Stored) -> tuple[str, str]:
    tree, name = run.history.tree, run.folder.name
    if not (end := standing(run.history.ends)):
        raise InputError(f"The run {name} has no confirmed winner. Give --from a branch instead.")
    winner = tree[end["best"]]
    if await repository.lacking([commit := winner.state["commit"]]):
        raise InputError(
            f"The winner of {name} is not in {repository.top}. Fetch {winner.state['branch']}."
        )
    own = f"From an earlier run:\n{digest(tree, winner)}"
    return commit, clip(f"{own}\n{run.identity.get('learnt', '')}".strip(), _MOST_LEARNT)
