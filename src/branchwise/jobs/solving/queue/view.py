"""Show a queue in reports: a table of its tasks, and each task's own result."""

import shlex
from collections import Counter
from typing import Any

from branchwise.engine.budget import NOTHING, Ledger, Usage
from branchwise.engine.text import dollars, one_line, plural
from branchwise.jobs import repository_view
from branchwise.jobs.solving import SUCCESSES
from branchwise.jobs.solving.patch_view import VIEW as PATCH_VIEW
from branchwise.library.view import SearchView
from branchwise.report.format import columns, reference, spending
from branchwise.runs.queue import TaskRun, task_runs
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored
from branchwise.runs.view import Verdict

_HEADINGS = ["Task", "Status", "Attempts", "Tokens", "Cost", "Result"]


class QueueView(SearchView):
    noun, has_tree = "attempt", False

    def usage(self, run: Stored) -> Usage:
        return sum((task.usage for task in task_runs(run)), NOTHING)

    def charged(self, run: Stored) -> int:
        return sum(task.attempts for task in task_runs(run))

    def advice(self, run: Stored) -> tuple[str, ...]:
        return "hint", "stop"

    def verdict(self, run: Stored) -> Verdict:
        # On a screen that is too short for all, those at work are the ones to see.
        tasks = sorted(task_runs(run), key=lambda task: status_of(task) != "running")
        counts = Counter(map(status_of, tasks))
        tally = ", ".join(f"{count:,} {_in_words(status)}" for status, count in counts.items())
        won = [task for task in tasks if status_of(task) in SUCCESSES]
        table, which = [_HEADINGS, *map(_row, tasks)], f"{reference(run.folder)} --task"
        begun = won or [task for task in tasks if task.run]
        commands = [("Read", f"branchwise show {which} {shlex.quote(t.id)}") for t in begun[:1]]
        commands += [("Apply", f"branchwise apply {which} {shlex.quote(t.id)}") for t in won[:1]]
        check = one_line(run.identity["check"] or "", 200)
        return Verdict(
            [f"Of {plural(len(tasks), 'task')}: {tally}."],
            headline="Partly solved" if won and run.status == "unsolved" else "",
            product="\n".join([*columns(table), ""]),
            table=table,
            commands=commands,
            facts=[("Check", check)] * bool(check) + repository_view.agent(run),
        )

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


def _row(task: TaskRun) -> list[str]:
    usage = task.usage
    cost = "?" if usage.usd is None else dollars(usage.usd)
    status = _in_words(status_of(task))
    figures = [str(task.attempts), f"{usage.tokens:,}", cost]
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
