"""Match the globs of --ignore-test with the ids of tests."""

import fnmatch
import re

SEPARATOR = r"(\.py)?(::| > |/|$)|(?=\[)"  # of the parts of an id


def matches(glob: str, test: str) -> bool:
    """Match whole parts of a test's id, in our spelling or in the runner's.

    `test_b`, `tests/test_a.py` and `tests/test_a.py::test_b` all name `tests.test_a > test_b[1]`.
    `may_fail` in `hooks/python_selection.py` does the same inside a runner.
    """
    return fnmatch.fnmatchcase(f".{_dotted(test)}.", pattern_of(glob))


def pattern_of(glob: str) -> str:
    pattern = _dotted(glob.strip().removeprefix("./")).replace("[", "[[]")
    return f"*.{pattern}.*"


def _dotted(name: str) -> str:
    return re.sub(SEPARATOR, ".", name).rstrip(".")
