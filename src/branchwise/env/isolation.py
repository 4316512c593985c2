"""Check that a workspace measures its own files, and not the user's checkout or another's build.

Where a variable leads to the checkout, it is redirected. Any other such leak is refused.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.env.links import OWN_BUILD, shared
from branchwise.env.sandbox.python import harness
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits
from branchwise.repo import git
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.paths import within
from branchwise.repo.shell_words import words

_SHARED_TARGET = re.compile(r"""(CARGO_TARGET_DIR=|--target-dir[= ]+)["']?(/|~|\$HOME|\.\./\.\.)""")
_INSTALLS = re.compile(r"pip3? install .*(-e|--editable|\s\.(\s|$|\[))")
_UV_SYNCS = re.compile(r"\buv (sync|run(?!.*--no-sync))")
_ISOLATED = re.compile(r"python[\d.]* +-\w*[IE]\b")


def links(
    repository: Repository, files: Mapping[str, File], given: Sequence[str]
) -> dict[str, str]:
    """Map each --link path, within the repository, to where it really is."""
    found, here = {}, repository.top / repository.folder
    for name in given:
        target = Path(os.path.normpath(here / os.path.expanduser(name)))
        if not target.is_relative_to(repository.top) or target == repository.top:
            raise InputError(
                f"--link {name} is not inside the repository. Commands can use an outside path as"
                " it is."
            )
        path = str(target.relative_to(repository.top))
        if not target.exists():
            raise InputError(f"--link {name}: {target} does not exist. Check the path.")
        if _is_tracked(path, files) or ".git" in target.parts[len(repository.top.parts) :]:
            raise InputError(
                f"--link {name} holds committed files, which each worktree has already. Link only"
                " what is untracked."
            )
        found[path] = str(target)
    for link in shared(repository, files, found).links:
        link.check_contents()
    return found


def _is_tracked(path: str, files: Mapping[str, File]) -> bool:
    return path == "." or path in files or any(within(name, path) for name in files)


def _within(repository: Repository, files: Mapping[str, File], path: str) -> str | None:
    """Make an absolute path relative, if it leads to committed files of the user's checkout."""
    real = Path(os.path.realpath(path))
    if not os.path.isabs(path) or not real.is_relative_to(repository.top):
        return None
    inner = str(real.relative_to(repository.top))
    return inner if _is_tracked(inner, files) else None


def check_commands(
    repository: Repository, files: Mapping[str, File], commands: Mapping[str, str]
) -> None:
    """Refuse commands that name the user's checkout, or that build or install in a shared place."""
    for name, command in commands.items():
        for word in words(command):
            if inner := _within(repository, files, os.path.expanduser(word)):
                raise InputError(
                    f"--{name} names {word}, in your own checkout, so every experiment would"
                    " measure that. Use the relative path"
                    f" {os.path.relpath(inner, repository.folder or '.')}."
                )
        if _SHARED_TARGET.search(command):
            raise InputError(
                f"--{name} builds into a shared folder. {OWN_BUILD}: leave the target folder out."
            )
    setup = commands.get("setup", "")
    if _INSTALLS.search(setup) and not re.search(r"-m venv|uv venv|virtualenv|--target", setup):
        raise InputError(
            "--setup installs the project into an environment that all worktrees share, so one"
            " experiment would measure another. Give each its own, as in --setup 'python -m venv"
            " .venv && .venv/bin/pip install -e .', or install it once in your checkout and leave"
            " --setup out."
        )


def check_links(commands: Mapping[str, str], linked: Mapping[str, str]) -> None:
    syncs = any(map(_UV_SYNCS.search, commands.values()))
    for path, target in linked.items():
        if syncs and os.path.exists(f"{target}/pyvenv.cfg"):
            raise InputError(
                f"uv would install each worktree into your own {path}. Leave --link {path} out, "
                "so that each gets its own, or use uv run --no-sync."
            )


def pythons(
    repository: Repository, commands: Mapping[str, str], linked: Mapping[str, str]
) -> list[str]:
    """List the Python interpreters that the commands might run."""
    here = repository.top / repository.folder
    candidates = [shutil.which("python"), shutil.which("python3")]
    candidates += [f"{target}/bin/python" for target in linked.values()]
    for word in (word for command in commands.values() for word in words(command)):
        program = str(here / os.path.expanduser(word)) if "/" in word else shutil.which(word)
        if program and os.path.isfile(program):
            folder, name = os.path.split(program)
            is_python = re.fullmatch(r"python[\d.]*", name)
            candidates.append(program if is_python else f"{folder}/python")
    runnable = (path for path in candidates if path and os.access(path, os.X_OK))
    return list({os.path.dirname(path): path for path in runnable}.values())


async def redirects(
    repository: Repository,
    files: Mapping[str, File],
    commands: Mapping[str, str],
    interpreters: Sequence[str],
) -> dict[str, list[str]]:
    """Map each variable that leads into the checkout to the paths that a workspace puts first."""

    def inside(paths: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(filter(None, (_within(repository, files, p) for p in paths))))

    found = {"PATH": inside(os.environ.get("PATH", "").split(os.pathsep))}
    roots: list[str] = []
    for python in interpreters if any(path.endswith(".py") for path in files) else ():
        argv, facts = [python, *harness("interpreter")], dict[str, Any](path=[], editable={})
        asked = await pool.run(Command(argv, git.environment(), "/", limits=Limits(60, MIB)))
        if asked.ok:
            facts = json.loads(asked.stdout.splitlines()[-1])
        roots += facts["path"]
        for package, place in facts["editable"].items():
            if inside([place]) and Path(place).stem != package:
                raise InputError(
                    f"{package} is installed as editable from {place}, under another name, so every"
                    " worktree would measure your checkout. Give each its own environment with"
                    " --setup 'python -m venv .venv && .venv/bin/pip install -e .'."
                )
            roots.append(os.path.dirname(place) if inside([place]) else "")
    found["PYTHONPATH"] = inside(roots)
    if found["PYTHONPATH"] and any(map(_ISOLATED.search, commands.values())):
        raise InputError(
            "The project is installed as editable, and python -I or -E would import it from your "
            "checkout in every worktree. Leave that option out."
        )
    if _shares_cargo_target(repository):
        found["CARGO_TARGET_DIR"] = [f"{repository.folder}target"]
    return {name: paths for name, paths in found.items() if paths}


def _shares_cargo_target(repository: Repository) -> bool:
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    folders = (home, repository.top / ".cargo", repository.top / repository.folder / ".cargo")
    configs = (folder / name for folder in folders for name in ("config.toml", "config"))
    return bool({"CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"} & set(os.environ)) or any(
        path.is_file() and b"target-dir" in path.read_bytes() for path in configs
    )
