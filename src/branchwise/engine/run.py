"""A run: one tree, one budget, and the journal that lets both outlive the process."""

import asyncio
import contextlib
import json
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from branchwise.engine.budget import NOTHING, Budget, Ledger
from branchwise.engine.errors import Exhausted, InputError, Outage, whole_number
from branchwise.engine.journal.file import FORMAT, Journal
from branchwise.engine.journal.history import History, Record
from branchwise.engine.scope import Job, Scope
from branchwise.engine.steps import ROOT, Choice, Problem, Step
from branchwise.engine.tree import Node, to_record

Place = Callable[[Job], Awaitable[Any]]


def here(job: Job) -> Awaitable[Any]:
    return job()


@dataclass(frozen=True)
class Plan:
    """What a run is started or resumed with."""

    job: str
    identity: Record  # must not change on a resume
    budget: Budget = field(default_factory=Budget)
    config: Record = field(default_factory=dict)  # may change; holds no secret
    folder: Path | None = None  # None: the run lives in memory
    workers: int = 1
    seed: int = 0
    maximize: bool = True


class Run:
    """Opens or resumes a run. Use it in a `with`, which records an early end and closes it."""

    def __init__(self, plan: Plan, problem: Problem, place: Place = here) -> None:
        whole_number("workers", plan.workers)
        self.plan, self.problem, self.place = plan, problem, place
        self.journal = None if plan.folder is None else Journal(plan.folder)
        try:
            history = self._open()
        except BaseException:
            if self.journal:
                self.journal.close()
            raise
        self.tree, self.receipts, self.notes = history.tree, history.receipts, history.notes
        self.past = history.events  # for the policy to catch up on
        self.unfinished = history.open  # steps from before the resume, still to be run again
        self.steps = len(history.steps)
        self.outcomes = Counter(step.outcome for step, closed in history.events if closed)
        self.ledger = Ledger(
            plan.budget, plan.workers, history.usage, history.charged, history.seconds
        )
        self.learned = {n["name"]: n["value"] for n in self.notes if n["topic"] == "learned"}
        self.free_workers = asyncio.Semaphore(plan.workers)
        self.scope = Scope(self, None, "run")
        self.calls: set[Future[Any]] = set()  # in flight on other threads
        self.cleanup = contextlib.ExitStack()  # for what lives as long as the run
        self.watch: Callable[[list[Node]], None] | None = None
        self.pid = os.getpid()
        self.stamped = time.monotonic()
        self.ended = False
        problem.added(self.tree.nodes)

    def _open(self) -> History:
        plan = self.plan
        if plan.folder is None or self.journal is None:
            return History(plan.maximize)
        history = History.read(plan.folder)
        fixed = {"job": plan.job, "maximize": plan.maximize, "seed": plan.seed}
        settings = {"budget": plan.budget.limits(), "config": plan.config}
        if not history.header:
            self.journal.keep(0)
            header = {"kind": "run", "format": FORMAT, "created": time.time()}
            self.journal.write(header | fixed | {"identity": plan.identity} | settings, sync=True)
            return History(plan.maximize)
        stored = history.header | history.header["identity"]
        for name, value in json.loads(json.dumps(fixed | plan.identity)).items():
            # A setting that is newer than the run cannot be at odds with it.
            if stored.get(name, value) != value:
                raise InputError(
                    f"The run in {plan.folder} was started with another {name}: "
                    f"{str(stored[name])[:200]}. Go back to that, or use a new run folder."
                )
        if history.usage.unpriced and "usd" in settings["budget"].keys() - stored["budget"].keys():
            raise InputError(
                "This run has made calls of unknown price, so a budget of dollars could not be "
                "kept. Give a budget of tokens or calls."
            )
        self.journal.keep(history.size)
        self.journal.write({"kind": "resume", "t": history.seconds} | settings)
        return history

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and not self.ended:
            with contextlib.suppress(Outage):
                if isinstance(error, KeyboardInterrupt | asyncio.CancelledError | SystemExit):
                    self.end("interrupted", "interrupted")
                else:
                    self.end("failed", "error", error=str(error))
        self.ended = True
        for call in list(self.calls):
            call.cancel()
        self.cleanup.close()
        if self.journal:
            self.journal.close()

    def write(self, record: Record, sync: bool = False) -> None:
        if self.journal is not None:
            record["t"] = round(self.ledger.seconds, 3)
            self.journal.write(record, sync)

    def note(self, topic: str, **facts: Any) -> None:
        """Keep something for reports. Saying it again, as a replay does, adds nothing."""
        note = {"kind": "note", "topic": topic} | facts
        if not any(note.items() <= known.items() for known in self.notes):
            self.write(note)
            self.notes.append(note)

    def learn(self, name: str, value: Any) -> None:
        """Remember something for the rest of the run, through resumes."""
        if self.learned.get(name) != value:
            self.write({"kind": "note", "topic": "learned", "name": name, "value": value})
            self.learned[name] = value

    def end(self, status: str, stop_reason: str, **result: Any) -> None:
        self.ended = True
        self.write({"kind": "end", "status": status, "stop_reason": stop_reason} | result, True)

    async def plant(self) -> None:
        """Give the tree its root, if it has none."""
        if not self.tree.nodes:
            await self.perform(self.unfinished.pop(0) if self.unfinished else self.begin(ROOT))

    def begin(self, choice: Choice, brief: Record | None = None) -> Step:
        step = Step(self.steps, choice, brief)
        if step.number and self.problem.counts_steps:
            self.ledger.check()
            step.charged = 1
        if self.journal is not None:
            record: Record = {"kind": "begin", "step": step.number, "choice": choice}
            if step.charged:
                record["charged"] = step.charged
            if brief is not None:
                record["brief"] = brief
            self.write(record)
        self.steps += 1
        self.ledger.nodes += step.charged
        return step

    async def perform(self, step: Step) -> None:
        """Carry a step out. One that is cut short keeps its whole nodes, and stays open."""
        work = self.problem.expand if step.number else self.problem.plant
        try:
            await work(step, Scope(self, step, str(step.number)))
        except (Exhausted, Outage, asyncio.CancelledError):
            if len(step.nodes) > step.stored:
                self._finish(step, cut=True)
            raise
        self._finish(step, cut=False)
        self.outcomes[step.outcome] += 1

    def _finish(self, step: Step, cut: bool) -> None:
        nodes = step.nodes[step.stored :] if step.stored else step.nodes
        if self.journal is not None:
            record = {
                "kind": "finish",
                "step": step.number,
                "first": len(self.tree.nodes),
                "nodes": [to_record(node) for node in nodes],
                "charged": step.charged,
            }
            if step.usage is not NOTHING:
                record["usage"] = step.usage.record()
            if step.lost.calls:
                record["lost"] = step.lost.record()
            if step.outcome:
                record["outcome"] = step.outcome
            if cut:
                record["cut"] = True
            self.write(record)
        step.stored = len(step.nodes)
        self.tree.add(nodes, step.number, step.choice.action)
        self.problem.added(nodes)
        if self.watch is not None:
            self.watch(nodes)
