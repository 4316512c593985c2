"""Ways in which a worktree could measure something other than itself. Each is mended or refused."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import re
import shlex
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.execution import pool
from branchwise.execution.command import MIB, Command, Limits
from branchwise.execution.sandbox.python import harness
from branchwise.repo import git, runners
from branchwise.repo.git.repository import SYMLINK, File, Repository
from branchwise.repo.syntax import words

log = logging.getLogger("branchwise")
# A name alone refuses nothing. It only says how to read what is seen in the folder.
_BUILD_NAME = re.compile(r"target|_?build|\.build|dist|obj|cmake-build-.*|__pycache__|zig-out")
_BUILD_MARKS = ("CMakeCache.txt", ".rustc_info.json", "build.ninja")
# How ELF, Mach-O, Java's classes, WebAssembly and static libraries begin.
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm", b"!<arch>\n")
_MOST_FILES = 10_000  # that are looked at in one linked folder
_SHARED_TARGET = re.compile(r"""(CARGO_TARGET_DIR=|--target-dir[= ]+)["']?(/|~|\$HOME|\.\./\.\.)""")
_INSTALLS = re.compile(r"pip3? install .*(-e|--editable|\s\.(\s|$|\[))")
_UV_SYNCS = re.compile(r"\buv (sync|run(?!.*--no-sync))")
_ISOLATED = re.compile(r"python[\d.]* +-\w*[IE]\b")
_OWN_BUILD = "One experiment would then run another's binary. Let each worktree build its own"


def links(
    repository: Repository, files: Mapping[str, File], given: Sequence[str]
) -> dict[str, str]:
    """Each --link path within the repository, and where it really is."""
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


@dataclass
class _Link:
    """Describe a path that leads to the same place from every worktree."""

    path: str
    target: str
    is_committed: bool
    holds_output: bool = False  # commands were seen to write data to it

    @property
    def has_build_name(self) -> bool:
        return bool(_BUILD_NAME.fullmatch(os.path.basename(self.path)))

    def check_contents(self) -> None:
        """Refuse a folder in which something has been built."""
        marks = (os.path.join(self.target, mark) for mark in _BUILD_MARKS)
        files = _files_in(self.target) if self.has_build_name and os.path.isdir(self.target) else ()
        products = itertools.chain(filter(os.path.exists, marks), filter(_is_compiled, files))
        if product := next(products, None):
            raise self._refusal(f"it holds {self._shown(product)}")

    def check_writes(self, written: Sequence[str], by_build: bool) -> None:
        """Refuse a folder that a command has built in, and warn once of any other writing."""
        # With several workers, another command may write its data while a build runs.
        is_built = self.has_build_name or (by_build and not self.holds_output)
        for file in written:
            if is_built or runners.is_code(file) or _is_compiled(file):
                raise self._refusal(f"a command wrote {self._shown(file)}")
        if written and not self.holds_output:
            self.holds_output = True
            log.warning(
                "A command wrote %s, which all worktrees share. If a later one reads it, its result"
                " may be another experiment's.",
                self._shown(written[0]),
            )

    def stamps(self) -> dict[str, int]:
        """Return the time at which each file was last written."""
        found = {}
        for file in _files_in(self.target):
            with contextlib.suppress(OSError):
                found[file] = os.stat(file).st_mtime_ns
        return found

    def _shown(self, file: str) -> str:
        return self.path + file.removeprefix(self.target)

    def _refusal(self, evidence: str) -> InputError:
        path = shlex.quote(self.path)
        subject, fix = f"--link {path} is", "leave it out"
        if self.is_committed:
            subject, fix = f"{path} is a committed link to", f"git rm {path}"
        return InputError(f"{subject} a shared build folder: {evidence}. {_OWN_BUILD}: {fix}.")


@dataclass(frozen=True)
class Shared:
    """Watch the paths that all worktrees share."""

    links: Sequence[_Link] = ()

    @contextlib.asynccontextmanager
    async def watching(self, is_build: bool) -> AsyncIterator[None]:
        """Raise InputError if the command that runs in this block builds in a shared path."""
        watched = [link for link in self.links if not _is_environment(link.target)]
        stamps = [await asyncio.to_thread(link.stamps) for link in watched]
        yield
        for link, before in zip(watched, stamps, strict=True):
            changed = (await asyncio.to_thread(link.stamps)).items() - before.items()
            link.check_writes(sorted(file for file, _ in changed), is_build)


def shared(repository: Repository, files: Mapping[str, File], linked: Mapping[str, str]) -> Shared:
    """Collect the --link paths, and the committed links with an absolute target."""
    found = [_Link(path, target, is_committed=False) for path, target in linked.items()]
    for path in (path for path, file in files.items() if file.mode == SYMLINK):
        if (link := repository.top / path).is_symlink() and link.readlink().is_absolute():
            found.append(_Link(path, str(link), is_committed=True))
    return Shared(found)


def _files_in(target: str) -> Iterator[str]:
    """Yield the first regular files of a path, without the caches that Python fills by itself."""
    below = (
        os.path.join(folder, name)
        for folder, _, names in os.walk(target)
        if not folder.removeprefix(target).endswith("/__pycache__")
        for name in names
    )
    return filter(os.path.isfile, itertools.islice(itertools.chain([target], below), _MOST_FILES))


def _is_compiled(file: str) -> bool:
    with contextlib.suppress(OSError), open(file, "rb") as opened:
        return opened.read(8).startswith(_COMPILED) or file.endswith(".pyc")
    return False


def _is_environment(folder: str) -> bool:
    """Tell whether a folder holds installed packages, among which tools keep their caches."""
    marks = (os.path.join(folder, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return os.path.basename(folder) == "node_modules" or any(map(os.path.exists, marks))


def _is_tracked(path: str, files: Mapping[str, File]) -> bool:
    return path == "." or path in files or any(name.startswith(f"{path}/") for name in files)


def _within(repository: Repository, files: Mapping[str, File], path: str) -> str | None:
    """The path within the repository, if it leads to committed files of the user's checkout."""
    real = Path(os.path.realpath(path))
    if not os.path.isabs(path) or not real.is_relative_to(repository.top):
        return None
    inner = str(real.relative_to(repository.top))
    return inner if _is_tracked(inner, files) else None


def check_commands(
    repository: Repository, files: Mapping[str, File], commands: Mapping[str, str]
) -> None:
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
                f"--{name} builds into a shared folder. {_OWN_BUILD}: leave the target folder out."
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
    """The interpreters that the commands might run."""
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
