"""Tell whether a check that ran no test was stopped by the project's code, or by something else.

Only the first kind can be patched. A refusal needs evidence, so what stays unclear is accepted.
"""

import contextlib
import json
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from branchwise.env import denials, toolchains
from branchwise.env.base import Environment
from branchwise.env.permissions import UNRESTRICTED
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace, WorkspaceTask
from branchwise.evaluators.tests import known_runners
from branchwise.evaluators.tests.check import Check, TestRun
from branchwise.repo import runners

_ERROR = re.compile(r"(?i)err(or|!)|fail|fatal|cannot|can't|could not|not found|no such|no tests")
# Go cites the line of the import, as if the code were at fault.
_NO_DOWNLOAD = re.compile(r"module lookup disabled by GOPROXY|https?://\S+/@v/\S+: ")
_MANIFEST = re.compile(r"(^|/)(package\.json|pyproject\.toml|[^/]*requirements[^/]*\.txt)$")
_MAX_MANIFESTS = 50


@dataclass(frozen=True)
class _WithEmpty:
    """The task of running the check with nothing in these files."""

    check: Check
    paths: Sequence[str]

    async def __call__(self, workspace: Workspace) -> TestRun:
        for path in self.paths:
            await workspace.write(path, b"")
        return await self.check(workspace)

    def failed(self, cause: str) -> TestRun:
        return self.check.failed(cause)


class NeverRan:
    def __init__(self, project: Project, environment: Environment, check: Check) -> None:
        self._project, self._environment, self._check = project, environment, check
        self._policy = project.policy

    @cached_property
    def _editable(self) -> list[str]:
        """The files that may change, but no list of dependencies, which any tool may cite."""
        editable = (path for path in self._policy.existing if not self._policy.objection(path))
        return [
            path for path in editable if runners.is_code(path) or not toolchains.used_by([path])
        ]

    def blames_editable_code(self, start: TestRun) -> bool:
        return _cites(start, filter(runners.is_code, self._editable))

    def blames_the_code(self, start: TestRun) -> bool:
        """Say whether an error cites a file that a patch could change, or a test that uses one."""
        tests = filter(runners.is_test_program, self._policy.existing)
        return _cites(start, [*self._editable, *tests, *self._policy.unprotected])

    def cannot_download(self, start: TestRun) -> bool:
        return bool(start["status"] and _NO_DOWNLOAD.search(start["output"]))

    async def lacking_dependency(self, modules: Sequence[str]) -> str | None:
        """Find, among modules that could not be imported, one that the project says it needs."""
        if not modules:
            return None
        repository = self._project.repository
        files, declared = await repository.files(self._project.base), set[str]()
        for path in list(filter(_MANIFEST.search, files))[:_MAX_MANIFESTS]:
            with contextlib.suppress(ValueError, TypeError, AttributeError):
                declared.update(_dependencies(path, await repository.text(files[path]) or ""))
        own = {_normal(part.partition(".")[0]) for path in files for part in path.split("/")}
        wanted = (m for m in modules if _normal(m) in declared)
        return next((m for m in wanted if _normal(m.rpartition("/")[2]) not in own), None)

    async def ignores_code(self, start: TestRun) -> bool:
        """Run the check without the code that may change, and say whether it fails as it did.

        A runner that has started gets empty files, so that its toolchain still has work to fail at.
        If none has, the files are taken away, which any command that reads one would notice.
        """
        task: WorkspaceTask[TestRun]
        if start["runners"]:
            task = _WithEmpty(self._check, list(filter(runners.is_code, self._editable)))
        elif known_runners.is_named_in(self._policy.check_files.words):
            task = replace(self._check, without=self._editable)
        else:
            return False
        again = await denials.on_start(self._environment, task, UNRESTRICTED)
        errors, later = _errors(start), _errors(again)
        if (again["status"], again["unfinished"]) != (start["status"], start["unfinished"]):
            return False
        if start["runners"]:
            return errors <= later if errors else not later
        return bool(errors) and errors == later


def _cites(test_run: TestRun, paths: Iterable[str]) -> bool:
    return not {*test_run["named"]}.isdisjoint(map(posixpath.basename, paths))


def _errors(test_run: TestRun) -> set[str]:
    """Collect the lines that tell of errors, without the numbers and folders that vary."""
    lines = filter(_ERROR.search, test_run["output"].split("\n"))
    return {re.sub(r"\S*/\S*|\w*\d\w*", "", line).strip() for line in lines}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.lower())


def _dependencies(path: str, text: str) -> Iterator[str]:
    if path.endswith(".json"):
        package = json.loads(text)
        listed = [*package.get("dependencies", ()), *package.get("devDependencies", ())]
    elif path.endswith(".toml"):
        project = (settings := tomllib.loads(text)).get("project", {})
        groups = project.get("optional-dependencies", {}) | settings.get("dependency-groups", {})
        listed = [
            *project.get("dependencies", ()),
            *(d for group in groups.values() for d in group),
        ]
    else:
        listed = text.split("\n")
    names = (re.match(r"[\w@][\w./-]*", entry) for entry in listed if isinstance(entry, str))
    return (_normal(name[0]) for name in names if name)
