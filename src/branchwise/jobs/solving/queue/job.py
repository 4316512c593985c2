"""Run `solve --tasks`, from the reading of its tasks to its predictions."""

import contextlib
import logging
import os
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path

from branchwise.agents import choice
from branchwise.config import strategies
from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.run import Run
from branchwise.engine.text import plural
from branchwise.env.sandbox import choice as sandboxes
from branchwise.jobs.launch import Launch
from branchwise.jobs.opening import RunSetup, open_run
from branchwise.jobs.solving.out import Out
from branchwise.jobs.solving.patch import Shared
from branchwise.jobs.solving.patch_project import Base, take_checkout
from branchwise.jobs.solving.queue import predictions, tasks
from branchwise.jobs.solving.queue.turns import Turns
from branchwise.jobs.solving.queue.view import overall_status
from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.runs import folders
from branchwise.runs.queue import Entry
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")
Spec = RunSpec[PatchTask]


async def start(subject: str | None, spec: Spec, launch: Launch) -> None:
    if subject is not None:
        raise InputError("--tasks takes the place of a task. Give only one of them.")
    path = spec.task.tasks or Path()
    entries, has_answers = tasks.read(path, spec.task.check)
    for entry in entries:
        if entry["error"]:
            log.warning("The task %s is skipped. %s", entry["id"], entry["error"])
    origin = _stored_origin(spec.search.run_dir)
    if origin is None:
        origin = await _new_origin(spec, entries, path if has_answers else None)
    await _work_through(Path(), entries, origin, spec, launch)


def resume(run: Stored, spec: Spec, launch: Launch) -> Awaitable[None]:
    folder = run.moved(Path(run.identity["project"]))
    return _work_through(folder, run.identity["queue"], run.identity, spec, launch)


def _stored_origin(run_dir: Path | None) -> Facts | None:
    is_stored = run_dir and (run_dir / FILE_NAME).is_file()
    identity = History.read(run_dir).header.get("identity", {}) if run_dir and is_stored else {}
    return identity if "queue" in identity else None


async def _new_origin(spec: Spec, entries: list[Entry], answers: Path | None) -> Facts:
    """Fix where the tasks start, so that the user can go on working in the checkout."""
    repository, checkout = await Repository.find(Path()), None
    if spec.task.out:
        predictions.check_out(spec.task.out)
    if any(not (entry["base"] or entry["error"]) for entry in entries):
        checkout = await take_checkout(repository, spec)
    in_checkout = answers and os.path.relpath(answers.resolve(), repository.top)
    return {"project": str(Path.cwd()), "checkout": checkout, "answers": in_checkout}


async def _work_through(
    folder: Path, entries: list[Entry], origin: Facts, spec: Spec, launch: Launch
) -> None:
    strategy, params = strategies.chosen("solve", spec.search)
    strategies.checked("solve", strategy, params)
    spec = replace(spec, model=choice.with_models(spec.model, spec.agent))
    models = choice.model_set(spec.model)
    setup = RunSetup(
        {"queue": entries, "strategy": strategy, "params": params},
        spec.budget,
        models.made.values(),
        partial(_require, spec.env.wanted_sandbox),
        origin={name: origin[name] for name in ("project", "checkout", "answers")}
        | {"objective": plural(len(entries), "task")},
        fills_cluster=True,
    )
    checkout = origin["checkout"] and Base(*origin["checkout"])
    likely = choice.likely_attempt(spec.agent, spec.model, models)
    async with contextlib.AsyncExitStack() as stack:
        out = spec.task.out and stack.enter_context(Out(spec.task.out))
        watch = out.watching(launch.watch) if out else launch.watch
        run = (await stack.enter_async_context(open_run(spec, setup, launch.claim, watch))).run
        shared = Shared(run.workers.place, models, checkout, answers=origin["answers"])
        turns = Turns(run, folder, spec, shared, likely)
        try:
            stop_reason = await turns.take_all()
            await turns.remove_worktrees()
        finally:
            if out and launch.folder:
                out.write(predictions.text(Stored.read(launch.folder), out.path), launch.folder)
        _end(run, turns, stop_reason)


async def _require(sandbox: str) -> None:
    """Raise `InputError` unless this machine, or a cluster's worker, can run a task."""
    await git.require()
    await sandboxes.chosen(sandbox)


def _end(run: Run, turns: Turns, stop_reason: str) -> None:
    task_runs = [turns.task_run(task) for task in range(len(turns.schedule.standings))]
    if run.plan.folder and all(task.error and not task.run for task in task_runs):
        # The settings are at fault, and the corrected command may need the same folder.
        run.state.close()
        folders.forget(run.plan.folder)
        raise InputError(f"No task could begin. {task_runs[0].id}: {task_runs[0].error}")
    run.end(overall_status(task_runs), stop_reason)
