"""Show a queue in reports: a table of its tasks, and each task's own result."""

import shlex
from collections import Counter
from dataclasses import replace
from typing import Any

from branchwise.engine.budget import NOTHING, Ledger, Usage
from branchwise.engine.text import one_line, plural
from branchwise.jobs import repository_view
from branchwise.jobs.solving import SUCCESSES, patch_evidence, patch_view
from branchwise.jobs.solving.patch_view import VIEW as PATCH_VIEW
from branchwise.library.view import SearchView
from branchwise.report.format import columns, cost_cells, reference, spending
from branchwise.runs.attempt import attempt
from branchwise.runs.evidence import RunEvidence, ShownTask
from branchwise.runs.queue import TaskRun, task_runs
from branchwise.runs.rejections import rejected_nodes, rejection_lines
from branchwise.runs.stored import Stored
from branchwise.runs.view import HEADLINES, Verdict

_HEADINGS = ["Task", "Status", "Attempts", "Tokens", "Cost", "Result"]


class QueueView(SearchView):
    noun, has_tree, table_title = "attempt", False, "Tasks"

    def headline(self, run: Stored) -> str:
        """Go by the tasks as they are now, since a result may have been turned down since."""
        if run.status not in ("unsolved", *SUCCESSES):
            return super().headline(run)
        won = [status_of(task) in SUCCESSES for task in task_runs(run)]
        if all(won):
            return super().headline(run)
        return "Partly solved" if any(won) else HEADLINES["unsolved"]

    def usage(self, run: Stored) -> Usage:
        return sum((task.usage for task in task_runs(run)), NOTHING)

    def in_progress(self, run: Stored) -> Usage:
        return sum((task.in_progress for task in task_runs(run)), NOTHING)

    def charged(self, run: Stored) -> int:
        return sum(task.attempts for task in task_runs(run))

    def advice(self, run: Stored) -> tuple[str, ...]:
        return "hint", "stop"

    def verdict(self, run: Stored) -> Verdict:
        tasks = _in_order(run)
        counts = Counter(map(status_of, tasks))
        tally = ", ".join(f"{count:,} {_in_words(status)}" for status, count in counts.items())
        won = [task for task in tasks if status_of(task) in SUCCESSES]
        table = [_HEADINGS, *map(_row, tasks)]
        begun = won or [task for task in tasks if task.run]
        commands = _commands(begun[0], run) if begun else []
        check = one_line(run.identity["check"] or "", 200)
        return Verdict(
            [f"Of {plural(len(tasks), 'task')}: {tally}."],
            doubts=[f"Task {one_line(t.id)}: {doubt}" for t in won for doubt in _doubts(t)],
            product="\n".join([*columns(table), ""]),
            table=table,
            commands=commands,
            facts=[("Check", check)] * bool(check) + repository_view.agent(run),
        )

    def evidence(self, run: Stored) -> RunEvidence:
        return RunEvidence(tasks=[_shown(task, run) for task in _in_order(run)])

    def result(self, run: Stored) -> dict[str, Any]:
        tasks = [result_of(task, run) for task in task_runs(run)]
        return super().result(run) | {"nodes": sum(each["nodes"] for each in tasks), "tasks": tasks}


VIEW = QueueView()


def status_of(task: TaskRun) -> str:
    if task.run and task.run.end.get("best") in rejected_nodes(task.run):
        return "unsolved"
    if task.error and not (task.run and task.run.status in SUCCESSES):
        return "failed"
    return task.run.status if task.run else "not_started"


def overall_status(tasks: list[TaskRun]) -> str:
    """Return the status of the whole queue, which is a success only if every task is."""
    statuses = set(map(status_of, tasks))
    if not statuses.issubset(SUCCESSES):
        return "unsolved"
    return "self_tested" if "self_tested" in statuses else "solved"


