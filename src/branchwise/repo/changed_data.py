"""Point out a result's changes to data files that its tests or its metric may read.

Such a file is not protected if it lies outside the tests' folders. It may hold expected answers or
a benchmark's input, but it may as well be the very file to fix, so only the user can judge.
"""

import posixpath
import re

from branchwise.repo import runners
from branchwise.repo.git.repository import Repository
from branchwise.repo.mentions import mentioned
from branchwise.repo.policy import EditPolicy

_MAX_FILES = 100  # changed ones that are looked for


async def warnings(repository: Repository, policy: EditPolicy, base: str, commit: str) -> list[str]:
    """Warn of each changed file that is no code, and that a test or a protected script names."""
    changed = [
        path
        for path in await repository.paths_changed(base, commit)
        if path in policy.existing and policy.is_editable(path)
        if not (runners.is_code(path) or path in policy.unprotected)
    ][:_MAX_FILES]
    if not changed:
        return []
    # The pattern only narrows the files to read, so a wildcard can stand for any special character.
    names = (re.sub(r"[^A-Za-z0-9_]+", ".+", posixpath.basename(path)) for path in changed)
    files, readers = await repository.files(base), dict[str, str]()
    for script in await repository.files_matching("|".join(names), base):
        if runners.is_code(script) and policy.is_protected(script):
            text = await repository.text(files[script]) or ""
            for path in mentioned(text, changed, ()):
                readers.setdefault(path, script)
    return [
        f"The result changes {path}, which {script} names. If that file holds expected answers or a"
        " benchmark's input, start again with it in --protect."
        for path, script in sorted(readers.items())
    ]
