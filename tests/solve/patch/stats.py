"""A project whose tests pass, a report of its bug, and attempts that an outside agent replays."""

import json
import shlex
import sys
from pathlib import Path

from solve.patch.calc import PYTEST
from support import repository

REPORT = "median([1, 2, 3, 4]) gives 3. It should be 2.5, the mean of the two middle values."
HEAD = "def median(values):\n    values, n = sorted(values), len(values)\n"
BUG = f"{HEAD}    return values[n // 2]\n"
RIGHT = f"{HEAD}    return (values[(n - 1) // 2] + values[n // 2]) / 2\n"
ALSO_RIGHT = (
    f"{HEAD}    if n % 2:\n        return values[n // 2]\n"
    "    return sum(values[n // 2 - 1 : n // 2 + 1]) / 2\n"
)
PLAUSIBLE = f"{HEAD}    return values[n // 2] - (0 if n % 2 else 0.5)\n"  # right on the example
BREAKING = f"{HEAD}    return (values[n // 2 - 1] + values[n // 2]) / 2\n"  # wrong if n is odd
USERS = "from stats import median\n\n\ndef test_odd():\n    assert median([3, 1, 2]) == 2\n"
AGENT = """
import json, os, pathlib, shutil, sys
folder = pathlib.Path(sys.argv[1])
number = len(list(folder.glob("prompt-*")))
shutil.copy(os.environ["BRANCHWISE_PROMPT_FILE"], folder / f"prompt-{number + 1}")
attempts = json.loads((folder / "attempts.json").read_text())
files = attempts[min(number, len(attempts) - 1)]
if command := files.pop("$", None):
    pathlib.Path(os.environ["BRANCHWISE_REPRO_FILE"]).write_text(command)
for path, text in files.items():
    pathlib.Path(path).write_text(text)
"""


def stats(**more):
    repository({"stats.py": BUG, "tests/test_stats.py": USERS} | more)


def asserting(claim, name="even"):
    return f"from stats import median\n\n\ndef test_{name}():\n    assert {claim}\n"


def attempt(fix, claim="median([1, 2, 3, 4]) == 2.5", name="even"):
    """Return the files of a fix with a new test. The key "$" holds the command that it names."""
    path = f"tests/test_{name}.py"
    test = {path: asserting(claim, name), "$": f"{PYTEST} {path}"} if claim else {}
    return ({"stats.py": fix} if fix else {}) | test


def replaying(*attempts, nodes=None, check=PYTEST):
    """Return the arguments of a run whose agent makes these attempts, and then repeats the last."""
    folder = Path("../agent").absolute()
    folder.mkdir(exist_ok=True)
    (folder / "attempts.json").write_text(json.dumps(attempts))
    (folder / "agent.py").write_text(AGENT)
    agent = shlex.join([sys.executable, "-S", str(folder / "agent.py"), str(folder)])
    return [
        "solve", REPORT, "--check", check, "--agent-command", agent, "--allow-write", folder,
        "--budget-nodes", nodes or len(attempts),
    ]  # fmt: skip


def prompts():
    return [path.read_text() for path in sorted(Path("../agent").glob("prompt-*"))]
