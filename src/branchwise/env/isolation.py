"""Check that a workspace measures its own files, and not the user's checkout or another's build.

A sandbox that mounts the workspace on the checkout's path needs little of this. Elsewhere, a
variable that leads to the checkout is redirected, and any other such leak is refused.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.env.links import OWN_BUILD
from branchwise.env.sandbox.python import PythonSandbox
from branchwise.env.shares import is_tracked
from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import within
from branchwise.repo.shell_words import words

_SHARED_TARGET = re.compile(r"""(CARGO_TARGET_DIR=|--target-dir[= ]+)["']?(/|~|\$HOME|\.\./\.\.)""")
_INSTALLS = re.compile(r"pip3? install .*(-e|--editable|\s\.(\s|$|\[))")
_INSTALLER = re.compile(r"(pip|python)[\d.]*")
_ISOLATED = re.compile(r"python[\d.]* +-\w*[IE]\b")


def _within(repository: Repository, files: Collection[str], path: str) -> str | None:
    """Make an absolute path relative, if it leads to one of these files or to a folder of them."""
    real = Path(os.path.realpath(path))
    if not os.path.isabs(path) or not real.is_relative_to(repository.top):
        return None
    inner = str(real.relative_to(repository.top))
    return inner if is_tracked(inner, files) else None


def _in_shares(repository: Repository, shares: Sequence[str], path: str) -> str | None:
    inner = os.path.relpath(path, repository.top) if os.path.isabs(path) else ".."
    return inner if any(within(inner, share) for share in shares) else None


def check_paths(
    repository: Repository, files: Collection[str], commands: Mapping[str, str]
) -> None:
    """Refuse commands that name the user's checkout, where no workspace can be mounted on it."""
    for name, command in commands.items():
        for word in words(command):
            if inner := _within(repository, files, os.path.expanduser(word)):
                raise InputError(
                    f"--{name} names {word}, in your own checkout, so every experiment would"
                    " measure that. Use the relative path"
                    f" {os.path.relpath(inner, repository.folder or '.')}."
                )


def check_builds(
    repository: Repository, commands: Mapping[str, str], shares: Sequence[str]
) -> None:
    """Refuse commands that build or install in a place that all workspaces would share."""
    for name, command in commands.items():
        if _SHARED_TARGET.search(command):
            raise InputError(
                f"--{name} builds into a shared folder. {OWN_BUILD}: leave the target folder out."
            )
    setup = commands.get("setup", "")
    programs = (shutil.which(word) or "" for word in words(setup) if _INSTALLER.fullmatch(word))
    is_own = any(_in_shares(repository, shares, path) for path in programs) or re.search(
        r"-m venv|uv venv|virtualenv|--target|(^|\s)[\w.][^\s/]*/bin/(pip|python)", setup
    )
    if _INSTALLS.search(setup) and not is_own:
        raise InputError(
            "--setup installs the project into an environment that all worktrees share, so one"
            " experiment would measure another. Give each its own, as in --setup 'python -m venv"
            " .venv && .venv/bin/pip install -e .', or install it once in your checkout and leave"
            " --setup out."
        )


def pythons(
    repository: Repository,
    files: Collection[str],
    used: Collection[str],
    shares: Sequence[str],
) -> list[str]:
    """List the interpreters that might be run by commands and scripts with the `used` words."""
    here = repository.top / repository.folder
    has_python = any(path.endswith(".py") for path in files)
    candidates = [shutil.which("python"), shutil.which("python3")] if has_python else []
    candidates += [f"{repository.top}/{path}/bin/python" for path in shares]
    for word in sorted(used):
        program = str(here / os.path.expanduser(word)) if "/" in word else shutil.which(word)
        if program and os.path.isfile(program):
            folder, name = os.path.split(program)
            is_python = re.fullmatch(r"python[\d.]*", name)
            candidates.append(program if is_python else f"{folder}/python")
    runnable = (path for path in candidates if path and os.access(path, os.X_OK))
    return list({os.path.dirname(path): path for path in runnable}.values())


async def redirects(
    repository: Repository,
    files: Collection[str],
    shares: Sequence[str],
    interpreters: Sequence[str],
) -> dict[str, list[str]]:
    """Map each variable that leads into the checkout to the paths that a workspace puts first."""

    def inside(paths: Iterable[str]) -> list[str]:
        found = (_in_shares(repository, shares, p) or _within(repository, files, p) for p in paths)
        return list(dict.fromkeys(filter(None, found)))

    found = {
        name: inside(value.split(os.pathsep) if name.endswith("PATH") else [value])
        for name, value in git.environment().items()
        if name not in ("PWD", "OLDPWD", "_", "HOME", "TMPDIR")
    }
    roots = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    for python in interpreters if any(path.endswith(".py") for path in files) else ():
        facts = await _facts_of(python)
        editable = (p for name, p in facts["editable"].items() if Path(p).stem == name)
        paths = (*facts["path"], *(os.path.dirname(p) for p in editable if inside([p])))
        roots += [path for path in paths if _within(repository, files, path)]
    found["PYTHONPATH"] = inside(roots)
    if _shares_cargo_target(repository):
        found["CARGO_TARGET_DIR"] = [f"{repository.folder}target"]
    return {name: paths for name, paths in found.items() if paths}


async def check_editable(
    repository: Repository,
    files: Collection[str],
    commands: Mapping[str, str],
    shares: Sequence[str],
    interpreters: Sequence[str],
) -> None:
    """Refuse an editable install outside the project that PYTHONPATH cannot redirect."""
    is_isolated = any(map(_ISOLATED.search, commands.values()))
    for python in interpreters if any(path.endswith(".py") for path in files) else ():
        if _in_shares(repository, shares, python):
            continue  # Its copy in each workspace leads there.
        facts = await _facts_of(python)
        own = {n: p for n, p in facts["editable"].items() if _within(repository, files, p)}
        for package, place in own.items():
            if Path(place).stem != package:
                raise InputError(
                    f"{package} is installed as editable from {place}, under another name, so every"
                    " worktree would measure your checkout. Install it in a .venv in the project."
                )
        if is_isolated and (own or any(_within(repository, files, p) for p in facts["path"])):
            raise InputError(
                "The project is installed as editable, and python -I or -E would import it from"
                " your checkout in every worktree. Leave that option out."
            )


async def _facts_of(python: str) -> dict[str, Any]:
    try:
        return await PythonSandbox(python).interpreter()
    except InputError:  # It is too old for our harness.
        return {"path": [], "editable": {}}


def _shares_cargo_target(repository: Repository) -> bool:
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    folders = (home, repository.top / ".cargo", repository.top / repository.folder / ".cargo")
    configs = (folder / name for folder in folders for name in ("config.toml", "config"))
    return bool({"CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"} & set(os.environ)) or any(
        path.is_file() and b"target-dir" in path.read_bytes() for path in configs
    )