def result_of(task: TaskRun, queue: Stored) -> dict[str, Any]:
    """Return what --json would print for the task alone, with its id."""
    result: dict[str, Any] = {"stop_reason": "queued", "run_dir": None, "nodes": 0, "best": None}
    result |= PATCH_VIEW.result(task.run) if task.run else {"usage": NOTHING.summary()}
    if task.error:
        result |= {"stop_reason": "error", "error": task.error}
    elif result["stop_reason"] == "queued" and queue.end["stop_reason"].startswith("budget_"):
        result["stop_reason"] = queue.end["stop_reason"]
    return {"id": task.id} | result | {"status": status_of(task)}


def progress_line(task: TaskRun, ledger: Ledger) -> str:
    """Describe a task after its turn, and what the whole queue has spent."""
    task_id, status, *_, outcome = _row(task)
    meters = spending("attempt", ledger.nodes, ledger.spent, ledger.seconds, ledger.whole.limits())
    return f"{task_id}  {status}  {outcome} | {' · '.join(meter['text'] for meter in meters)}"


def _in_order(queue: Stored) -> list[TaskRun]:
    """List the tasks. On a screen that is too short for all, those at work are the ones to see."""
    return sorted(task_runs(queue), key=lambda task: status_of(task) != "running")


def _doubts(task: TaskRun) -> list[str]:
    return PATCH_VIEW.doubts(task.run, task.run.best) if task.run and task.run.best else []


def _commands(task: TaskRun, queue: Stored) -> list[tuple[str, str]]:
    which = f"{reference(queue.folder)} --task {shlex.quote(task.id)}"
    apply = [("Apply", f"branchwise apply {which}")] if status_of(task) in SUCCESSES else []
    return [("Read", f"branchwise show {which}"), *apply]


def _shown(task: TaskRun, queue: Stored) -> ShownTask:
    status, run, errors = status_of(task), task.run, [task.error] if task.error else []
    shown = ShownTask(one_line(task.id, 200), _in_words(status), status in SUCCESSES, errors)
    if run is None:
        return shown
    best, doubts = PATCH_VIEW.best_result(run), _doubts(task)
    facts = patch_evidence.facts(run)
    if best and (account := attempt(best).get("account")):
        facts.insert(0, ("Change", one_line(account, 1000)))
    if run.status == "solved":
        facts.append(("Before", one_line(patch_evidence.symptom(run), 300)))
    facts.append(("Check", one_line(run.identity["check"], 200)))
    meters = spending("attempt", task.attempts, task.usage, run.history.seconds, {})
    facts.append(("Cost", " · ".join(meter["text"] for meter in meters)))
    reasons = [] if run.status == "running" and not run.nodes else patch_view.reasons(run)
    return replace(
        shown,
        title=one_line(run.title, 200),
        reasons=[*errors, *rejection_lines(run, "attempt"), *reasons],
        doubts=doubts,
        warnings=[each for each in run.end.get("warnings", ()) if each not in doubts],
        facts=[(label, text) for label, text in facts if text],
        commands=_commands(task, queue),
    )


def _row(task: TaskRun) -> list[str]:
    status, figures = _in_words(status_of(task)), [str(task.attempts), *cost_cells(task.usage)]
    return [one_line(task.id, 200), status, *figures, _outcome(task)]


def _outcome(task: TaskRun) -> str:
    run = task.run
    if task.error or run is None:
        return one_line(task.error)
    if (best := run.best) and best.id in rejected_nodes(run):
        return f"attempt {best.id} was turned down"
    # Where no attempt did better than the starting code, the last one says why.
    shown = best if best and best.id else next(reversed(run.history.tree.nodes[1:]), None)
    if shown is None:
        return ""
    doubts, texts = PATCH_VIEW.doubts(run, shown), PATCH_VIEW.node(shown)
    # A label has the attempt's first verdict, which another attempt's test may have overturned.
    label = one_line(texts.text if run.status in SUCCESSES else texts.label)
    return f"{plural(len(doubts), 'doubt')}; {label}" if doubts else label


def _in_words(status: str) -> str:
    return "self-tested" if status == "self_tested" else status.replace("_", " ")
