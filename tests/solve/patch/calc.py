"""A tiny project with two bugs, for `solve --check`."""

import os
import shlex
import sys

from support import repository

PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q -p no:cacheprovider"
# Without plugins, pytest starts in a third of the time.
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTEST}"
FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "signs.py": "def negate(a):\n    return a\n",
    "tests/test_calc.py": (
        "from calc import add\nfrom signs import negate\n\n"
        "def test_zero(): assert add(1, 0) == 1\n"
        "def test_add(): assert add(1, 2) == 3\n"
        "def test_negate(): assert negate(1) == -1\n"
    ),
}
FIX_ADD, FIX_NEGATE = "sed -i 's/a - b/a + b/' calc.py", "sed -i 's/return a$/return -a/' signs.py"
VALUE = {"value.txt": "10\n", "check.sh": 'test "$(cat value.txt)" = 11\n'}
RAISE = "echo 11 > value.txt"


def calc(**more):
    repository(FILES | more)


def value(**more):
    repository(VALUE | more)


def solving(*more, check="sh check.sh", agent=RAISE, nodes=1, leaves_marks=True):
    """With `leaves_marks`, its commands can write beside the project, to tell the test things."""
    flags = ["--agent-command", agent] if agent else []
    flags += ["--allow-write", os.path.abspath("..")] * leaves_marks
    return ["solve", "Mend it.", "--check", check, *flags, "--budget-nodes", nodes, *more]
