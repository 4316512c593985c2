"""Run `branchwise apply`, which puts a run's change into the user's checkout."""

import textwrap
from typing import Any

from branchwise.cli import output
from branchwise.engine.errors import InputError
from branchwise.engine.tasks import block_on
from branchwise.engine.text import one_line
from branchwise.jobs import view_of
from branchwise.repo import summaries
from branchwise.repo.applying import apply
from branchwise.report.format import columns
from branchwise.report.summary import resume_command
from branchwise.runs import folders
from branchwise.runs.queue import one_task
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    stored = one_task(Stored.read(folders.find(flags.get("subject"))), flags.get("task"))
    if "base" not in stored.identity:
        raise InputError(
            f"The run {stored.folder.name} worked on no repository. `apply` takes a run of"
            " `improve` or of `solve --check`."
        )
    view = view_of(stored)
    node = stored.node(flags["node"]) if "node" in flags else view.proven(stored)
    rejected = rejected_nodes(stored)
    if rejected and "node" not in flags and (node is None or node.id in rejected):
        number = node.id if node else list(rejected)[-1]
        raise InputError(
            f"You turned {view.noun} {number} down ({one_line(rejected[number], 200)}), and the run"
            f" has no other proven result. To take it anyway, give --node {number}. To search on,"
            f" run: {resume_command(stored)}"
        )
    if node is None:
        best = stored.best
        how = f" To take its best anyway, give --node {best.id}." if best and best.id else ""
        raise InputError(f"The run {stored.folder.name} has no proven result to apply.{how}")
    doubts = [f"Doubt: {one_line(doubt, 1000)}" for doubt in view.doubts(stored, node)]
    if doubts and "force" not in flags:
        refusal = f"Nothing was applied, since there is doubt about {view.noun} {node.id}."
        raise InputError("\n".join([refusal, *doubts, "To take it anyway, give --force."]))
    message = None
    if "commit" in flags and (change := view.describe(stored, node)):
        figures = [*change.claims, *(f"  {row}" for row in columns(list(change.cases)))]
        changes = change.summaries or [stored.objective]
        message = _with_doubts(summaries.of_several(changes, stored.objective, figures), doubts)
    output.lines([block_on(apply(stored, node, message))])
    return 0


def _with_doubts(message: str, doubts: list[str]) -> str:
    wrapper = textwrap.TextWrapper(72, break_long_words=False, break_on_hyphens=False)
    return "\n\n".join([message.rstrip("\n"), *map(wrapper.fill, doubts)]) + "\n"
