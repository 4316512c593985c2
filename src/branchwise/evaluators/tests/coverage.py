"""Find which test modules call each Python function, and which functions a commit changes."""

import ast
import contextlib
import json
import posixpath
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from branchwise.env.workspace import Workspace
from branchwise.evaluators.tests.check import Check
from branchwise.evaluators.tests.recording import hooks_folder, reports_at
from branchwise.repo.git.repository import Repository

Changes = dict[str, set[str]]  # the functions' names by path. An empty set means the whole file.
_MAX_LINE = 10_000
_PROSE = (".md", ".rst")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Coverage(TypedDict):
    modules: list[str]  # of tests
    seconds: list[float]  # that each of them took
    callers: dict[str, dict[str, str]]  # by path and function: a bit for each module, in hex


@dataclass(frozen=True)
class CoverageCheck:
    """The task of running the check while its runners record the calls of each test module."""

    check: Check

    async def __call__(self, workspace: Workspace) -> Coverage:
        traced = replace(self.check.selection, is_traced=True)
        test_run = await replace(self.check, selection=traced)(workspace)
        if test_run["status"] is None or test_run["unfinished"]:
            return self.failed(test_run["ending"])
        files = await workspace.repository.files(workspace.head)
        seconds, callers = (
            defaultdict[str, float](float),
            defaultdict[tuple[str, str], set[str]](set),
        )
        for report in reports_at(await hooks_folder(workspace), "reports/calls.*"):
            for event in _events(report):
                match event:
                    case [str(module), float(spent) | int(spent)] if 0 <= spent < 1e9:
                        seconds[module] += spent
                    case [str(module), str(path), str(name)]:
                        callers[posixpath.normpath(path), name].add(module)
        bits = {module: 1 << number for number, module in enumerate(seconds)}
        masks = defaultdict[str, dict[str, str]](dict)
        for (path, name), modules in callers.items():
            if path in files:
                masks[path][name] = f"{sum(bits.get(module, 0) for module in modules):x}"
        rounded = [round(spent, 2) for spent in seconds.values()]
        return Coverage(modules=list(seconds), seconds=rounded, callers=dict(masks))

    def failed(self, cause: str) -> Coverage:
        return Coverage(modules=[], seconds=[], callers={})


def _events(report: Path) -> Iterator[object]:
    """Read a report with care, since the check could have written anything there."""
    with contextlib.suppress(OSError), report.open("rb") as file:
        while line := file.readline(_MAX_LINE):
            with contextlib.suppress(ValueError, RecursionError):
                yield json.loads(line)


def covering(coverage: Coverage, changes: Changes) -> set[str] | None:
    """Select the test modules that cover these changes. Return None if a file has none."""
    mask = 0
    for path, names in changes.items():
        if not (callers := coverage["callers"].get(path)):
            return None
        for name in names & callers.keys() or callers:
            mask |= int(callers[name], 16)
    return {module for number, module in enumerate(coverage["modules"]) if mask >> number & 1}


async def changed_functions(
    repository: Repository, base: str, commit: str, ignored: Collection[str]
) -> Changes | None:
    """Find what a commit changes. Return None if that is something other than Python code."""
    changes = Changes()
    for path, (old, new) in (await repository.changes(base, commit)).items():
        if path in ignored or path.endswith(_PROSE):
            continue
        if not path.endswith(".py"):
            return None
        if old:  # A new module is reached only through a change to an old one.
            after = await repository.text(new) if new else ""
            changes[path] = _changed_in(await repository.text(old) or "", after or "")
    return changes


def _changed_in(before: str, after: str) -> set[str]:
    """Name the functions that differ, or none if something outside functions differs too."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            old, new = ast.parse(before), ast.parse(after)
        functions = _functions(old) ^ _functions(new)
        was, now = set(_outline(old)), set(_outline(new))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    # An added import or helper takes effect through the functions that use it.
    additions = (node for node in new.body if isinstance(node, (ast.Import, ast.ImportFrom)))
    harmless = {*map(ast.dump, additions), *(n.name for n in new.body if isinstance(n, _FUNCTIONS))}
    return {name for name, _ in functions} if was <= now <= was | harmless else set()


def _functions(module: ast.Module) -> set[tuple[str, str]]:
    return {(n.name, ast.dump(n)) for n in ast.walk(module) if isinstance(n, _FUNCTIONS)}


def _outline(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[str]:
    """Describe each statement outside functions. A function is described by its name alone."""
    for node in scope.body:
        if isinstance(node, _FUNCTIONS):
            yield prefix + node.name
        elif isinstance(node, ast.ClassDef):
            header = [*node.bases, *node.keywords, *node.decorator_list]
            yield from _outline(node, f"{prefix}{node.name}{list(map(ast.dump, header))}.")
        else:
            yield prefix + ast.dump(node)
