"""Runs the check with a probe in its Python processes, which traces tests or picks among them."""

import contextlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from branchwise.env.sandbox import branchwise_harness
from branchwise.env.shell import Shell
from branchwise.evaluators.fault_localization import Test, tests_in
from branchwise.repo.git.worktrees import remove

_FOLDER = ".branchwise-probe"
_COPIES = {"probe.py": "sitecustomize.py", "tracing.py": "branchwise_tracing.py"}
_MOST_BYTES = 100_000_000  # of one process's events


class Probed(NamedTuple):
    tests: list[Test]
    seconds: float | None  # None: it did not come to its end


async def probed(
    shell: Shell, root: Path, traced: Collection[str] = (), only: Sequence[str] = ()
) -> Probed:
    folder = root / _FOLDER
    remove(folder)
    folder.mkdir()
    for ours, copy in _COPIES.items():
        shutil.copyfile(Path(branchwise_harness.__file__).with_name(ours), folder / copy)
    (folder / "orders.json").write_text(json.dumps({"files": list(traced), "only": list(only)}))
    first = shlex.quote(f"{folder}{os.pathsep}")
    command = re.sub(r"\bPYTHONPATH=", lambda own: own[0] + first, shell.commands["check"])
    paths = filter(None, [str(folder), shell.environment(root).get("PYTHONPATH")])
    ran = await shell.execute(
        command, root, shell.confine, variables={"PYTHONPATH": os.pathsep.join(paths)}
    )
    tests = [test for file in sorted(folder.glob("*.events")) for test in tests_in(_events(file))]
    remove(folder)
    named = [test for test in tests if test.name]
    # Without a runner that the probe knows, all that ran is one failing test.
    whole = Test("", False, {place for test in tests for place in test.places})
    return Probed(named or [whole], None if ran.outcome.exceeded else ran.outcome.seconds)


def _events(file: Path) -> Iterator[list[str]]:
    """The check could have written anything there."""
    is_plain = file.is_file() and file.resolve() == file and file.stat().st_size < _MOST_BYTES
    for line in file.read_bytes().splitlines() if is_plain else ():
        with contextlib.suppress(ValueError, RecursionError):
            if (event := json.loads(line)) and isinstance(event, list):
                yield list(map(str, event))
