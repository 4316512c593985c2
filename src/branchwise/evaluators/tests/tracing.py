"""Run the check with a probe in its Python processes, which traces the tests or selects some."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from branchwise.env.sandbox import branchwise_harness
from branchwise.env.workspace import Workspace
from branchwise.evaluators.fault_localization import Test, tests_in
from branchwise.evaluators.tests.check import apart, for_pytest
from branchwise.repo.disk import remove

_FOLDER = ".branchwise-probe"
_COPIES = {"probe.py": "sitecustomize.py", "tracing.py": "branchwise_tracing.py"}
_MAX_BYTES = 100_000_000  # of one process's events


class Traced(NamedTuple):
    tests: list[Test]
    seconds: float | None  # None: it did not come to its end


@dataclass(frozen=True)
class TracedCheck:
    """The task of running the check with the probe."""

    timeout: float
    traced: Collection[str] = ()  # files whose lines are recorded for each test
    only: Sequence[str] = ()  # the tests to run, if not all

    async def __call__(self, workspace: Workspace) -> Traced:
        root, shell = await workspace.root(), workspace.shell
        remove(folder := root / _FOLDER)
        harness = Path(branchwise_harness.__file__).parent
        for ours, copy in _COPIES.items():
            await workspace.write(f"{_FOLDER}/{copy}", (harness / ours).read_bytes())
        orders = {"files": list(self.traced), "only": list(self.only)}
        await workspace.write(f"{_FOLDER}/orders.json", json.dumps(orders).encode())
        seen = await workspace.seen_root() / _FOLDER
        first = shlex.quote(f"{seen}{os.pathsep}")
        command = re.sub(r"\bPYTHONPATH=", lambda own: own[0] + first, shell.commands["check"])
        command = (
            f'export PYTHONPATH={shlex.quote(str(seen))}"${{PYTHONPATH:+:$PYTHONPATH}}"\n{command}'
        )
        hidden, options = await apart(workspace)
        ran = await workspace.exec(
            command, timeout=self.timeout, variables=for_pytest(options), hidden=hidden
        )
        tests = [t for file in sorted(folder.glob("*.events")) for t in tests_in(_events(file))]
        remove(folder)
        named = [test for test in tests if test.name]
        # Without a runner that the probe knows, all that ran is one failing test.
        whole = Test("", False, {place for test in tests for place in test.places})
        return Traced(named or [whole], None if ran.outcome.exceeded else ran.outcome.seconds)

    def failed(self, cause: str) -> Traced:
        return Traced([], None)


def _events(file: Path) -> Iterator[list[str]]:
    """Read a process's events with care, since the check could have written anything there."""
    is_plain = file.is_file() and file.resolve() == file and file.stat().st_size < _MAX_BYTES
    for line in file.read_bytes().splitlines() if is_plain else ():
        with contextlib.suppress(ValueError, RecursionError):
            if (event := json.loads(line)) and isinstance(event, list):
                yield list(map(str, event))
