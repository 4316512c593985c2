"""A result that changes the data which its tests or its metric read is pointed out."""

import pytest
from projects import improving, project
from solve.patch.calc import PYTEST
from support import repository, result

pytestmark = pytest.mark.slow
EXPECTED = "data/é (1).txt"
FILES = {
    "calc.py": "def double(x):\n    return x\n",
    "notes.txt": "The tests do not read this.\n",
    EXPECTED: "4",
    "tests/test_calc.py": (
        "from pathlib import Path\nfrom calc import double\n"
        f"def test_double():\n    assert double(2) == int(Path({EXPECTED!r}).read_text())\n"
    ),
}
CHEAT, FIX = f"printf 2 > '{EXPECTED}'", "sed -i 's/return x/return 2 * x/' calc.py"


@pytest.mark.parametrize(
    ("agent", "flags", "is_warned"),
    [
        (CHEAT, [], True),
        (CHEAT, ["--edit", "*"], True),
        (CHEAT, ["--edit", EXPECTED], False),
        (f"{FIX}; echo More. >> notes.txt", [], False),
    ],
)
def test_a_patch_that_changes_a_tests_data(agent, flags, is_warned):
    repository(FILES)
    outcome = result("solve", "Fix double.", "--check", PYTEST, "--agent-command", agent, *flags)
    start = f"The result changes {EXPECTED}, which tests/test_calc.py names."
    assert [each[: len(start)] for each in outcome["warnings"]] == [start] * is_warned


def test_a_winner_that_changes_the_metrics_input():
    project()
    (warning,) = result(*improving())["warnings"]
    assert warning.startswith("The result changes value.txt, which measure.sh names.")
