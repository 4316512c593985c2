"""A commit as the ground for refilling. Fillings are tried in one worktree, which stays warm."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.agents.base import PromptContext, Turn
from branchwise.agents.context import locations
from branchwise.code import import_fixes
from branchwise.code.infill.source import Source
from branchwise.code.infill.step import Change
from branchwise.engine.errors import Outage
from branchwise.engine.scope import Scope
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.shell import Shell
from branchwise.env.workspace import Workspace
from branchwise.evaluators import fault_localization
from branchwise.evaluators.fault_localization import Place, Suspect
from branchwise.evaluators.tests.scoring import Scorer, score
from branchwise.evaluators.tests.tracing import Probed, probed
from branchwise.jobs.solving.patch_preflight import Preflight
from branchwise.repo import runners
from branchwise.repo.git.repository import File

_MOST_FIRST = 3  # failing tests that are run first
_LEAST_PATIENCE, _PATIENCE = 2, 3  # seconds for a filling, and times those of the same tests before
_STUCK = 30  # seconds, for code on which the check is known not to end
_TINY_PROJECT = 8000  # bytes, of which any line is worth a try
_MOST_FUNCTION = 60  # lines
_DEFINITION = re.compile(r"\s*(@|(async def|def|class|import|from) )")


class Code:
    """The files of a commit that hold code and may change."""

    def __init__(self, found: Preflight, commit: str, files: dict[str, File]) -> None:
        self._repository, self.commit = found.project.repository, commit
        self._sources: dict[str, Source] = {}
        self.folder, self.all = found.policy.folder, files
        self.editable = {
            path
            for path, file in files.items()
            if runners.is_code(path) and file.mode[:3] == "100" and not found.policy.objection(path)
        }

    @classmethod
    async def of(cls, found: Preflight, commit: str) -> "Code":
        return cls(found, commit, await found.project.repository.files(commit))

    async def source(self, path: str) -> Source:
        if path not in self._sources:
            self._sources[path] = Source(path, await self._repository.content(self.all[path]))
        return self._sources[path]

    def cited(self, failure: str, among: Collection[str]) -> list[Place]:
        return list(locations.citations(self.folder, among, failure))

    async def fix(self, failure: str) -> Change | None:
        for path in dict.fromkeys(path for path, _ in self.cited(failure, self.editable)[::-1]):
            if change := import_fixes.fix(await self.source(path), failure):
                return change
        return None


@dataclass(frozen=True)
class _Survey:
    suspects: list[Suspect]
    failing: list[str]
    first_seconds: float | None  # that those take
    seconds: float | None  # that the whole check takes


class PatchInfillEvaluator:
    def __init__(
        self,
        found: Preflight,
        code: Code,
        workspace: Workspace,
        scorer: Scorer,
        failure: str,
        is_stuck: bool,
    ) -> None:
        self._found, self._code, self._workspace, self._scorer = found, code, workspace, scorer
        self._failure, self._is_stuck = failure, is_stuck
        self._survey: _Survey | None = None

    async def suspects(self) -> list[Suspect]:
        return (await self._surveyed()).suspects

    async def source(self, path: str) -> Source:
        return await self._code.source(path)

    async def score(self, path: str, content: bytes, slack: float) -> float:
        survey, check = await self._surveyed(), self._found.check

        def within(seconds: float | None) -> Shell:
            patience = _STUCK if seconds is None else max(_LEAST_PATIENCE, _PATIENCE * seconds)
            return replace(check.shell, timeout=min(check.shell.timeout, patience * slack))

        root, worktree = await self._workspace.used(), await self._workspace.open()
        await worktree.restore([path], self._code.commit)  # whatever a filling has put there
        write(root / path, content)
        try:
            if survey.failing:
                first = await probed(within(survey.first_seconds), root, only=survey.failing)
                if not any(test.passed for test in first.tests):
                    return 0.0
            whole = replace(check, shell=within(survey.seconds))
            return score(self._scorer(await whole(self._workspace, check.shell.confine), ""))
        finally:
            await worktree.restore([path], self._code.commit)

    async def close(self) -> None:
        await self._workspace.close()

    async def _surveyed(self) -> _Survey:
        if self._survey is None:
            root, shell, code = await self._workspace.used(), self._found.check.shell, self._code
            shell = replace(shell, timeout=min(shell.timeout, _STUCK)) if self._is_stuck else shell
            traced = await probed(shell, root, traced=code.editable)
            failing = [test.name for test in traced.tests if test.name and not test.passed]
            failing, first = failing[:_MOST_FIRST], Probed([], None)
            if failing and traced.seconds is not None:
                first = await probed(shell, root, only=failing)
                # If the probe cannot pick them out, it would turn every filling down.
                failing = failing if any(test.name for test in first.tests) else []
            self._survey = _Survey(
                await self._ranked(traced), failing, first.seconds, traced.seconds
            )
        return self._survey

    async def _ranked(self, traced: Probed) -> list[Suspect]:
        code = self._code
        covered = {}
        for (path, number), weight in fault_localization.by_coverage(traced.tests).items():
            lines = (await code.source(path)).lines if path in code.editable else []
            # An import runs every definition, which says nothing of them.
            if 0 < number <= len(lines) and not _DEFINITION.match(lines[number - 1]):
                covered[path, number] = weight
        named = code.cited(self._failure, code.editable)
        if named and not named[0][0].endswith(".py"):  # other languages name the innermost first
            named.reverse()
        return fault_localization.ranked(
            covered, named, [] if covered else await self._nearby(named)
        )

    async def _nearby(self, named: list[Place]) -> list[Place]:
        """Without coverage: the functions that the failure or its tests' own lines speak of."""
        code, worktree = self._code, await self._workspace.open()
        said = [self._failure]
        for path, number in code.cited(self._failure, code.all)[:10]:
            said += (await code.source(path)).lines[max(0, number - 2) : number]
        defined = await locations.definitions(worktree, self._found.policy, "\n".join(said))
        places = list[Place]()
        for path, number in [*named, *((line.path, line.number) for line in defined)]:
            source = await code.source(path) if path in code.editable else None
            if source and 0 < number <= len(source.lines):
                around = source.function_around(number - 1)
                near = (line for line in around if abs(line - number) < _MOST_FUNCTION)
                places += [(path, line + 1) for line in near]
        sizes = await self._found.project.repository.sizes(code.commit)
        if not places and sum(sizes.get(path, 0) for path in code.editable) <= _TINY_PROJECT:
            for path in sorted(code.editable):
                places += [(path, n + 1) for n in range(len((await code.source(path)).lines))]
        return places


@dataclass(frozen=True)
class Scribe:
    """An agent that writes down a change which has been found already."""

    change: Change
    benchmark_lock: BenchmarkLock

    async def work(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Turn:
        before = await workspace.dirty_files()
        write(await workspace.used() / self.change.path, self.change.content)
        return Turn(before, summary=self.change.summary)


def write(file: Path, content: bytes) -> None:
    try:
        if file.resolve() == file:  # a command may have put a link in the way
            file.write_bytes(content)
    except OSError as error:
        raise Outage(f"Cannot write in the worktree: {error.strerror}.") from None
