"""The user's files as they are, as a commit. Their index and their branch stay as they were."""

import contextlib
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.holdout import within


@contextlib.asynccontextmanager
async def copy_of_index(repository: Repository) -> AsyncIterator[Path]:
    asked = ("rev-parse", "--path-format=absolute", "--git-path", "index")
    own = Path(await git.git(repository.top, *asked))
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index = Path(folder, "index")
        if own.exists():
            shutil.copy2(own, index)  # with its time, by which git tells what may have changed
        yield index


async def take(repository: Repository, leaving: Collection[Path]) -> str:
    """With new files too, but none that is ignored, a dot file, or in one of these places."""
    top, head = repository.top, await repository.commit_of("HEAD")
    left = [str(place.relative_to(top)) for place in leaving if place.is_relative_to(top)]
    untracked = await git.entries(top, "ls-files", "-z", "--others", "--exclude-standard")
    left += [path.rpartition("/")[0] for path in untracked if path.endswith("/pyvenv.cfg")]
    new = [path for path in untracked if _is_ordinary(path, left)]
    async with copy_of_index(repository) as index:
        await git.git(top, "add", "--update", index=index)
        await git.git(
            top, "update-index", "--add", "-z", "--stdin", stdin=git.listed(new), index=index
        )
        tree = await git.git(top, "write-tree", index=index)
    if head and tree == await repository.tree_of(head):
        return head
    return await repository.commit(tree, [head] if head else [], "Uncommitted work\n")


async def of_paths(repository: Repository, base: str, paths: Collection[str]) -> str:
    """The tree of `base`, but with these paths as they are in the user's checkout."""
    top = repository.top
    files = [path for path in paths if (top / path).is_symlink() or not (top / path).is_dir()]
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index, options = Path(folder, "index"), ("--add", "--remove", "--replace", "-z", "--stdin")
        await git.git(top, "read-tree", base, index=index)
        await git.git(top, "update-index", *options, stdin=git.listed(files), index=index)
        return await git.git(top, "write-tree", index=index)


def _is_ordinary(path: str, left: Collection[str]) -> bool:
    is_repository, is_dotted = path.endswith("/"), "/." in f"/{path}"
    return not (is_repository or is_dotted or any(within(path, place) for place in left))
