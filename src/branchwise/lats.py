"""Write a program with Language Agent Tree Search. Try it with `python -m branchwise.lats`.

The settings are the module variables `LLM_API_URL`, `MAX_ITERATIONS`, `EXPANSION_N` and
`UCT_CONSTANT`. Unless a model is configured, the first model at `LLM_API_URL` is used, or the
embedded one if nothing answers at the default address.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from branchwise.config import kinds, sources
from branchwise.config.files import checked
from branchwise.config.spec import ProgramTask
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.tasks import block_on
from branchwise.engine.text import printable
from branchwise.evaluators.program.task import MAX_TASK, Task
from branchwise.jobs.launch import Watch
from branchwise.jobs.solving.program import Solution, sandbox_for, solve
from branchwise.jobs.solving.program_view import VIEW
from branchwise.models import clients
from branchwise.models.replies import extract_code
from branchwise.process.pool import ending
from branchwise.report import progress, terminal
from branchwise.report.summary import Summary
from branchwise.runs import folders
from branchwise.runs.stored import Stored

__all__ = [
    "EXPANSION_N", "LLM_API_URL", "MAX_ITERATIONS", "UCT_CONSTANT",
    "LATS_Search", "clean_code", "execute_python",
]  # fmt: skip

log = logging.getLogger("branchwise")
_USUAL_URL = "http://localhost:8090/v1/chat/completions"
LLM_API_URL = _USUAL_URL
MAX_ITERATIONS = 3
EXPANSION_N = 2
UCT_CONSTANT = 1.41

_SAMPLE_TASK = (
    "Given strings S and T, find the shortest substring of S which has T as a subsequence. "
    "Return the substring or empty string if none."
)


class _Options(kinds.Strict):
    LLM_API_URL: str
    MAX_ITERATIONS: kinds.Count
    EXPANSION_N: kinds.Count
    UCT_CONSTANT: kinds.Number


def LATS_Search(task_description: str, **settings: object) -> str:
    """Search for a program that solves the task. Return the best, or "" if there is none.

    This module's four settings can be given as keywords, in upper or lower case. `>>>` examples in
    the task are its tests; without any, only a critic has judged the program.
    """
    watch = partial(progress.when_slow, noun=VIEW.noun)
    best = _search(task_description, settings, lambda: None, watch).best
    return str(best.state) if best else ""


def _search(
    task: str, given: dict[str, object], folder: Callable[[], Path | None], watch: Watch
) -> Solution:
    if not isinstance(task, str) or not checked(task, "the task", MAX_TASK).strip():
        raise InputError("The task is empty. Describe it in text.")
    values = {name: globals()[name] for name in _Options.model_fields}
    options = kinds.validated(_Options, values | {n.upper(): v for n, v in given.items()}, "{}")
    params = {"expansion_n": options.EXPANSION_N, "uct_constant": options.UCT_CONSTANT}
    flags = {
        "strategy": "lats",
        "search_strategy": {"params": params},
        "budget_nodes": options.MAX_ITERATIONS * options.EXPANSION_N,
        "workers": options.EXPANSION_N,
    }
    spec = sources.load("solve", flags | _model(options.LLM_API_URL))
    if not isinstance(spec.task, ProgramTask):  # a configured check is for the command
        spec = replace(spec, task=ProgramTask())
    return block_on(solve(Task(task), spec, folder, watch))


def _model(url: str) -> dict[str, object]:
    configured = sources.load("solve").model
    if url == _USUAL_URL and (configured.names or configured.base_url):
        return {}
    try:
        return {"base_url": url, "model": clients.first_model(url), "api_key_env": None}
    except Outage:
        if url != _USUAL_URL:
            raise
    log.warning("Nothing answers at %s, so the embedded model is used.", url)
    return {"model": "local"}


def execute_python(code: str, supplied_input: str = "") -> str:
    """Run code in the sandbox with this standard input. Return its output and any error."""
    sandbox = sandbox_for(sources.load("solve").env)

    async def run() -> str:
        await sandbox.require()
        files = {"program.py": code.encode(errors="replace")}
        outcome = await sandbox.run(["program.py"], files, supplied_input.encode(errors="replace"))
        error = "" if outcome.ok else f"Error: the program {ending(outcome)}."
        return outcome.output + error

    return block_on(run())


def clean_code(text: str) -> str:
    """Extract the program from a model's reply, or return "" if it holds none."""
    return extract_code(text) or ""


def _main() -> int:
    progress.say(f"Task: {_SAMPLE_TASK}")
    try:
        solution = _search(
            _SAMPLE_TASK, {}, lambda: folders.fresh("lats"), partial(progress.show_progress, VIEW)
        )
    except (InputError, Outage) as error:
        progress.say(f"branchwise: {error}")
        return 2 if isinstance(error, InputError) else 3
    except KeyboardInterrupt:
        return 130
    print(printable(solution.best.state if solution.best else ""))
    stored = Stored.read(solution.run.plan.folder or Path())
    for line in terminal.ending(Summary(stored, VIEW)):
        progress.say(line)
    return int(solution.status == "unsolved")


if __name__ == "__main__":
    sys.exit(_main())
