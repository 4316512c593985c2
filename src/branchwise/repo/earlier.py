"""Describe what `apply` brings besides a run's own change, if the run began with --from."""

from typing import TypedDict

from branchwise.engine.masking import without_secrets
from branchwise.repo import git, summaries
from branchwise.repo.git.merging import lacking_since
from branchwise.repo.git.repository import Repository

_MAX_COMMITS = 200


class Earlier(TypedDict):
    start: str  # the commit from which the whole diff begins
    size: str  # of that diff
    changes: list[str]  # between that commit and the baseline, oldest first


async def earlier_changes(repository: Repository, base: str, commit: str) -> Earlier | None:
    """Read the changes of the baseline that the user's HEAD lacks. Return None if it lacks none."""
    head = await repository.commit_of("HEAD")
    if not head or not (fork := await repository.common_base(head, base)):
        return None
    if await lacking_since(repository, fork, await repository.tree_of(head), base) == base:
        return None
    options = (f"-{_MAX_COMMITS}", "--no-merges", "--topo-order", "--format=%x00%cn%x00%B%x00")
    fields = await git.entries(repository.top, "rev-list", *options, base, f"^{head}", "--")
    changes: list[str] = []
    for committer, message in zip(fields[1::3], fields[2::3], strict=True):
        is_ours = committer == git.AUTHOR
        changes[:0] = summaries.in_message(message) if is_ours else message.splitlines()[:1]
    changes = list(dict.fromkeys(map(without_secrets, changes)))
    return Earlier(start=fork, size=await repository.size(fork, commit), changes=changes)
