"""Run `branchwise skill`, which prints or installs the instructions for coding agents."""

from importlib import resources
from pathlib import Path
from typing import Any

from branchwise.cli import output
from branchwise.config import files
from branchwise.engine.errors import InputError


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    text = resources.files("branchwise.cli").joinpath("SKILL.md").read_text("utf-8")
    if "install" not in flags:
        print(text, end="")
        return 0
    path = Path(flags["install"]).expanduser() / "branchwise" / "SKILL.md"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write(path, text)
    except (FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    output.lines([f"Wrote {path}."])
    return 0
