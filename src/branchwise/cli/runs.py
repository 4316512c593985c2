from typing import Any

from branchwise.cli import output
from branchwise.engine.errors import InputError
from branchwise.report import terminal
from branchwise.report.progress import say
from branchwise.runs import folders
from branchwise.runs.stored import Stored


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    runs = []
    for folder in reversed(folders.stored()):
        try:
            runs.append(Stored.read(folder))
        except InputError as error:
            say(str(error))
    if as_json:
        about = [
            {"name": r.folder.name, "created": r.history.header["created"]} | r.result()
            for r in runs
        ]
        output.json({"runs": about})
    elif runs:
        output.lines(terminal.listing(runs))
    else:
        say(f"There is no run in {folders.RUNS} yet.")
    return 0
