"""The git program, run so that the user's hooks, identity and signing play no part."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line
from branchwise.process import pool
from branchwise.process.command import Command, Limits, Outcome

AUTHOR = "branchwise"
_OPTIONS = (
    "core.hooksPath=/dev/null", "core.fsmonitor=false", "core.safecrlf=false", "gc.auto=0",
    "maintenance.auto=false", "submodule.recurse=false", "color.ui=false", "core.quotePath=false",
    "core.ignoreStat=false",
)  # fmt: skip
# Set when we run from a hook or an alias, and they would point at the user's own checkout.
_LOCATING = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|NAMESPACE|\w+_PATHSPECS)")
_IDENTITY = {
    "GIT_AUTHOR_NAME": AUTHOR,
    "GIT_COMMITTER_NAME": AUTHOR,
    "GIT_AUTHOR_EMAIL": "branchwise@localhost",
    "GIT_COMMITTER_EMAIL": "branchwise@localhost",
}
_OURS = {
    "GIT_OPTIONAL_LOCKS": "0",  # or `status` would rewrite the user's index
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "LC_ALL": "C",
}


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _LOCATING.fullmatch(name)}


async def attempt(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    limits: Limits | None = None,
    index: Path | None = None,
    as_user: bool = False,
) -> Outcome:
    """`index` stands in for the user's own."""
    argv = ["git", *(part for option in _OPTIONS for part in ("-c", option)), *arguments]
    env = environment() | _OURS | ({"GIT_INDEX_FILE": str(index)} if index else {})
    env |= {} if as_user else _IDENTITY
    # The grace lets git remove its lock files.
    return await pool.run(Command(argv, env, str(folder), stdin, limits or Limits(), grace=2))


async def raw(
    folder: Path, *arguments: str, stdin: bytes = b"", index: Path | None = None
) -> bytes:
    outcome = await attempt(folder, *arguments, stdin=stdin, index=index)
    if not outcome.ok:
        name = next(argument for argument in arguments if not argument.startswith("-"))
        raise Outage(f"git {name} failed: {one_line(outcome.stderr.decode(errors='replace'), 400)}")
    return outcome.stdout


async def git(folder: Path, *arguments: str, stdin: bytes = b"", index: Path | None = None) -> str:
    return os.fsdecode(await raw(folder, *arguments, stdin=stdin, index=index)).removesuffix("\n")


def listed(paths: Iterable[str]) -> bytes:
    """The input of a command that was given -z."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


async def entries(folder: Path, *arguments: str, index: Path | None = None) -> list[str]:
    """The output of a command that was given -z."""
    return (await git(folder, *arguments, index=index)).split("\0")[:-1]


async def require() -> str:
    version = shutil.which("git") and await git(Path("/"), "version")
    if not version or tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 31):
        raise InputError("git 2.31 or later is needed, and is not on the PATH. Install it.")
    return version


def ref_part(name: str) -> str:
    """Any text as one component of a branch's name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:80] or "x"
