"""Find the tests that a change adds, so that the user's own tests can be run without them.

A runner loads all tests into one process, so a new test could alter what the old ones see.
"""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from branchwise.repo import runners
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import folders_above

_PYTEST_CAN_COLLECT = (".py", ".txt", ".rst", ".md")
_COMMENT = re.compile(r"(?ms)/\*.*?\*/|(?:^|\s)(?://|#(?! *include|\[))[^\n]*")
_RUST_MODULE = re.compile(r"\bmod (\w+);")
_QUOTED_IMPORT = re.compile(r"""\b(?:from|import|require\w*|include)[ (]*["']([^"'\n]+)["']""")


class NewFiles(NamedTuple):
    tests: list[str]  # which are taken out of the workspace while the user's tests run
    collectable: list[str]  # other files, which pytest could be configured to take for tests


async def find(
    repository: Repository, base: str, commit: str, folder: str, needed: Collection[str]
) -> NewFiles:
    """Sort the files that `commit` adds to `base`. Those in `needed` are never taken out."""
    added = [path for path, (old, _) in (await repository.changes(base, commit)).items() if not old]
    tests = [p for p in added if p not in needed and await _is_test(repository, commit, p, folder)]
    others = (path for path in added if path not in tests)
    return NewFiles(tests, [path for path in others if path.endswith(_PYTEST_CAN_COLLECT)])


async def _is_test(repository: Repository, commit: str, path: str, folder: str) -> bool:
    """Go by the path, unless the file is a module that the project's code imports."""
    if runners.is_test_program(path.removeprefix(folder)):
        importers = await _importers(repository, commit, path)
        return all(runners.is_test(importer.removeprefix(folder)) for importer in importers)
    # unittest discovers every test*.py, though it may be a module such as testimonials.py.
    is_discovered = re.fullmatch(r"test.*\.py", posixpath.basename(path))
    return bool(is_discovered) and not await _importers(repository, commit, path)


async def _importers(repository: Repository, commit: str, path: str) -> list[str]:
    module = PurePosixPath(path).with_suffix("")
    module = module.parent if module.name in ("__init__", "index", "mod") else module
    files, importers = await repository.files(commit), []
    for other in await repository.files_matching(re.sub(r"\W", ".", module.name), commit):
        if other != path and runners.is_code(other):
            imported = map(posixpath.normpath, _imports(other, await repository.text(files[other])))
            importers += [other] if {path, str(module)}.intersection(imported) else []
    return importers


def _imports(path: str, text: str | None) -> Iterator[str]:
    """Yield the paths, perhaps without an extension, that a file's import statements may mean."""
    folder, code = posixpath.dirname(path), _COMMENT.sub("", text or "")
    if path.endswith(".py"):
        roots = ["", "src/", *folders_above(path)]
        yield from (root + name for name in _python_imports(text or "") for root in roots)
    elif path.endswith(".rs"):
        for name in _RUST_MODULE.findall(code):
            yield from (posixpath.join(folder, name), f"{path.removesuffix('.rs')}/{name}")
    else:
        for name in _QUOTED_IMPORT.findall(code):
            target = posixpath.join(folder, name)
            yield from (target, target.removesuffix(".js"))  # TypeScript imports x.ts as x.js


def _python_imports(text: str) -> list[str]:
    try:
        statements = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    names = []
    for statement in statements:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            package = statement.module or ""
            names += [package, *(f"{package}.{alias.name}" for alias in statement.names)]
    return [name.strip(".").replace(".", "/") for name in names]
