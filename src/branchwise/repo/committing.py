"""Have `git commit` make a commit as the user's own: with their hooks, identity and signing.

It runs in a scratch checkout, which has the user's objects and settings but refs of its own. So a
hook sees the right branch and files, and whatever it stashes, rewrites or refuses leaves the user's
checkout and branches as they are.
"""

import asyncio
import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Collection
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.engine.text import as_bytes
from branchwise.repo import git, runners
from branchwise.repo.disk import make_folder, remove
from branchwise.repo.git.repository import Repository
from branchwise.repo.hooks import AFTER, Hooks, Settings

# What a git folder has for one checkout, or about its refs. The rest is shared with the user's.
_NOT_SHARED = (
    "config",
    "config.worktree",
    "index",
    "info",
    "logs",
    "refs",
    "reftable",
    "worktrees",
)
_NOT_COPIED = ("include", "core.worktree", "extensions.refstorage", "extensions.worktreeconfig")
_OVERRIDES: Settings = [
    ("core.bare", "false"), ("core.sparsecheckout", "false"), ("core.fsmonitor", "false"),
    ("core.splitindex", "false"), ("gc.auto", "0"), ("maintenance.auto", "false"),
    # These refs are not all that keeps the user's objects alive, so nothing may be pruned here.
    ("core.repositoryformatversion", "1"), ("extensions.preciousobjects", "true"),
]  # fmt: skip
# `uv run` would point the user's environment at the scratch checkout.
_VARIABLES = {"UV_NO_SYNC": "1"}


class Scratch:
    """A scratch checkout, whose index holds what is to be committed."""

    def __init__(self, repository: Repository, top: Path, hooks: Hooks) -> None:
        self._repository, self._top, self._own, self._hooks = repository, top, top / ".git", hooks

    async def commit(self, message: str) -> str:
        """Return the new commit. If a hook rewrites files and refuses, add those and try again."""
        (self._own / "MESSAGE").write_bytes(as_bytes(message))
        variables = _VARIABLES | await _lacking_identity(self._repository)
        arguments = ("git", "commit", "--quiet", "--file", str(self._own / "MESSAGE"))
        for may_retry in (bool(self._hooks.names), False):
            before = await git.git(self._top, "write-tree")
            if await _as_user(self._top, *arguments, variables=variables):
                return await git.git(self._top, "rev-parse", "HEAD")
            if may_retry:
                await git.git(self._top, "add", "--update")
            if await git.git(self._top, "write-tree") == before:
                break
        hint = " To skip your hooks, give --no-verify." if self._hooks.names else ""
        raise InputError(f"git made no commit, for the reason above.{hint}")

    async def after_commit(self) -> None:
        await after_commit(self._top, self._own / "branchwise-hooks")

    async def set_up(self, settings: Settings, ref: str | None, head: str, tree: str) -> None:
        common, own = self._repository.common, self._own
        for folder in ("refs", "info", "branchwise-hooks"):
            (own / folder).mkdir(parents=True)
        for entry in common.iterdir():
            is_shared = entry.is_dir() or entry.name == "shallow"
            if is_shared and entry.name not in _NOT_SHARED and not (own / entry.name).exists():
                (own / entry.name).symlink_to(entry)
        for name in ("attributes", "exclude"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(common / "info" / name, own / "info" / name)
        kept = [self._from_top(*each) for each in settings if not each[0].startswith(_NOT_COPIED)]
        hooks_path = ("core.hookspath", str(own / "branchwise-hooks"))
        (own / "config").write_bytes(os.fsencode(_config([*kept, *_OVERRIDES, hooks_path])))
        refs = ("for-each-ref", "--format=%(objectname) %(refname)")
        (own / "packed-refs").write_bytes(await git.raw(self._repository.top, *refs))
        (own / "HEAD").write_bytes(os.fsencode(f"ref: {ref}\n" if ref else f"{head}\n"))
        await git.git(self._top, "update-ref", "HEAD", head)
        await git.git(self._top, "read-tree", tree)

    async def install(self, names: Collection[str]) -> None:
        """Check the files out for these hooks, with the user's versions of those that they use."""
        hooks, top = self._hooks, self._repository.top
        await git.git(self._top, "checkout-index", "--all", "--index")
        tracked = set(await git.entries(self._top, "ls-files", "-z"))
        copied = [path for path in hooks.files if (top / path).is_file()]
        for path in copied:
            remove(self._top / path)
            make_folder(self._top, Path(path).parent)
            shutil.copy2(top / path, self._top / path)
        unchanged = ("update-index", "--assume-unchanged", "-z", "--stdin")
        await git.git(self._top, *unchanged, stdin=git.listed(tracked.intersection(copied)))
        linked = [path for path in hooks.ignored if not runners.is_clutter(path)]
        for path in linked:
            if not os.path.lexists(self._top / path):
                (make_folder(self._top, Path(path).parent) / Path(path).name).symlink_to(top / path)
        with (self._own / "info/exclude").open("ab") as exclude:
            exclude.write(os.fsencode("".join(f"\n/{path}" for path in (*copied, *linked))))
        folder = self._counterpart(hooks.folder)
        for name in names:
            starter = self._own / "branchwise-hooks" / name
            command = f'exec {shlex.quote(str(folder / name))} "$@"'
            starter.write_bytes(os.fsencode(f"#!/bin/sh\n{command}\n"))
            starter.chmod(0o700)

    def _from_top(self, key: str, value: str | None) -> tuple[str, str | None]:
        """Make the path of a key or a signing program absolute, if it starts at the checkout."""
        is_path = key == "user.signingkey" or (key.startswith("gpg.") and "/" in (value or ""))
        place = self._repository.top / (value or "")
        return key, str(place) if is_path and os.path.isfile(place) else value

    def _counterpart(self, folder: Path) -> Path:
        """Find a folder in the scratch checkout, since a hook may find the project by its path."""
        for old, new in ((self._repository.common, self._own), (self._repository.top, self._top)):
            if folder.is_relative_to(old) and (here := new / folder.relative_to(old)).is_dir():
                return here
        return folder


@contextlib.asynccontextmanager
async def scratch(repository: Repository, hooks: Hooks) -> AsyncIterator[Scratch]:
    folder = Path(tempfile.mkdtemp(prefix="branchwise-")).resolve()
    try:
        yield Scratch(repository, folder / (repository.top.name or "project"), hooks)
    finally:
        remove(folder)


async def after_commit(top: Path, folder: Path) -> None:
    """Run the post-commit hook in a checkout. As in git, its exit status does not count."""
    await _as_user(top, "sh", "-c", '"$0"', str(folder / AFTER), variables=_VARIABLES)


def _config(settings: Settings) -> str:
    """Write settings as a file. Conditional includes would not match the scratch checkout."""

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        lines.append(f"[{section} {quoted(subsection)}]" if has_subsection else f"[{section}]")
        lines.append(name if value is None else f"{name} = {quoted(value)}")
    return "\n".join(lines) + "\n"


async def _lacking_identity(repository: Repository) -> dict[str, str]:
    """Return our own name and address, if git does not know the user's."""
    for role in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
        if not (await git.attempt(repository.top, "var", role, as_user=True)).ok:
            return git.IDENTITY
    return {}


async def _as_user(folder: Path, *command: str, variables: dict[str, str]) -> bool:
    """Run a command on the user's terminal, and say whether it has succeeded.

    It has no supervisor, since signing may ask for a passphrase and start an agent that stays.
    """
    env = git.environment() | variables | {"PWD": str(folder)}
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=env, stdout=sys.__stderr__
    )
    try:
        return await process.wait() == 0
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        raise
