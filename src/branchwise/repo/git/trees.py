"""Build git trees from other trees, in a scratch index that leaves the user's alone."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.git.repository import File, Repository


@contextlib.asynccontextmanager
async def index_of(repository: Repository, tree: str) -> AsyncIterator[Path]:
    """Provide a temporary index file that holds the tree."""
    with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
        index = Path(folder, "index")
        await git.git(repository.top, "read-tree", tree, index=index)
        yield index


def index_info(files: Mapping[str, File | None], like: str) -> bytes:
    """Encode files for `update-index -z --index-info`. `like` is any object id, for its length."""
    deleted = File("0", "0" * len(like))
    in_order = sorted(files, key=lambda path: files[path] is not None)  # deletions go first
    return git.listed(f"{' '.join(files[path] or deleted)}\t{path}" for path in in_order)


async def with_files(repository: Repository, tree: str, files: Mapping[str, File | None]) -> str:
    """Return the tree with these files in place of its own. None deletes one."""
    if not files:
        return tree
    async with index_of(repository, tree) as index:
        arguments, entries = ("update-index", "-z", "--index-info"), index_info(files, tree)
        await git.git(repository.top, *arguments, stdin=entries, index=index)
        return await git.git(repository.top, "write-tree", index=index)
