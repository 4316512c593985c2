"""Choose which of the user's uncommitted files go into a commit: the tests that it relies on.

A file is taken if it holds a test that the change has made pass, or if the check is seen to need
it. The user's edits to committed code are never taken.
"""

import posixpath
import re
from collections.abc import Collection

from branchwise.engine.halving import fewest
from branchwise.jobs.applying.recheck import Recheck
from branchwise.jobs.solving import patch_evidence
from branchwise.repo import runners
from branchwise.repo.change import Change
from branchwise.repo.git import index, trees
from branchwise.repo.git.merging import with_work
from branchwise.runs.stored import Stored


class OwnTests:
    def __init__(self, run: Stored, change: Change, start: str, parent: str) -> None:
        """`start` is the commit on which the user's uncommitted work lay when the run began."""
        self._run, self._change, self._repository = run, change, change.repository
        self._start, self._parent = start, parent
        self._fixed = patch_evidence.failing_at_start(run)

    async def uncommitted(self, overlooked: bool = False) -> list[str]:
        """List the files in which the run had work of the user's that the parent lacks.

        Those that git is told to overlook are never committed, and are listed on their own.
        """
        changes = await self._repository.changes(self._start, self._change.fork)
        if not changes:
            return []
        committed = await self._repository.files(self._parent)
        flagged = await index.overlooked(self._repository)
        paths = (path for path, (_, new) in changes.items() if committed.get(path) != new)
        return [path for path in paths if (path in flagged) == overlooked]

    async def work(self, paths: Collection[str]) -> tuple[str, str]:
        """Return two trees that differ by the user's uncommitted work in these files."""
        old = await self._repository.tree_of(self._start)
        files = await self._repository.files(self._change.fork) if paths else {}
        return old, await trees.with_files(self._repository, old, {p: files.get(p) for p in paths})

    async def before(self, paths: Collection[str]) -> str:
        """Return the parent's tree with these files, and without the change."""
        tree = await self._repository.tree_of(self._parent)
        return await with_work(self._repository, tree, *await self.work(paths))

    async def named(self) -> list[str]:
        """List the files of tests that the change has made pass, or that it adds to."""
        changed, folder = await self._change.paths(), self._run.identity["folder"]
        ids = "\n".join(self._fixed).replace("/", ".")

        def is_named(path: str) -> bool:
            module = posixpath.splitext(path.removeprefix(folder))[0].replace("/", ".")
            return bool(re.search(rf"(?m)^{re.escape(module)}(?![\w-])", ids))

        tests = (path for path in await self.uncommitted() if runners.is_test(path))
        return [p for p in tests if p in changed or (runners.is_test_program(p) and is_named(p))]

    async def needed(self, named: list[str], recheck: Recheck) -> list[str]:
        """Find the fewest further files with which the commit shows what the run has shown."""
        if not (others := [path for path in await self.uncommitted() if path not in named]):
            return []

        async def standing(paths: list[str], again: bool = False) -> tuple[bool, float]:
            """Say whether the check passes, and what share of the fixed tests it runs."""
            before, change = await self.before(paths), self._change
            after = await with_work(self._repository, before, change.base, change.commit)
            if not (checked := await recheck(after, again)).passes:
                return False, 0
            return True, await self._share(checked.passed, before, recheck)

        if (least := await standing(named)) == (True, 1):
            return []
        policy, committed = await recheck.policy(), await self._repository.files(self._start)
        tests = [path for path in others if policy.is_protected(path) or policy.is_test(path)]
        every = tests + [path for path in others if path not in tests and path not in committed]
        if (best := await standing(named + every)) <= least:
            return []

        async def suffices(paths: list[str]) -> bool:
            return await standing(paths) >= best

        found = await fewest(named, tests if await suffices(named + tests) else every, suffices)
        # A test that failed by chance must not get a file published.
        for path in [path for path in found if path not in tests]:
            rest = [each for each in found if each != path]
            found = rest if await standing(named + rest, again=True) >= best else found
        return found

    async def _share(self, passed: Collection[str], before: str, recheck: Recheck) -> float:
        start = patch_evidence.start(self._run)
        known = [name for name in self._fixed if (start["tests"] or {})[name] == "failed"]
        shown = [name in passed for name in known]
        if self._run.status != "self_tested" and (not known or known != self._fixed):
            # Not every failure has a name, so see whether the check fails without the change.
            shown.append(not (await recheck(before)).passes)
        return sum(shown) / len(shown) if shown else 1
