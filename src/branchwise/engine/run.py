"""Start or resume a run, and record each of its steps in the journal."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from branchwise.engine.budget import NOTHING, Budget
from branchwise.engine.errors import InputError, Outage, whole_number
from branchwise.engine.journal.file import FORMAT, Journal
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Begin, Facts, Finish, Reevaluation, Reopen, Resumable
from branchwise.engine.node import Node, to_record
from branchwise.engine.objective import Objective
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Choice, Step
from branchwise.engine.tasks import Place, Workers, here
from branchwise.engine.tree import Tree
from branchwise.engine.values import Reader, decode


@dataclass(frozen=True)
class Plan:
    """Describe the run to start or resume."""

    job: str
    identity: Facts  # must not change on a resume
    budget: Budget = field(default_factory=Budget)
    config: Facts = field(default_factory=dict)  # may change; holds no secret
    folder: Path | None = None  # None: the run lives in memory
    workers: int = 1
    seed: int = 0
    objective: Objective = field(default_factory=Objective)
    actions: tuple[str, ...] = ("",)
    counts_steps: bool = True  # each step costs one node; if False, the problem charges for nodes
    origin: Facts = field(default_factory=dict)  # stored with the identity, but may change
    reader: Reader = decode
    merge_equal: bool = True


class Run:
    """Own one search: its tree, its open steps, its spending and its journal.

    If `plan.folder` holds a journal, the constructor rebuilds the run from it, and raises
    `InputError` if the plan does not match. Without a folder, the run lives in memory. Use it in a
    `with`, which records an interruption or an error and releases the folder.

    A step is a transaction. `begin` records the choice, the problem makes its calls, and `finish`
    records the nodes and only then adds them to the tree. The main attributes are:

    - `tree`: the nodes so far.
    - `state`: the `RunState`, with the ledger, the journal and the notes.
    - `scope`: the `Scope` for calls that belong to no step.
    - `steps`: the number of steps begun. `open` holds the unfinished ones, by number.
    - `planned`, `queued`: the steps that came from a `Planner`, and from a `StepQueue`.
    - `outcomes`: each `Step.outcome` with which a step has closed.
    """

    def __init__(self, plan: Plan, place: Place = here) -> None:
        whole_number("workers", plan.workers)
        objective, journal = plan.objective, None
        tree = Tree(
            objective.maximize, goal=objective.goal, actions=plan.actions,
            reader=plan.reader, merge_equal=plan.merge_equal,
        )  # fmt: skip
        history = History(tree)
        if plan.folder is not None:
            journal = Journal(plan.folder)
            try:
                _open(plan, plan.folder, journal, history.read_on(plan.folder))
            except BaseException:
                journal.close()
                raise
        self.plan, self.tree, self.workers = plan, history.tree, Workers(plan.workers, place)
        self.state = RunState(plan.budget, plan.workers, plan.seed, journal, history)
        self.scope = Scope(self.state)
        self.steps, self.open = len(history.steps), history.open
        self.planned = [step for step in history.steps if step.input and not step.is_queued]
        self.queued = [step for step in history.steps if step.is_queued]
        self.ends = history.ends  # the end records from before this resume
        self.outcomes = {step.outcome for step, closed in history.events if closed}
        self._past = history
        self._watchers: list[Callable[[list[Node]], None]] = []

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and not self.state.ended.is_set():
            with contextlib.suppress(Outage):
                if isinstance(error, KeyboardInterrupt | asyncio.CancelledError | SystemExit):
                    self.end("interrupted", "interrupted")
                else:
                    self.end("failed", "error", error=str(error))
        self.state.close()

    def end(self, status: str, stop_reason: str, **result: Any) -> None:
        """Record the run's status and result. A resume can still continue the run."""
        self.state.end({"kind": "end", "status": status, "stop_reason": stop_reason} | result)

    def replay(self) -> list[tuple[Step, bool]]:
        """Return the earlier steps' events in order, as (step, is_closed) pairs.

        The history is then released, so a second call returns nothing.
        """
        past, self._past = self._past, History()
        return past.events

    def replace_outcome(self, node: Node, again: Node) -> None:
        """Give a node the outcome of its re-evaluation. Only a later `replay` tells the policy."""
        record: Reevaluation = {"kind": "mend", "node": node.id, "outcome": to_record(again)}
        self.state.write(record)
        self.tree.replace_outcome(node.id, record["outcome"])

    def reopen(self, outcome: str) -> None:
        """Reopen the steps that closed with this outcome. Call this before `replay`."""
        steps = [s.number for s, closed in self._past.events if closed and s.outcome == outcome]
        if steps:
            record: Reopen = {"kind": "reopen", "steps": steps}
            self.state.write(record)
            self._past.apply(record)
            self.outcomes.discard(outcome)

    def watch(self, watcher: Callable[[list[Node]], None]) -> None:
        """Call `watcher` with each batch of nodes that joins the tree from now on."""
        self._watchers.append(watcher)

    def begin(self, choice: Choice, step_input: Facts | None = None, is_free: bool = False) -> Step:
        """Open a step and record it. If steps count as nodes, charge it, unless it `is_free`."""
        state = self.state
        step = Step(self.steps, choice, step_input, len(state.notes))
        if step.number and self.plan.counts_steps and not is_free:
            Scope(state, step).charge_node()
        if state.journal is not None:
            record: Begin = {"kind": "begin", "step": step.number, "choice": choice}
            if step.charged:
                record["charged"] = step.charged
            if step_input is not None:
                record["brief"] = step_input
            state.write(record)
        self.steps += 1
        self.open[step.number] = step
        if step_input is not None:
            (self.queued if step.is_queued else self.planned).append(step)
        return step

    def finish(self, step: Step, cut: bool = False) -> None:
        """Record a step's new nodes and add them to the tree. With `cut`, leave it open."""
        nodes = step.nodes[step.stored :] if step.stored else step.nodes
        if self.state.journal is not None:
            record: Finish = {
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
            self.state.write(record)
        step.stored = len(step.nodes)
        self.tree.add(nodes, step.number, step.choice.action)
        if not cut:
            del self.open[step.number]
            self.outcomes.add(step.outcome)
        for watcher in self._watchers:
            watcher(nodes)


def _open(plan: Plan, folder: Path, journal: Journal, history: History) -> None:
    """Write a new run's header, or check that the plan fits the stored run."""
    fixed = {"job": plan.job, "maximize": plan.objective.maximize, "seed": plan.seed}
    resumable = Resumable(
        budget=plan.budget.limits(), config=plan.config, run_dir=str(folder.resolve())
    )
    if not history.header:
        journal.truncate(0)
        header = {"kind": "run", "format": FORMAT, "created": time.time(), **fixed}
        journal.write({**header, "identity": plan.identity | plan.origin, **resumable}, sync=True)
        return
    stored: Facts = {**history.header, **history.header["identity"]}
    for name, value in json.loads(json.dumps(fixed | plan.identity)).items():
        # A setting that the stored run lacks is a mismatch only if it is now set.
        if stored.get(name, value) != value or (value and name not in stored):
            how = f"another {name}: {str(stored[name])[:200]}" if name in stored else f"no {name}"
            raise InputError(
                f"The run in {folder} was started with {how}. Go back to the call or command that "
                "started it, or use a new run folder."
            )
    if history.usage.unpriced and "usd" in resumable["budget"].keys() - stored["budget"].keys():
        raise InputError(
            "This run has made calls of unknown price, so a budget of dollars could not be "
            "kept. Give a budget of tokens or calls."
        )
    journal.truncate(history.size)
    journal.write({"kind": "resume", "t": history.seconds, **resumable})
