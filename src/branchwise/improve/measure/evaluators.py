"""What scores a commit: the user's commands, here or on a cluster, or their Python handler."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.text import clip
from branchwise.engine.values import as_score
from branchwise.improve.data import Experiment, experiment
from branchwise.improve.measure.commands import Commands
from branchwise.improve.measure.remote import Comparison, Measuring, Snapshot
from branchwise.improve.measure.significance import STEADY_REPEATS, compare, is_steady
from branchwise.models.clients import Roster
from branchwise.models.embedded.server import Server
from branchwise.repo.checkout import Checkout
from branchwise.repo.shell import KEPT_OUTPUT, Reading, failed

_NOISY_REPEATS = 5  # of the baseline
_SECOND_LOOKS = 2  # at an apparent new best, so that one lucky reading does not lead the search


class Evaluator(Protocol):
    async def baseline(self, scope: Scope, checkout: Checkout) -> tuple[Reading, Experiment]:
        """Its reading, and what else to keep on the root."""

    async def measure(self, scope: Scope, checkout: Checkout) -> Reading: ...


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


class CommandEvaluator:
    def __init__(self, run: Run, commands: Commands, quiet: Quiet, hint: str) -> None:
        self._tree, self._workers = run.tree, run.workers
        self._commands, self._quiet, self._hint = commands, quiet, hint

    async def _read(
        self, scope: Scope, checkout: Checkout, name: str = "metric", checked: bool = False
    ) -> Reading:
        async def check() -> Reading | None:
            root = await checkout.used()
            async with self._quiet():
                return checkout.failure or await self._commands.passes("check", root)

        async def read() -> Reading:
            if self._workers.remote:
                snapshot = await Snapshot.of(checkout.workspace, checkout.head)
                measuring = Measuring(self._commands, snapshot, name, checked)
                return cast(Reading, await self._workers.place(measuring))
            root = await checkout.used()
            async with self._quiet():
                return checkout.failure or await self._commands.read(name, root)

        needs_check = checked and not self._workers.remote and "check" in self._commands.commands
        failure = await scope.once("check", checkout.head, check) if needs_check else None
        return failure or await scope.once(name, checkout.head, read)

    async def baseline(self, scope: Scope, checkout: Checkout) -> tuple[Reading, Experiment]:
        async def sound(name: str, checked: bool = False) -> Reading:
            reading = await self._read(scope, checkout, name, checked)
            if reading["error"]:
                cause, output = reading["error"], reading["output"].rstrip()
                shown = f"Its output:\n{output}\n" if output else ""
                raise BrokenBaseline(f"The baseline is broken. {cause}\n{shown}{self._hint}")
            return reading

        readings = [await sound("metric", checked=True)]
        scores = [readings[0]["score"] or 0.0]
        while len(scores) < (STEADY_REPEATS if is_steady(scores) else _NOISY_REPEATS):
            readings.append(await sound("metric"))
            scores.append(readings[-1]["score"] or 0.0)
        facts: Experiment = {"samples": scores}
        if "holdout" in self._commands.commands:
            facts["holdout_seconds"] = (await sound("holdout"))["seconds"]
        return _median(readings), facts

    async def measure(self, scope: Scope, checkout: Checkout) -> Reading:
        tree = self._tree
        readings = [await self._read(scope, checkout, checked=True)]
        score, noisy = readings[0]["score"], not is_steady(experiment(tree[0])["samples"])
        if noisy and tree.objective.better(score, tree.best):
            readings += [await self._read(scope, checkout) for _ in range(_SECOND_LOOKS)]
        failures = (reading for reading in readings if reading["error"])
        return next(failures, None) or _median(readings)

    async def compare(
        self, scope: Scope, baseline: Checkout, winner: Checkout, name: str, rules: dict[str, Any]
    ) -> dict[str, Any]:
        # Keyed alike here and on a cluster, so that a verdict stands wherever the run resumes.
        async def work() -> dict[str, Any]:
            if self._workers.remote:
                old, new = [await Snapshot.of(s.workspace, s.head) for s in (baseline, winner)]
                comparison = Comparison(self._commands, old, new, name, rules)
                return dict(await self._workers.place(comparison))
            unchecked = {True} if name == "metric" else set()

            async def measure(is_winner: bool) -> Reading:
                checked = is_winner in unchecked
                unchecked.discard(is_winner)
                return await self._read(scope, winner if is_winner else baseline, name, checked)

            return await compare(measure, **rules)

        return await scope.once("comparison", name, work)


def quiet_beside(models: Roster) -> Quiet:
    return Quiet(list({client.server for client in models.made.values() if client.server}))


class BrokenBaseline(InputError):
    pass


def _median(readings: list[Reading]) -> Reading:
    score = statistics.median(reading["score"] or 0.0 for reading in readings)
    seconds = statistics.median(reading["seconds"] for reading in readings)
    return Reading(score=score, error=None, output=readings[-1]["output"], seconds=seconds)


class HandlerEvaluator:
    """A `ProblemHandler`'s `run`. Its baseline may fail, since there may be no program yet."""

    def __init__(self, run: Callable[[str], Any], quiet: Quiet) -> None:
        self._run, self._quiet = run, quiet

    async def baseline(self, scope: Scope, checkout: Checkout) -> tuple[Reading, Experiment]:
        return await self.measure(scope, checkout), {}

    async def measure(self, scope: Scope, checkout: Checkout) -> Reading:
        return await scope.once("metric", checkout.head, partial(self._measure, scope, checkout))

    async def _measure(self, scope: Scope, checkout: Checkout) -> Reading:
        path: Path = await checkout.used() / checkout.shell.folder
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
