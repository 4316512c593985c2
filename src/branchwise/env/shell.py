"""Running the user's commands in a checkout, on this machine or on a worker."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.masking import without_secrets
from branchwise.engine.text import clip
from branchwise.env import toolchains
from branchwise.env.links import Shared
from branchwise.env.sandbox.confinement import Confinement
from branchwise.env.sandbox.python import Sandbox
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits, Outcome
from branchwise.repo import git
from branchwise.repo.holdout import within

MOST_OUTPUT, KEPT_OUTPUT = 64 * MIB, 6000
CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there
NESTED = "BRANCHWISE_NESTED"  # set for each command, which may itself run branchwise


class Reading(TypedDict):
    score: float | None
    error: str | None
    output: str
    seconds: float
    tampered: NotRequired[bool]  # a protected script was changed, so the checkout is spoilt
    exceeded: NotRequired[bool]  # it was ended at a limit
    command: NotRequired[str]  # the name of the one that ran last
    status: NotRequired[int]  # its exit status
    tests: NotRequired[int]  # that a check reports as passed
    check_seconds: NotRequired[float]
    rewritten: NotRequired[list[str]]  # the project's files that were changed, on a cluster
    # What a metric printed beside its score:
    metrics: NotRequired[dict[str, float]]
    cases: NotRequired[dict[str, float]]
    units: NotRequired[dict[str, str]]
    labels: NotRequired[dict[str, str]]
    suffixes: NotRequired[dict[str, str]]
    names_inferred: NotRequired[bool]
    unread: NotRequired[dict[str, str]]
    scores: NotRequired[int]


def failed(error: str, output: str = "", seconds: float = 0.0) -> Reading:
    return Reading(score=None, error=error, output=output, seconds=seconds)


def _plain(output: str, root: Path, secrets: Sequence[str], code: Sequence[str]) -> str:
    """Without keys, and the same from any worktree."""
    return without_secrets(output.replace(f"{root}/", "").replace(str(root), "."), secrets, code)


def as_kept(output: str, root: Path, secrets: Sequence[str] = (), code: Sequence[str] = ()) -> str:
    """Output as it is kept and shown to models."""
    return clip(_plain(output, root, secrets, code), KEPT_OUTPUT)


class ExecResult(NamedTuple):
    outcome: Outcome
    ending: str  # in words that follow the command's name
    text: str  # all that it printed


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
    code: Sequence[str] = ()  # committed lines that stay exact in output, though they hold a secret
    set_up_at: str | None = None  # the only commit whose files the setup may see
    shared: Shared = field(default_factory=Shared)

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
        before, confined = self._scripts(root), self.confine and name != "setup"
        ran = await self.execute(self.commands[name], root, confined)
        if changed := [path for path, code in self._scripts(root).items() if code != before[path]]:
            reading = failed(f"{changed[0]} is protected, and was changed while the {name} ran.")
            return None, reading | {"tampered": True}
        error = f"The {name.replace('-', ' ')} {ran.ending}."
        reading = failed(error, clip(ran.text, KEPT_OUTPUT), ran.outcome.seconds)
        reading["exceeded"] = bool(ran.outcome.exceeded)
        return ran.outcome, reading | {"command": name, "status": ran.outcome.code}

    async def execute(
        self,
        line: str,
        root: Path,
        confined: bool,
        hidden: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> ExecResult:
        """If it is confined, it cannot read the linked paths that are `hidden`."""
        limits, env = Limits(self.timeout, MOST_OUTPUT), self.environment(root) | {NESTED: "1"}
        secrets = [env.pop(key) for key in self.keys if key in env]
        guard = None
        if confined:
            env = toolchains.environment(env)
            linked = (p for link in self.links.items() for p in _all_but(hidden, *link))
            readable = (*linked, *await toolchains.readable(env, self.pythons))
            guard = Confinement(readable, (str(root),), listable=tuple(self.links.values()))
        command = Command(
            ["/bin/sh", "-c", line],
            {**env, **(variables or {})},
            str(root / self.folder),
            limits=limits,
            files={} if guard else None,
            scratch_names=["HOME"],
            guard=guard,
            grace=1,
        )
        watched = Shared() if confined else self.shared  # a confined command cannot write there
        async with watched.watching(is_build=line == self.commands.get("build")):
            outcome = await pool.run(command)
        if not outcome.ok and "No space left on device" in outcome.output[-2000:]:
            raise Outage("The disk is full, so a command failed. Make room, then resume.")
        text = _plain(outcome.output, root, secrets, self.code)
        return ExecResult(outcome, pool.ending(outcome, limits), text)

    def _scripts(self, root: Path) -> dict[str, bytes | None]:
        return {p: (root / p).read_bytes() if (root / p).is_file() else None for p in self.scripts}


def _all_but(hidden: Sequence[str], link: str, target: str) -> Iterator[str]:
    """The fewest paths that cover a link's target without what is hidden in it."""
    if any(within(link, path) for path in hidden):
        return
    if os.path.isdir(target) and any(within(path, link) for path in hidden):
        for name in os.listdir(target):
            yield from _all_but(hidden, f"{link}/{name}", f"{target}/{name}")
    else:
        yield target
