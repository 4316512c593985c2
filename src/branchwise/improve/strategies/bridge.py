"""The bridge from a strategy's thread to the engine. A resume replays the strategy through it."""

import asyncio
import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from branchwise.engine.drive import cancel
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.run import Run
from branchwise.engine.scope import CURRENT
from branchwise.engine.steps import Choice, Step
from branchwise.engine.tree import Node
from branchwise.engine.values import canonical, digest
from branchwise.improve.problem import Improve
from branchwise.models.client import Client
from branchwise.repo import git

T = TypeVar("T")


class Stopped(Exhausted):
    """The search is over, so the strategy's `run` must unwind."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Lab:
    def __init__(
        self, run: Run, problem: Improve, client: Callable[[str], Client], models: list[str]
    ) -> None:
        self.run, self.problem, self.client, self.models = run, problem, client, models
        self.loop = asyncio.get_running_loop()
        self.scope = run.scope
        self.iteration = self.experiments = 0
        self.thread: int | None = None  # of the strategy's `run`
        self._recorded = {s.brief["key"]: s for s, closed in run.past if s.brief and not closed}
        self._asked: Counter[str] = Counter()
        self._branches: dict[str, Node] = {}  # by the strategy's name for each, and by git's
        self._names: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self.closed = False

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine's loop, from any other thread."""

        async def tracked() -> T:
            task = asyncio.current_task()
            if self.closed or task is None:
                work.close()
                raise Stopped("interrupted")
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return await work

        if self.closed:
            work.close()
            raise Stopped("interrupted")
        future = asyncio.run_coroutine_threadsafe(tracked(), self.loop)
        try:
            return future.result()
        except CancelledError:
            raise Stopped("interrupted") from None
        finally:
            future.cancel()

    async def close(self) -> None:
        self.closed = True
        await self.settle()

    async def settle(self) -> None:
        """End whatever an interrupted strategy left running."""
        await cancel(self._tasks - {asyncio.current_task()})

    async def next_iteration(self, progress: float | None = None) -> float:
        """Begin an iteration, and return its progress: for a replayed one, as it was then."""

        async def current() -> float:
            self._check()
            return self.run.ledger.progress() if progress is None else progress

        self.iteration += 1
        self.scope = self.run.scope.child(f"iteration-{self.iteration}")
        return await self.scope.once("iteration", None, current)

    def _check(self) -> None:
        if self.problem.stop_reason:
            raise Stopped(self.problem.stop_reason)
        self.run.ledger.check()

    async def on_thread(self, call: Callable[[], T]) -> T:
        """A daemon, since a strategy that is busy with its own work must not hold up an exit."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            self.thread = threading.get_ident()
            CURRENT.set(self.scope)
            try:
                outcome.set_result(call())
            except (StopIteration, SystemExit) as error:
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        return await asyncio.wrap_future(outcome)

    async def parent(self, branch: str | None) -> Node:
        if node := self._branches.get(branch or ""):
            return node
        if (
            not branch
            or branch in ("main", "master", "HEAD")
            or await self.problem.project.repository.commit_of(branch) == self.problem.base
        ):
            return self.run.tree[0]
        raise InputError(
            f"{branch!r} is neither the baseline nor an experiment's branch in this run."
        )

    def git_name(self, branch: str) -> str:
        return str(self._branches[branch].state["branch"]) if branch in self._branches else branch

    def new_branch(self, name: str) -> str:
        part = stem = git.ref_part(name.removeprefix(f"{self.problem.prefix}/"))
        for number in range(2, len(self._names) + 3):
            if part not in self._names:
                break
            part = f"{stem}-{number}"
        self._names.add(part)
        return f"{self.problem.prefix}/{part}"

    async def experiment(
        self, name: str, parent: Node, brief: dict[str, Any], in_order: bool = False
    ) -> Node:
        """`in_order`: a replayed strategy that asks for something else gets what was paid for."""
        question = digest(canonical([brief["idea"], brief.get("error"), parent.id]))
        self._asked[question] += 1
        key = f"{self.iteration}/{question}/{self._asked[question]}"
        if key not in self._recorded and in_order:
            key = next((k for k in self._recorded if k.startswith(f"{self.iteration}/")), key)
        step: Step | None = self._recorded.pop(key, None)
        if step is None or step.number in self.run.unfinished:
            async with self.run.free_workers:
                if step is None:
                    self._check()
                    step = self.run.begin(Choice(parent.id), brief | {"key": key})
                await self.run.perform(step)
        node = step.nodes[0]
        self.experiments += 1
        self._branches[name] = self._branches[node.state["branch"]] = node
        return node
