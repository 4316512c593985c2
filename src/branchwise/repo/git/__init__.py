"""Run git so that the user's hooks, identity and signing play no part."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakKeyDictionary

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line
from branchwise.process import pool
from branchwise.process.command import Command, Limits, Outcome

AUTHOR, ADDRESS = "branchwise", "branchwise@localhost"
_OPTIONS = (
    "core.hooksPath=/dev/null", "core.fsmonitor=false", "core.safecrlf=false", "gc.auto=0",
    "maintenance.auto=false", "submodule.recurse=false", "color.ui=false", "core.quotePath=false",
    "core.ignoreStat=false", "core.splitIndex=false",
)  # fmt: skip
# git sets these for a hook or an alias. They would point our commands at the user's checkout.
_LOCATION_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|NAMESPACE|\w+_PATHSPECS)"
)
IDENTITY = {
    "GIT_AUTHOR_NAME": AUTHOR,
    "GIT_COMMITTER_NAME": AUTHOR,
    "GIT_AUTHOR_EMAIL": ADDRESS,
    "GIT_COMMITTER_EMAIL": ADDRESS,
}
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",  # or `status` would rewrite the user's index
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "LC_ALL": "C",
}
_versions: dict[str, str] = {}  # by the path of the git program
# Each running command takes a supervisor process, and hundreds of tasks may ask at once.
_MAX_RUNNING = max(8, 2 * pool.cores())
_slots = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()


def environment() -> dict[str, str]:
    """Return this process's environment, without the variables that select a repository."""
    return {
        name: value for name, value in os.environ.items() if not _LOCATION_VARIABLES.fullmatch(name)
    }


async def attempt(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    limits: Limits | None = None,
    index: Path | None = None,
    as_user: bool = False,
) -> Outcome:
    """Run git, and return its outcome even if it fails.

    `index` replaces the user's index file. With `as_user`, a commit has the user's identity.
    """
    argv = ["git", *(part for option in _OPTIONS for part in ("-c", option)), *arguments]
    env = environment() | _VARIABLES | ({"GIT_INDEX_FILE": str(index)} if index else {})
    env |= {} if as_user else IDENTITY
    async with _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_MAX_RUNNING)):
        # The grace period lets git remove its lock files.
        return await pool.run(Command(argv, env, str(folder), stdin, limits or Limits(), grace=2))


async def raw(
    folder: Path, *arguments: str, stdin: bytes = b"", index: Path | None = None
) -> bytes:
    """Run git and return its output as bytes, or raise `Outage` if it fails."""
    outcome = await attempt(folder, *arguments, stdin=stdin, index=index)
    if not outcome.ok:
        name = next(argument for argument in arguments if not argument.startswith("-"))
        raise Outage(f"git {name} failed: {one_line(outcome.stderr_text, 400)}")
    return outcome.stdout


async def git(folder: Path, *arguments: str, stdin: bytes = b"", index: Path | None = None) -> str:
    """Run git and return its output as text, or raise `Outage` if it fails."""
    return os.fsdecode(await raw(folder, *arguments, stdin=stdin, index=index)).removesuffix("\n")


def listed(paths: Iterable[str]) -> bytes:
    """Encode paths as the input of a command that was given -z."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


async def entries(folder: Path, *arguments: str, index: Path | None = None) -> list[str]:
    """Run a command that was given -z, and split its output."""
    return (await git(folder, *arguments, index=index)).split("\0")[:-1]


async def require() -> str:
    """Return git's version, or raise `InputError` if git is missing or too old."""
    if (program := shutil.which("git")) and program not in _versions:
        _versions[program] = await git(Path("/"), "version")
    version = program and _versions[program]
    if not version or tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 31):
        raise InputError("git 2.31 or later is needed, and is not on the PATH. Install it.")
    return version


def ref_part(name: str) -> str:
    """Turn any text into one valid component of a branch name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:80] or "x"
