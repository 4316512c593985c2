"""Find the tests that a change adds, so that the user's own tests can be run without them.

A runner loads all tests into one process, so a new test could alter what the old ones see.
"""

import posixpath
import re
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import NamedTuple

from branchwise.repo import runners
from branchwise.repo.git.repository import Repository

_IMPORTS = r"(import|from|require|include|use|mod|source)[^[:alnum:]_](.*[^[:alnum:]_])?"
_PYTEST_CAN_COLLECT = (".py", ".txt", ".rst", ".md")


class NewFiles(NamedTuple):
    tests: list[str]  # which are taken out of the workspace while the user's tests run
    collectable: list[str]  # other files, which pytest could be configured to take for tests


async def find(
    repository: Repository, base: str, commit: str, folder: str, unprotected: Collection[str]
) -> NewFiles:
    """Sort the files that `commit` adds to `base`. Those in `unprotected` are never tests."""
    changes = await repository.changes(base, commit)
    added = [path for path, (old, _) in changes.items() if not old and path not in unprotected]
    tests = [p for p in added if await _is_test(repository, commit, p, folder, changes)]
    others = (path for path in added if path not in tests)
    return NewFiles(tests, [path for path in others if path.endswith(_PYTEST_CAN_COLLECT)])


async def _is_test(
    repository: Repository, commit: str, path: str, folder: str, changed: Collection[str]
) -> bool:
    """Go by the path, unless the file is a module that the project's code needs."""
    if runners.is_test_program(path.removeprefix(folder)):
        importers = await _importers(repository, commit, path)
        return not any(each in changed and not runners.is_test(each) for each in importers)
    # unittest discovers every test*.py, though it may be a module such as testimonials.py.
    is_discovered = re.fullmatch(r"test.*\.py", posixpath.basename(path))
    return bool(is_discovered) and not await _importers(repository, commit, path)


async def _importers(repository: Repository, commit: str, path: str) -> list[str]:
    """List the files that import a module. A name that other files have proves nothing."""
    name = PurePosixPath(path).name.partition(".")[0]
    others = (other for other in await repository.files(commit) if other != path)
    if not re.fullmatch(r"[\w-]+", name) or any(name in re.split(r"[/.]", each) for each in others):
        return []
    importers = await repository.files_matching(f"{_IMPORTS}{name}([^[:alnum:]_]|$)", commit)
    return [each for each in importers if each != path and runners.is_code(each)]
