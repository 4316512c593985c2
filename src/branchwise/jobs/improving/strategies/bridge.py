"""Pass a strategy's blocking calls from its thread to the engine's event loop.

A resume runs the strategy again from its start, and the bridge answers it from the journal.
"""

import asyncio
import contextlib
import contextvars
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from branchwise.code.metric_context import MetricContext
from branchwise.code.planners.iterations import Iteration, begin_iteration, last_iteration
from branchwise.code.problem import CodeProblem
from branchwise.engine.drive import carry_out, perform
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.node import Node
from branchwise.engine.scope import CURRENT
from branchwise.engine.steps import Choice, StepQueue
from branchwise.engine.tasks import cancel
from branchwise.engine.values import canonical, digest
from branchwise.models.clients import ModelSet
from branchwise.repo import git
from branchwise.runs.attempt import is_withdrawn

T = TypeVar("T")


class Stopped(Exhausted):
    """Raised inside a strategy's `run` to unwind it when the search has ended."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Bridge:
    def __init__(
        self, problem: CodeProblem, context: MetricContext, models: ModelSet, workers: int
    ) -> None:
        self.run, self.problem, self.models, self.workers = problem.run, problem, models, workers
        self.context, self.loop = context, asyncio.get_running_loop()
        self.iteration = Iteration(0, self.run.scope, 0.0)
        self.experiments = 0
        self._thread: int | None = None  # of the strategy's `run`
        self._recorded = {(step.input or {})["key"]: step for step in self.run.planned}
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
        """Cancel the tasks that an interrupted strategy left running."""
        await cancel(self._tasks - {asyncio.current_task()})

    async def next_iteration(self, progress: float | None = None) -> None:
        number = self.iteration.number + 1
        if number > last_iteration(self.run):
            self._check()
        self.iteration = await begin_iteration(self.run, number, progress)

    async def catch_up(self, queue: StepQueue) -> None:
        """Run the queued steps, such as `steer --try`, which the strategy never asks for."""
        run = self.run
        unfinished = [step for step in run.open.values() if step.is_queued]
        while not self.problem.stop_reason:
            if unfinished:
                step = unfinished.pop(0)
            elif queued := await queue.next(can_pay=False):
                step = run.begin(*queued)
            else:
                return
            await carry_out(run, self.problem, step)

    def _check(self) -> None:
        if self.problem.stop_reason:
            raise Stopped(self.problem.stop_reason)

    @contextlib.contextmanager
    def iterating(self) -> Iterator[None]:
        """Mark this thread as the strategy's, and charge its model calls to the iteration."""
        self._thread, outer = threading.get_ident(), CURRENT.set(self.iteration.scope)
        try:
            yield
        finally:
            CURRENT.reset(outer)

    async def on_thread(self, call: Callable[[], T]) -> T:
        """Call a function on a daemon thread, so that a busy strategy cannot delay an exit."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                with self.iterating():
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
        if not branch or branch in ("main", "master", "HEAD"):
            return self.run.tree[0]
        if await self.problem.project.repository.commit_of(branch) == self.problem.branches.base:
            return self.run.tree[0]
        raise InputError(f"{branch!r} is neither the baseline nor a branch of this run.")

    def git_name(self, branch: str) -> str:
        return str(self._branches[branch].state["branch"]) if branch in self._branches else branch

    def new_branch(self, name: str) -> str:
        part = stem = git.ref_part(name.removeprefix(f"{self.problem.branches.prefix}/"))
        numbers = itertools.count(2)
        while part in self._names:
            part = f"{stem}-{next(numbers)}"
        self._names.add(part)
        return f"{self.problem.branches.prefix}/{part}"

    def experiment(self, name: str, parent: Node, step_input: dict[str, Any]) -> Node:
        """Run an experiment, or replay a recorded one.

        If a resumed strategy asks for a different experiment on its main thread, it gets the
        recorded one, which is paid for already.
        """
        in_order = threading.get_ident() == self._thread
        return self.block(self._experiment(name, parent, step_input, in_order))

    async def _experiment(
        self, name: str, parent: Node, step_input: dict[str, Any], in_order: bool
    ) -> Node:
        run, iteration = self.run, f"{self.iteration.number}/"
        question = digest(canonical([step_input["idea"], step_input.get("error"), parent.id]))
        self._asked[question] += 1
        key = f"{iteration}{question}/{self._asked[question]}"
        if key not in self._recorded and in_order:
            key = next((k for k in self._recorded if k.startswith(iteration)), key)
        step = self._recorded.pop(key, None)
        if step is None or step.number in run.open:
            async with run.workers.free:
                if step is None:
                    self._check()
                    while parent.parent and is_withdrawn(parent):  # The user has turned it down.
                        parent = parent.parent
                    step = run.begin(Choice(parent.id), step_input | {"key": key})
                await perform(run, self.problem, step)
                run.finish(step)
        return self.adopt(step.nodes[0], name, step_input["branch"])

    def adopt(self, node: Node, *names: str) -> Node:
        """Count an experiment as the strategy's, and accept these names for its branch."""
        self.experiments += 1
        self._branches |= dict.fromkeys([*names, node.state["branch"]], node)
        return node
