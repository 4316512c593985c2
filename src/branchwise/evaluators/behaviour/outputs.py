"""Run a probe on a commit and on the baseline, and find out whether their outputs really differ."""

import difflib
import hashlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from branchwise.engine.masking import without_secrets
from branchwise.engine.text import as_bytes, clip, printable
from branchwise.env.shell import Shell
from branchwise.env.workspace import ExecResult, Workspace
from branchwise.evaluators.behaviour.evidence import Probe
from branchwise.repo.disk import remove

PROBE_FOLDER = "branchwise_probe/"  # within the folder where commands run
PROBE_SECONDS = 60
_REPEATS = 2  # further runs on each side, before a difference counts
_WINDOW, _MAX_LINES, _WIDTH, _MAX_TEXT = 200, 24, 200, 1500


class Finding(TypedDict):
    """How a probe's outputs compare. It is "broken" if it fails or varies on the baseline."""

    kind: Literal["same", "differs", "broken"]
    text: str  # a short diff, or what is wrong with the probe
    old: str  # the digests of the two outputs
    new: str
    is_reusable: bool  # False after a timeout


class _Output(NamedTuple):
    """Hold what is compared: standard output, or standard error if there is none, and the end."""

    printed: bytes
    result: ExecResult

    @property
    def digest(self) -> str:
        ending = b"" if self.result.ok else as_bytes(self.result.summary)
        return hashlib.sha256(b"%b\0%b" % (ending, self.printed)).hexdigest()

    @property
    def failure(self) -> str:
        return f"{self.result.summary}\n{clip(self.result.text, _MAX_TEXT)}".strip()


@dataclass(frozen=True)
class CompareOutputs:
    """The task of comparing a workspace with the baseline. Both run on one machine."""

    probe: Probe
    hidden: Sequence[str] = ()  # from a reviewer's probe, whose output models are shown

    async def __call__(self, workspace: Workspace) -> Finding:
        new = await self._run(workspace)
        if new.digest == self.probe["expected"]:
            return _finding("same", "", new, new)
        if new.digest == self.probe["unwanted"]:
            return _finding("differs", "", new, new)
        baseline = workspace.environment.open(workspace.shell.base, fresh=True)
        finding = await self._compare(workspace, new, baseline)
        await baseline.close()
        return finding

    def failed(self, cause: str) -> Finding:
        kind: Literal["differs", "broken"] = "differs" if self.probe["expected"] else "broken"
        return Finding(kind=kind, text=cause, old="", new="", is_reusable=False)

    async def _compare(self, workspace: Workspace, new: _Output, baseline: Workspace) -> Finding:
        """Run the sides in turn. The user's own command need not differ more than once."""
        old, is_users = await self._run(baseline), not self.probe["files"]
        if not old.result.ok:
            return _finding("broken", f"fails on the baseline. {old.failure}", old, new)
        is_settled = old.digest == new.digest or (is_users and old.digest == self.probe["expected"])
        for _ in range(0 if is_settled else _REPEATS):
            new = new if is_users else await self._run(workspace)
            if (again := await self._run(baseline)).digest != old.digest:
                diff = _described(old, again, ("one run", "another"), workspace.shell)
                return _finding("broken", f"prints differently each time.\n{diff}", old, new)
            if new.digest == old.digest:
                break
        if new.digest == old.digest:
            return _finding("same", "", old, new)
        diff = _described(old, new, ("baseline", "changed"), workspace.shell)
        return _finding("differs", diff, old, new)

    async def _run(self, workspace: Workspace) -> _Output:
        result = await workspace.build() or await self._execute(workspace)
        printed = result.outcome.stdout or result.outcome.stderr
        return _Output(printed.replace(os.fsencode(await workspace.seen_root()), b"."), result)

    async def _execute(self, workspace: Workspace) -> ExecResult:
        if not self.probe["files"]:
            return (await workspace.run("same"))._replace(name="command")
        shell, root = workspace.shell, await workspace.root()
        for path, text in self.probe["files"].items():
            await workspace.write(path, as_bytes(text))
            if text.startswith("#!") and (root / path).resolve() == root / path:
                (root / path).chmod(0o755)
        result = await workspace.exec(
            self.probe["command"], permissions=shell.permissions, hidden=self.hidden,
            timeout=min(shell.timeout, PROBE_SECONDS),
        )  # fmt: skip
        if (folder := root / shell.folder).resolve() == folder:
            remove(folder / PROBE_FOLDER)
        return result._replace(name="probe")


def _finding(
    kind: Literal["same", "differs", "broken"], text: str, old: _Output, new: _Output
) -> Finding:
    is_reusable = not new.result.outcome.exceeded
    return Finding(kind=kind, text=text, old=old.digest, new=new.digest, is_reusable=is_reusable)


def _described(old: _Output, new: _Output, names: tuple[str, str], shell: Shell) -> str:
    if not new.result.ok:
        return new.failure
    secrets = shell.secrets()
    one, other = (
        without_secrets(each.printed.decode(errors="backslashreplace"), secrets, shell.code)
        for each in (old, new)
    )
    return short_diff(one, other, names) if one != other else "They differ in a masked secret."


def short_diff(old: str, new: str, names: tuple[str, str]) -> str:
    """Show where two different texts first differ, however long they or their lines are."""
    one, other = old.splitlines(keepends=True), new.splitlines(keepends=True)
    first = _first_difference(one, other)
    lines = ["".join(side[first : first + 1]) for side in (one, other)]
    start, column = max(0, first - 1), _first_difference(*lines)
    skipped = column - _WIDTH // 2 if column > _WIDTH // 2 and max(map(len, lines)) > _WIDTH else 0
    for side in (one, other):
        if skipped and first < len(side):
            side[first] = f"…{side[first][skipped:]}"
    diff = difflib.unified_diff(one[start : first + _WINDOW], other[start : first + _WINDOW], n=1)
    shown = [_shown(line) for line in itertools.islice(diff, 3, 3 + _MAX_LINES)]
    heading = f"From line {start + 1} on (- {names[0]}, + {names[1]}):"
    return "\n".join([heading, *shown])[:_MAX_TEXT]


def _first_difference(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(itertools.zip_longest(one, other))
    return next(place for place, (mine, theirs) in pairs if mine != theirs)


def _shown(line: str) -> str:
    if line.startswith("@@"):
        return "…"
    if len(line) > _WIDTH:
        return f"{printable(line[:_WIDTH])}…"
    return printable(line[:-1]) if line.endswith("\n") else f"{printable(line)} (no line end)"
