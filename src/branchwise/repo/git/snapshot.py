"""The user's files as they are, as a commit. Their index and their branch stay as they were."""

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.holdout import within


async def take(repository: Repository, leaving: Collection[Path]) -> str:
    """With new files too, but none that is ignored, a dot file, or in one of these places."""
    top, head = repository.top, await repository.commit_of("HEAD")
    left = [str(place.relative_to(top)) for place in leaving if place.is_relative_to(top)]
    untracked = await git.entries(top, "ls-files", "-z", "--others", "--exclude-standard")
    left += [path.rpartition("/")[0] for path in untracked if path.endswith("/pyvenv.cfg")]
    new = [path for path in untracked if _is_ordinary(path, left)]
    own = Path(await git.git(top, "rev-parse", "--path-format=absolute", "--git-path", "index"))
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index = Path(folder, "index")
        if own.exists():
            shutil.copy2(own, index)  # with its time, by which git tells what may have changed
        await git.git(top, "add", "--update", index=index)
        await git.git(
            top, "update-index", "--add", "-z", "--stdin", stdin=git.listed(new), index=index
        )
        tree = await git.git(top, "write-tree", index=index)
    if head and tree == await repository.tree_of(head):
        return head
    parent = ["-p", head] if head else []
    return await git.git(
        top, "commit-tree", "--no-gpg-sign", *parent, "-m", "Uncommitted work", tree
    )


def _is_ordinary(path: str, left: Collection[str]) -> bool:
    is_repository, is_dotted = path.endswith("/"), "/." in f"/{path}"
    return not (is_repository or is_dotted or any(within(path, place) for place in left))
