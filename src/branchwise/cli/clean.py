"""Run `branchwise clean`, which deletes a run's worktrees and losing branches."""

from typing import Any

from branchwise.cli import output
from branchwise.engine.tasks import block_on
from branchwise.jobs import view_of
from branchwise.repo.cleaning import clean
from branchwise.runs import folders


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    output.lines([block_on(clean(folders.find(flags.get("subject")), view_of))])
    return 0
