"""Push one commit on a new branch, with the user's own git settings, credentials and hooks."""

import asyncio
import contextlib
import re
import tempfile

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.masking import MASK
from branchwise.engine.text import clip, one_line, plural, printable
from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.github.remotes import Route

_UNREACHABLE = re.compile(
    r"(?i)could not resolve|failed to connect|couldn't connect|timed out|network is unreachable"
    r"|connection (refused|reset)|returned error: 5\d\d|early EOF"
)


async def base_branch(repository: Repository, route: Route, commit: str) -> str:
    """Choose a branch that holds all but this commit, so that nothing else is published."""
    tips = await _tips(repository, route.base.name)
    parent = await repository.commit_of(f"{commit}^")
    likely = [name for name in dict.fromkeys(route.base_branches) if name in tips]
    if not likely or parent is None:
        raise InputError(f"{route.base.repo} has no branch to merge into. Push yours first.")
    for name in [*likely, *(name for name, tip in tips.items() if tip == parent)]:
        if await repository.lacking([tips[name]]):
            only_objects = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            asked = (*only_objects, "--refmap=", "--", route.base.name, f"refs/heads/{name}")
            await _as_user(repository, "fetch", *asked)
        if await repository.common_base(parent, tips[name]) == parent:
            return name
    shape = ("--format=%h %s", "--no-show-signature")
    others = (await git.git(repository.top, "log", *shape, parent, f"^{tips[likely[0]]}")).split(
        "\n"
    )
    raise InputError(
        f"Nothing was pushed, since the pull request would also publish"
        f" {plural(len(others), 'commit')} that {likely[0]} of {route.base.repo} lacks. The latest"
        f" is {one_line(others[0])}. Push your own work first, and then try again."
    )


async def push(repository: Repository, remote: str, branch: str, commit: str, verify: bool) -> None:
    """Create the branch on the remote. One that is there already is never moved."""
    ref = f"refs/heads/{branch}"
    if (there := (await _tips(repository, remote, ref)).get(branch)) == commit:
        return
    if there:
        raise InputError(
            f"Nothing was pushed, since {remote} already has a different branch named {branch}."
            " Choose another name with --branch."
        )
    only_this = (
        "--no-follow-tags",
        "--recurse-submodules=no",
        *([] if verify else ["--no-verify"]),
    )
    await _as_user(repository, "push", *only_this, "--", remote, f"{ref}:{ref}")


async def _tips(repository: Repository, remote: str, *refs: str) -> dict[str, str]:
    listed = await _as_user(repository, "ls-remote", "--heads", "--", remote, *refs)
    return {name: tip for tip, name in re.findall(r"(?m)^(\w+)\trefs/heads/(.+)$", listed)}


async def _as_user(repository: Repository, *arguments: str) -> str:
    """Run git with no supervisor, so that it can ask for a password on the terminal.

    The output goes to a file, since a shared ssh connection outlives git and would hold a pipe.
    """
    with tempfile.TemporaryFile() as file:
        process = await asyncio.create_subprocess_exec(
            *("git", *arguments),
            cwd=repository.top,
            env=git.environment(),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
        try:
            code = await process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
        file.seek(0)
        output = file.read().decode(errors="replace")
    if code == 0:
        return output
    shown = printable(clip(re.sub(r"(?<=://)[^\s/]+@", f"{MASK}@", output.strip()), 2000))
    kind = Outage if _UNREACHABLE.search(output) else InputError
    raise kind(f"git {arguments[0]} failed, so no pull request was opened:\n{shown}")
