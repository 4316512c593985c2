"""Prepare and read the file in which an outside agent names the command for its new tests."""

import codecs
from pathlib import Path

from branchwise.agents import named_command
from branchwise.agents.external.base import AgentFolder, open_log


def prepare(folder: AgentFolder) -> Path:
    """Return the path of the file, which is absent."""
    return folder.make("repro") / "command"


def read(path: Path) -> str:
    """Return the command in the file, or nothing if it is not a small, regular file."""
    if path.parent.is_symlink():
        return ""
    try:
        with open_log(path) as file:
            content = file.read(named_command.MAX_BYTES + 1)
    except OSError:
        return ""
    if len(content) > named_command.MAX_BYTES:
        return ""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return named_command.tidied(content.decode("utf-16" if is_utf16 else "utf-8", "replace"))
