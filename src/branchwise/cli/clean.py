from typing import Any

from branchwise.cli import output
from branchwise.engine.tasks import block_on
from branchwise.improve.cleaning import clean
from branchwise.runs import folders


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    output.lines([block_on(clean(folders.find(flags.get("subject"))))])
    return 0
