"""Run `branchwise runs`, which lists the stored runs of the working folder."""

import time
from typing import Any

from branchwise.cli import output
from branchwise.engine.text import dollars
from branchwise.jobs import view_of
from branchwise.report.format import columns, duration, number
from branchwise.report.progress import say
from branchwise.runs import folders
from branchwise.runs.listing import listing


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


def _row(result: dict[str, Any], about: str) -> list[str]:
    usage, best, age = result["usage"], result["best"], time.time() - result["created"]
    tokens = f"{usage['input_tokens'] + usage['output_tokens']:,}"
    cost = "?" if usage["usd"] is None else dollars(usage["usd"])
    outcome = [result["status"], number(best and best["score"]), str(result["nodes"])]
    return [result["name"], *outcome, tokens, cost, duration(round(age)), about]
