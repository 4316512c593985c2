"""Split a change into its fix and its tests, so that each can be tried with another's."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from branchwise.repo import inline_tests, new_tests, runners
from branchwise.repo.git import trees
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.policy import EditPolicy
from branchwise.repo.shell_words import words

Files = Mapping[str, File | None]  # None: the file is deleted
# A line that a new test may have to change: an import, or one that holds only a list of names.
_IMPORT_OR_LIST = re.compile(r".*\b(import|require|use|using|include)\b.*|\s*(\w+,\s*)*\w*[\s)}]*")


class Split(NamedTuple):
    fix: str  # a commit in which the user's tests are as they were at the start
    tests: Files


async def split(
    repository: Repository, policy: EditPolicy, base: str, commit: str, test_command: str = ""
) -> Split:
    """Sort the files that `commit` changes.

    If none lies among the tests, the new ones that `test_command` names are taken for tests.
    """
    changes = await repository.changes(base, commit)
    spelt = (word.partition("::")[0] for word in words(test_command))
    named = {posixpath.normpath(posixpath.join(policy.folder, word)) for word in spelt}
    needed = policy.needed_by_tests()
    added = (await new_tests.find(repository, base, commit, policy.folder, ())).tests

    def is_test(path: str) -> bool:
        if path in needed and not runners.is_test(posixpath.basename(path)):
            return False  # --edit names it, so it is code that only lies among the tests.
        if path in policy.existing:
            return policy.is_test(path)
        return path in added or (policy.is_test(path) and not runners.is_code(path))

    tests = {path: new for path, (_, new) in changes.items() if is_test(path)}
    tests = tests or {p: new for p, (old, new) in changes.items() if p in named and not old}
    kept = {*needed, *policy.editable_tests()}
    originals = {path: changes[path][0] for path in tests if path not in kept}
    return Split(await with_files(repository, base, commit, originals), tests)


async def with_files(
    repository: Repository, base: str, commit: str, files: Files, message: str = "Try a change"
) -> str:
    """Return a commit that is like `commit` but for these files. A new one follows `base`."""
    if not files:
        return commit
    tree = await trees.with_files(repository, commit, files)
    is_base = tree == await repository.tree_of(base)
    return base if is_base else await repository.commit(tree, [base], message)


async def rewritten(repository: Repository, base: str, tests: Files) -> list[str]:
    """List the existing files in which `tests` do more than add tests and import more names."""
    existing, found = await repository.files(base), []
    for path in sorted(tests.keys() & existing.keys()):
        files = existing[path], tests[path]
        old, new = [(file and await repository.text(file)) or "" for file in files]
        removed = Counter(old.splitlines()) - Counter(new.splitlines())
        has_lost = not all(map(_IMPORT_OR_LIST.fullmatch, removed))
        if has_lost or inline_tests.changed_test(path, old, new, None, runs_doctests=False):
            found.append(path)
    return found
