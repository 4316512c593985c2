"""Running the user's commands in a checkout, on this machine or on a worker."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import clip, without_secrets
from branchwise.execution import pool
from branchwise.execution.command import MIB, Command, Limits, Outcome
from branchwise.execution.sandbox.confinement import Confinement
from branchwise.execution.sandbox.python import Sandbox
from branchwise.repo import git

MOST_OUTPUT, KEPT_OUTPUT = 64 * MIB, 6000
CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there
NESTED = "BRANCHWISE_NESTED"  # set for each command, which may itself run branchwise
_KEPT_WHEN_CONFINED = re.compile(
    r"PATH|LANG|LC_\w+|TZ|PYTHONPATH|VIRTUAL_ENV|LD_LIBRARY_PATH|PYENV_\w+|RUSTUP_HOME|"
    r"RUSTUP_TOOLCHAIN|CARGO_HOME|CARGO_TARGET_DIR|GOROOT|GOMODCACHE|JAVA_HOME|\w+_NUM_THREADS"
)
_BESIDE = (
    "lib", "libexec", "include", "versions", "version", "plugins", "pyenv.d", "pkg", "registry",
)  # fmt: skip


class Reading(TypedDict):
    score: float | None
    error: str | None
    output: str
    seconds: float
    tampered: NotRequired[bool]  # a protected script was changed, so the checkout is spoilt
    command: NotRequired[str]  # the name of the one that ran last
    status: NotRequired[int]  # its exit status
    tests: NotRequired[int]  # that a check reports as passed
    check_seconds: NotRequired[float]
    # What a metric printed beside its score:
    metrics: NotRequired[dict[str, float]]
    cases: NotRequired[dict[str, float]]
    units: NotRequired[dict[str, str]]
    labels: NotRequired[dict[str, str]]
    scores: NotRequired[int]


def failed(error: str, output: str = "", seconds: float = 0.0) -> Reading:
    return Reading(score=None, error=error, output=output, seconds=seconds)


def as_kept(output: str, root: Path, secrets: Sequence[str] = ()) -> str:
    """Output as it is kept and shown to models: bounded, and the same from any worktree."""
    return clip(without_secrets(output.replace(f"{root}/", ""), secrets), KEPT_OUTPUT)


@dataclass(frozen=True)
class Shell:
    commands: Mapping[str, str] = field(default_factory=dict)  # by their flags' names
    timeout: float = 600
    confine: bool = False
    folder: str = ""
    links: Mapping[str, str] = field(default_factory=dict)  # from a path in the checkout
    # Variables that would lead to the user's checkout, and the paths in ours that go first.
    redirects: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keys: Sequence[str] = ()  # variables that no command gets
    pythons: Sequence[str] = ()
    scripts: Sequence[str] = ()  # protected code that the commands name

    async def require(self) -> None:
        """What any machine needs in order to measure."""
        await git.require()
        for target in self.links.values():
            if not os.path.exists(target):
                raise InputError(f"The linked path {target} does not exist. Put it there.")
        if self.confine:
            try:
                await Sandbox().require()
            except InputError as error:
                cause = str(error).partition(" --unconfined")[0]
                raise InputError(f"{cause} Leave --confine out to run without it.") from None

    def environment(self, root: Path) -> dict[str, str]:
        env = git.environment() | {"PWD": str(root / self.folder)}
        for name, paths in self.redirects.items():
            inherited = [env[name]] if name.endswith("PATH") and env.get(name) else []
            env[name] = os.pathsep.join([*(str(root / path) for path in paths), *inherited])
        return env

    async def prepare(self, root: Path) -> Reading | None:
        """Link and set up a new checkout. Returns the failure, if there is one."""
        for path, target in self.links.items():
            if not os.path.lexists(root / path):
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).symlink_to(target)
        return await self.passes("setup", root)

    async def passes(self, name: str, root: Path) -> Reading | None:
        if name not in self.commands:
            return None
        outcome, reading = await self.run(name, root)
        return None if outcome is not None and outcome.ok else reading

    async def run(self, name: str, root: Path) -> tuple[Outcome | None, Reading]:
        """The outcome, if it can be trusted, and the reading that a failure of it would give."""
        if not (root / self.folder).is_dir():
            return None, failed(f"The folder {self.folder} is gone.")
        limits, env = Limits(self.timeout, MOST_OUTPUT), self.environment(root) | {NESTED: "1"}
        secrets = [env.pop(key) for key in self.keys if key in env]
        guard = None
        if self.confine and name != "setup":  # which usually needs the network
            homes = {"RUSTUP_HOME": ".rustup", "CARGO_HOME": ".cargo", "GOMODCACHE": "go/pkg/mod"}
            env = {n: str(Path.home() / home) for n, home in homes.items()} | {
                n: value for n, value in env.items() if _KEPT_WHEN_CONFINED.fullmatch(n)
            }
            guard = Confinement((*self.links.values(), *await self._toolchains(env)), (str(root),))
        command = Command(
            ["/bin/sh", "-c", self.commands[name]],
            env,
            str(root / self.folder),
            limits=limits,
            files={} if guard else None,
            scratch_names=["HOME"],
            guard=guard,
            grace=1,
        )
        before = self._scripts(root)
        outcome = await pool.run(command)
        if changed := [path for path, code in self._scripts(root).items() if code != before[path]]:
            reading = failed(f"{changed[0]} is protected, and was changed while the {name} ran.")
            return None, reading | {"tampered": True}
        if not outcome.ok and "No space left on device" in outcome.output[-2000:]:
            raise Outage(f"The disk is full, so the {name} failed. Make room, then resume.")
        error = f"The {name.replace('-', ' ')} {pool.ending(outcome, limits)}."
        reading = failed(error, as_kept(outcome.output, root, secrets), outcome.seconds)
        return outcome, reading | {"command": name, "status": outcome.code}

    def _scripts(self, root: Path) -> dict[str, bytes | None]:
        return {p: (root / p).read_bytes() if (root / p).is_file() else None for p in self.scripts}

    async def _toolchains(self, env: Mapping[str, str]) -> list[str]:
        """What compilers and interpreters on the PATH read, without the credentials beside them."""
        entries = env.get("PATH", "").split(os.pathsep)
        folders = [Path(entry) for entry in entries if os.path.isabs(entry)]
        paths = [*folders, *(folder.parent / name for folder in folders for name in _BESIDE)]
        found = [str(path) for path in paths if path != Path.home()]
        homes = ("RUSTUP_HOME", "GOROOT", "GOMODCACHE", "JAVA_HOME")
        found += [env[name] for name in homes if name in env]
        for python in filter(os.path.exists, self.pythons):
            found += [os.path.dirname(python), *(await Sandbox(python).interpreter())["readable"]]
        return found
