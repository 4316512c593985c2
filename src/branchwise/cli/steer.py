"""Run `branchwise steer`, which posts a hint, a commit, a rejection or a stop to a run's inbox."""

from typing import Any

from branchwise.cli import output
from branchwise.config import sources
from branchwise.engine.errors import InputError
from branchwise.engine.tasks import block_on
from branchwise.jobs import view_of
from branchwise.repo.git.branches import locate
from branchwise.report.format import reference
from branchwise.report.summary import resume_command
from branchwise.runs import folders, messages
from branchwise.runs.queue import one_task, queue_of
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    subject, task_id = flags.pop("subject", None), flags.pop("task", None)
    if len(flags) != 1:
        raise InputError("Give one of --hint TEXT, --try REF, --reject TEXT and --stop.")
    stored = Stored.read(folders.find(subject))
    if task_id is not None or "reject" in flags:
        stored = one_task(stored, task_id)
    if not (accepted := view_of(stored).advice(stored)):
        raise InputError("Only a run of the `solve` or the `improve` command takes advice.")
    if "try" in flags and "try" not in accepted:
        raise InputError("--try is for a run of `improve`. Here, put the idea into a --hint.")
    if "reject" in flags:
        name = f"task {task_id}" if task_id else f"run {reference(stored.folder)}"
        output.lines(_reject(stored, name, flags["reject"]))
        return 0
    if "hint" in flags:
        messages.post(stored.folder, "hint", text=sources.checked("solve", flags)["hint"])
    elif "try" in flags:
        messages.post(stored.folder, "try", commit=block_on(_commit(stored, flags["try"])))
    else:
        messages.post(stored.folder, "stop")
    stored = queue_of(stored) or stored
    name = reference(stored.folder)
    waits = f"The run is not going, so this waits for: branchwise resume {name}"
    if stored.end["stop_reason"].startswith("budget_") and "stop" not in flags:
        waits = f"The run has spent its budget, so this waits for a resume of {name} with more."
    output.lines([f"Sent to {name}." if stored.status == "running" else waits])
    return 0


def _reject(stored: Stored, name: str, text: str) -> list[str]:
    """Turn the present result down, and return the lines that tell how to go on."""
    view = view_of(stored)
    if "reject" not in view.advice(stored):
        raise InputError(
            "--reject is for a run of `improve` or of `solve --check`. Here, add a test that the"
            " result fails, and solve again."
        )
    reason = sources.checked("solve", {"hint": text}, "--reject")["hint"]
    node, rejected = view.proven(stored), rejected_nodes(stored)
    if node is None or node.id in rejected:
        is_going = stored.status == "running"
        why = f"The {name} has no proven result to turn down{' yet' if is_going else ''}."
        if rejected:
            why = f"The result of the {name} is turned down already, and there is no new one yet."
        how = "" if is_going else f" To search on, run: {resume_command(stored)}"
        raise InputError(f"{why} --hint gives advice at any time.{how}")
    messages.post(stored.folder, "reject", text=reason, node=node.id)
    done = f"Turned down {view.noun} {node.id} of {name}."
    if stored.status == "running":
        return [f"{done} The run is going, and will not return that change."]
    return [done, f"To search on, run: {resume_command(stored)}"]


async def _commit(stored: Stored, ref: str) -> str:
    repository = await locate(stored)
    if commit := await repository.commit_of(ref):
        return commit
    raise InputError(f"{ref!r} names no commit in {repository.top}. Commit your change first.")
