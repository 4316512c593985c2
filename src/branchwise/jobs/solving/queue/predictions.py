"""Write the patches of a queue as SWE-bench's predictions."""

import json
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.jobs.solving.queue.view import result_of
from branchwise.runs.queue import task_runs
from branchwise.runs.stored import Stored


def check_out(path: Path) -> None:
    """Refuse an --out that names a file with anything but predictions, such as the tasks."""
    content = path.read_bytes() if path.is_file() else b""
    if content.strip() and b'"model_patch"' not in content:
        raise InputError(
            f"With --tasks, --out gets predictions, which would replace {path}. Name another file,"
            " such as predictions.jsonl."
        )


def text(queue: Stored, path: Path) -> str:
    """Give each task's best patch, with the status that says whether it has earned success.

    SWE-bench reads a file that ends in .json as one array, and otherwise wants JSON Lines.
    """
    identity, rows = queue.identity, []
    solver = identity["agent_model"] or identity["agent"] or "+".join(identity["model"])
    name = "branchwise" if identity["agent_command"] else f"branchwise-{solver}"
    for task in task_runs(queue):
        result = result_of(task, queue)
        patch = result["best"]["patch"] if result["best"] else ""
        row = {"instance_id": task.id, "model_name_or_path": name, "model_patch": patch}
        rows.append(json.dumps(row | {"status": result["status"]}))
    return "[\n" + ",\n".join(rows) + "\n]\n" if path.suffix == ".json" else "\n".join(rows) + "\n"
