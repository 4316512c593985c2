"""Read the command by which an agent says that its new tests run, and make it portable."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path

from branchwise.models import fences

MAX_BYTES = 20_000
_LINE = re.compile(r"(?i)[\s>*_-]*test command[*_]*:(?:\*\*|__)?(.*)")
_VARIABLE = "project_root"
_NOT_PLAIN = re.compile(r"[\n;&|(`$]|=['\"]?/")


def tidied(text: str) -> str:
    """Normalise a command or a script. Return nothing if no shell could run it."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    is_usable = "\0" not in text and len(text.encode(errors="replace")) <= MAX_BYTES
    return text if is_usable else ""


def split(reply: str) -> tuple[str, str]:
    """Split a reply into its other text and the command of its last `Test command:` line."""
    lines = reply.split("\n")
    blocks = {fence.start: fence.end for fence in fences.find(lines)}
    for number in reversed(range(len(lines))):
        is_code = any(start <= number < end for start, end in blocks.items())
        if is_code or not (match := _LINE.match(lines[number])):
            continue
        command, end = match[1].strip(), number + 1
        if quoted := re.match(r"(`+)(.+?)\1", command):
            command = quoted[2]
        following = next((n for n in range(end, len(lines)) if lines[n].strip()), -1)
        if not command and following in blocks:
            end = blocks[following]
            inside = lines[following + 1 : end]
            command = "\n".join(line for line in inside if not re.match(r"\s*(```|~~~)", line))
        return "\n".join([*lines[:number], *lines[end:]]), tidied(command)
    return reply, ""


def portable(command: str, roots: Collection[Path], folder: str) -> str:
    """Rewrite a workspace's absolute paths, so that the command runs in `folder` of any other.

    `roots` are the paths by which the workspace is known.
    """
    spelt = sorted(map(str, roots), key=len, reverse=True)
    root = rf"(?<![\w./-])(?:{'|'.join(map(re.escape, spelt))})(?![\w.+@~-])"
    here = root + re.escape(f"/{folder}".rstrip("/"))
    command = re.sub(rf"\Acd +(['\"]?){here}/?\1 *(?:&&|;|\n)\s*", "", command)
    if not re.search(root, command):
        return command
    up = os.path.relpath(".", folder or ".")
    if not _NOT_PLAIN.search(command):
        command = re.sub(rf"(?<=[\s'\"]){here}/(?=\w)", "", command)
        return re.sub(root, up, command)

    # The command may change its folder, so its paths have to stay absolute.
    def as_variable(match: re.Match[str]) -> str:
        quote = _open_quote(command[: match.start()])
        return f"${{{_VARIABLE}}}" if quote == '"' else f'{quote}"${_VARIABLE}"{quote}'

    value = f"$(cd {shlex.quote(up)} && pwd)" if folder else "$PWD"
    return f'{_VARIABLE}="{value}"; {re.sub(root, as_variable, command)}'


def _open_quote(start: str) -> str:
    """Return the quotation mark that is still open after this start of a command, if any."""
    closed = r"""\\.|(?<!\S)#[^\n]*|'[^']*'|"(?:\\.|[^"\\])*"|[^'"\\]"""
    return re.sub(rf"(?s)\A(?:{closed})*", "", start)[:1]
