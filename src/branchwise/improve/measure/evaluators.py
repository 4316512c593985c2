"""What scores a commit: the user's commands, here or on a cluster, or their Python handler."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import here
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.text import clip
from branchwise.engine.values import as_score
from branchwise.improve.measure.remote import Comparison, Measurement, Snapshot
from branchwise.improve.measure.significance import STEADY_REPEATS, compare, is_steady
from branchwise.models.embedded.server import Server
from branchwise.repo.checkout import Session
from branchwise.repo.shell import KEPT_OUTPUT, Reading, Site, failed

_NOISY_REPEATS = 5  # of the baseline
_SECOND_LOOKS = 2  # at an apparent new best, so that one lucky reading does not lead the search


class Judge(Protocol):
    async def baseline(self, scope: Scope, session: Session) -> tuple[Reading, dict[str, Any]]:
        """Its reading, and what else to keep on the root."""

    async def experiment(self, scope: Scope, session: Session) -> Reading: ...


class Quiet:
    """One measurement at a time on this machine, and none while the embedded model generates."""

    def __init__(self, servers: Sequence[Server]) -> None:
        self._servers, self._turn = servers, asyncio.Lock()

    @contextlib.asynccontextmanager
    async def __call__(self) -> AsyncIterator[None]:
        async with self._turn, contextlib.AsyncExitStack() as stack:
            for server in self._servers:
                await stack.enter_async_context(server.hushed())
            yield


class Commands:
    def __init__(self, site: Site, quiet: Quiet, hint: str) -> None:
        self._site, self._quiet, self._hint = site, quiet, hint

    async def _read(
        self, scope: Scope, session: Session, name: str = "metric", checked: bool = False
    ) -> Reading:
        async def check() -> Reading | None:
            root = await session.used()
            async with self._quiet():
                return session.failure or await self._site.passes("check", root)

        async def measure() -> Reading:
            if scope.run.place is not here:
                snapshot = await Snapshot.of(session.workspace, session.head)
                reading: Reading = await scope.run.place(
                    Measurement(self._site, snapshot, name, checked)
                )
                return reading
            root = await session.used()
            async with self._quiet():
                return session.failure or await self._site.read(name, root)

        needs_check = checked and scope.run.place is here and "check" in self._site.commands
        failure = await scope.once("check", session.head, check) if needs_check else None
        return failure or await scope.once(name, session.head, measure)

    async def baseline(self, scope: Scope, session: Session) -> tuple[Reading, dict[str, Any]]:
        async def sound(name: str, checked: bool = False) -> Reading:
            reading = await self._read(scope, session, name, checked)
            if reading["error"]:
                output = (
                    f"Its output:\n{reading['output'].rstrip()}\n"
                    if reading["output"].strip()
                    else ""
                )
                raise BrokenBaseline(
                    f"The baseline is broken. {reading['error']}\n{output}{self._hint}"
                )
            return reading

        readings = [await sound("metric", checked=True)]
        scores = [readings[0]["score"] or 0.0]
        while len(scores) < (STEADY_REPEATS if is_steady(scores) else _NOISY_REPEATS):
            readings.append(await sound("metric"))
            scores.append(readings[-1]["score"] or 0.0)
        facts: dict[str, Any] = {"samples": scores}
        if "holdout" in self._site.commands:
            holdout = await sound("holdout")
            facts |= {"holdout_seconds": holdout["seconds"]}
        return _median(readings), facts

    async def experiment(self, scope: Scope, session: Session) -> Reading:
        tree = scope.run.tree
        readings = [await self._read(scope, session, checked=True)]
        score, noisy = readings[0]["score"], not is_steady((tree[0].data or {})["samples"])
        if noisy and score is not None and tree.would_lead(score):
            readings += [await self._read(scope, session) for _ in range(_SECOND_LOOKS)]
        return next((reading for reading in readings if reading["error"]), None) or _median(
            readings
        )

    async def compare(
        self, scope: Scope, baseline: Session, winner: Session, name: str, rules: dict[str, Any]
    ) -> dict[str, Any]:
        # Keyed alike here and on a cluster, so that a verdict stands wherever the run resumes.
        async def work() -> dict[str, Any]:
            if scope.run.place is not here:
                old, new = [await Snapshot.of(s.workspace, s.head) for s in (baseline, winner)]
                verdict: dict[str, Any] = await scope.run.place(
                    Comparison(self._site, old, new, name, rules)
                )
                return verdict
            unchecked = {True} if name == "metric" else set()

            async def measure(is_winner: bool) -> Reading:
                checked = is_winner in unchecked
                unchecked.discard(is_winner)
                return await self._read(scope, winner if is_winner else baseline, name, checked)

            return await compare(measure, **rules)

        return await scope.once("comparison", name, work)


class BrokenBaseline(InputError):
    pass


def _median(readings: list[Reading]) -> Reading:
    score = statistics.median(reading["score"] or 0.0 for reading in readings)
    seconds = statistics.median(reading["seconds"] for reading in readings)
    return Reading(score=score, error=None, output=readings[-1]["output"], seconds=seconds)


class Handler:
    """A `ProblemHandler`'s `run`. Its baseline may fail, since there may be no program yet."""

    def __init__(self, run: Callable[[str], Any], quiet: Quiet) -> None:
        self._run, self._quiet = run, quiet

    async def baseline(self, scope: Scope, session: Session) -> tuple[Reading, dict[str, Any]]:
        return await self.experiment(scope, session), {}

    async def experiment(self, scope: Scope, session: Session) -> Reading:
        work: Callable[[], Awaitable[Reading]] = partial(self._measure, scope, session)
        return await scope.once("metric", session.head, work)

    async def _measure(self, scope: Scope, session: Session) -> Reading:
        path: Path = await session.used() / session.site.folder
        started = time.monotonic()
        CURRENT.set(scope.child("handler"))
        try:
            async with self._quiet():
                result = await asyncio.to_thread(self._run, str(path))
            output, score = clip(str(result.output or ""), KEPT_OUTPUT), as_score(result.score)
        except (InputError, Outage):
            raise
        except Exception as error:
            return failed(f"The handler raised {error!r}.")
        if result.run_had_error:
            return failed(str(result.error_message or "The handler reported an error."), output)
        if score is None:
            return failed(f"The handler's score is {result.score!r}, not a finite number.", output)
        return Reading(score=score, error=None, output=output, seconds=time.monotonic() - started)
