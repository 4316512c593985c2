"""Run `branchwise runs`, which lists the stored runs of the working folder."""

import time
from typing import Any

from branchwise.cli import output
from branchwise.engine.budget import Usage
from branchwise.jobs import view_of
from branchwise.report.format import columns, cost_cells, duration, number
from branchwise.report.progress import say
from branchwise.runs import folders
from branchwise.runs.listing import Listed, listing


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    runs = listing(view_of, say)
    if as_json:
        output.json({"runs": [result for result, _ in runs]})
    elif runs:
        headings = ["RUN", "STATUS", "BEST", "NODES", "TOKENS", "COST", "AGE", "ABOUT"]
        output.lines(columns([headings, *(_row(*each) for each in runs)]))
    else:
        say(f"There is no run in {folders.RUNS} yet.")
    return 0


def _row(result: dict[str, Any], listed: Listed) -> list[str]:
    outcome = [listed.headline.lower(), number(listed.best), str(result["nodes"])]
    age = duration(round(time.time() - result["created"]))
    return [result["name"], *outcome, *cost_cells(Usage(**listed.usage)), age, listed.about]
