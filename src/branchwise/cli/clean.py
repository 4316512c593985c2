from typing import Any

from branchwise import folders
from branchwise.cli import output
from branchwise.engine.drive import block_on
from branchwise.improve.cleaning import clean


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    output.lines([block_on(clean(folders.find(flags.get("subject"))))])
    return 0
