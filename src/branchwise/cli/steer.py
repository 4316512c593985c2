"""Run `branchwise steer`, which posts a hint, a commit or a stop to a run's inbox."""

from typing import Any

from branchwise.cli import output
from branchwise.config import sources
from branchwise.engine.errors import InputError
from branchwise.engine.tasks import block_on
from branchwise.jobs import view_of
from branchwise.repo.git.branches import locate
from branchwise.report.format import reference
from branchwise.runs import folders, messages
from branchwise.runs.stored import Stored


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    subject = flags.pop("subject", None)
    if len(flags) != 1:
        raise InputError("Give one of --hint TEXT, --try REF and --stop.")
    stored = Stored.read(folders.find(subject))
    if not (accepted := view_of(stored).advice(stored)):
        raise InputError("Only a run of the `solve` or the `improve` command takes advice.")
    if "try" in flags and "try" not in accepted:
        raise InputError("--try is for a run of `improve`. Here, put the idea into a --hint.")
    if "hint" in flags:
        messages.post(stored.folder, "hint", text=sources.checked("solve", flags)["hint"])
    elif "try" in flags:
        messages.post(stored.folder, "try", commit=block_on(_commit(stored, flags["try"])))
    else:
        messages.post(stored.folder, "stop")
    name = reference(stored.folder)
    waits = f"The run is not going, so this waits for: branchwise resume {name}"
    if stored.end["stop_reason"].startswith("budget_") and "stop" not in flags:
        waits = f"The run has spent its budget, so this waits for a resume of {name} with more."
    output.lines([f"Sent to {name}." if stored.status == "running" else waits])
    return 0


async def _commit(stored: Stored, ref: str) -> str:
    repository = await locate(stored)
    if commit := await repository.commit_of(ref):
        return commit
    raise InputError(f"{ref!r} names no commit in {repository.top}. Commit your change first.")
