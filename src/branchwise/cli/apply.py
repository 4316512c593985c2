"""Run `branchwise apply`, which takes a run's change into the checkout or onto a branch."""

from typing import Any

from branchwise.cli import output
from branchwise.engine.errors import InputError
from branchwise.engine.node import Node
from branchwise.engine.tasks import block_on
from branchwise.engine.text import one_line
from branchwise.jobs import view_of
from branchwise.repo.applying import apply
from branchwise.report.summary import Summary, resume_command
from branchwise.runs import folders
from branchwise.runs.queue import one_task
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored
from branchwise.runs.view import View


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    commits = bool(flags.keys() & {"commit", "branch", "pr"})
    if "no_verify" in flags and not commits:
        raise InputError("--no-verify is for a commit. Add --commit, --branch or --pr.")
    stored = one_task(Stored.read(folders.find(flags.get("subject"))), flags.get("task"))
    if "base" not in stored.identity:
        raise InputError(
            f"The run {stored.folder.name} worked on no repository. `apply` takes a run of"
            " `improve` or of `solve --check`."
        )
    view = view_of(stored)
    node = _chosen(stored, view, flags)
    doubts = [one_line(doubt, 1000) for doubt in view.doubts(stored, node)]
    if doubts and "force" not in flags:
        refusal = f"Nothing was applied, since there is doubt about {view.noun} {node.id}."
        listed = (f"Doubt: {doubt}" for doubt in doubts)
        raise InputError("\n".join([refusal, *listed, "To take it anyway, give --force."]))
    if not commits:
        output.lines([block_on(apply(stored, node, None))])
        return 0
    from branchwise.jobs.applying import destinations
    from branchwise.jobs.applying.committer import Committer

    description = view.describe(stored, node)
    assert description, "a run on a repository describes its changes"
    committer = Committer(
        stored, node, description, doubts, force="force" in flags, verify="no_verify" not in flags
    )
    if "pr" in flags:
        work = destinations.as_draft(committer, flags.get("branch"), Summary(stored, view))
    elif "branch" in flags:
        work = destinations.on_branch(committer, flags["branch"])
    else:
        work = destinations.on_head(committer)
    output.lines([block_on(work)])
    return 0


def _chosen(stored: Stored, view: View, flags: dict[str, Any]) -> Node:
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
    return node
