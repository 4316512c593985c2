"""Infills and fixes of imports under `solve --check`, with real runners."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
from solve.infill.fillers import USELESS, kinds, knowing
from solve.patch.calc import PYTEST, calc, solving
from support import checkout_state, cli, git, repository, result, tree_of

pytestmark = pytest.mark.slow

PYTHON = shlex.quote(sys.executable)
BYSTANDERS = {f"other_{n}.py": f"def other(a):\n    return a - {n}\n" for n in range(5)}
UNITTEST = """import unittest
from calc import add
class Add(unittest.TestCase):
    def test_zero(self): self.assertEqual(add(1, 0), 1)
    def test_two(self): self.assertEqual(add(1, 2), 3)
"""


def test_two_bugs_in_two_files_under_pytest(serve):
    server = serve(USELESS).fill_with(knowing(def_add="return a + b", def_negate="return -a"))
    calc(**BYSTANDERS)
    before = checkout_state()
    outcome = result(*solving(*server.flags, check=f"PYTHONPATH=. {PYTEST}", agent=None, nodes=2))
    assert [node.score for node in tree_of(outcome)] == [1 / 3, 2 / 3, 1]
    assert outcome["best"]["patch"].count("diff --git") == 2
    assert not any("other" in body["input_prefix"] for body in server.fills)
    assert git("log", "-1", "--format=%s", outcome["best"]["commit"]).startswith("Change line 2")
    assert checkout_state() == before


@pytest.mark.parametrize("check", ["-m unittest", "test_plain.py"])
def test_other_python_checks_are_traced_and_bytes_are_kept(check, serve):
    server = serve(USELESS).fill_with(knowing(def_add=["return a * b", "return a + b"]))
    code = b"# coding: latin-1\r\n# caf\xe9\r\ndef add(a, b):\r\n\treturn a - b"
    plain = "import calc\nif __name__ == '__main__': assert calc.add(1, 2) == 3\n"
    repository({"calc.py": code, "test_calc.py": UNITTEST, "test_plain.py": plain} | BYSTANDERS)
    outcome = result(*solving(*server.flags, check=f"{PYTHON} {check}", agent=None))
    git("restore", "--source", outcome["best"]["commit"], "calc.py")
    assert Path("calc.py").read_bytes() == code.replace(b"a - b", b"a + b")
    assert len(server.fills) == 1


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_without_coverage_the_failure_names_the_lines(serve):
    server = serve(USELESS).fill_with(knowing(function_total="return a + b;"))
    others = "".join(f"function f{n}(a) {{\n  return a - {n};\n}}\n" for n in range(400))
    code = f"{others}function total(a, b) {{\n  return a - b;\n}}\nmodule.exports = total;\n"
    test = "const total = require('./sum.js');\nrequire('assert').equal(total(1, 2), 3);\n"
    repository({"sum.js": code, "sum.test.js": test})
    outcome = result(*solving(*server.flags, check="node sum.test.js", agent=None))
    assert "+  return a + b;" in outcome["best"]["patch"]


def test_a_missing_import_and_a_refill_that_finds_nothing(serve):
    server = serve(USELESS).fill_with(knowing())
    calc(**{"calc.py": "def add(a, b):\n    return math.fsum([a, b])\n"})
    outcome = result(*solving(*server.flags, check=PYTEST, agent=None, nodes=2), code=1)
    assert kinds(tree_of(outcome)) == ["mend", "refill"]
    assert "+import math" in outcome["best"]["patch"]
    assert "No edit helped" in cli("show").stdout
    cli("show", "--html", "page.html")
    assert len(git("worktree", "list").splitlines()) == 1
