"""What `--tests`, `--module` and their kin are given, and what is refused before any call."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from support import ASSERTS, write

from branchwise.config import sources
from branchwise.engine.errors import InputError
from branchwise.engine.tasks import block_on, here
from branchwise.evaluators.program import outputs, preflight, suite
from branchwise.evaluators.program.grading import Grading
from branchwise.evaluators.program.parsed_file import ParsedFile
from branchwise.evaluators.program.task import read
from branchwise.jobs.solving.program import sandbox_for

RIGHT, HALF = "def double(x): return 2 * x", "def double(x): return x + 2"
IMPORT = "from solution import double\n"
PYTEST = IMPORT + "def test_it(): assert double(2) == 4\n"
FIXTURE = "import pytest\n@pytest.fixture\ndef n(): "


def prepared(text="Write double.", **flags):
    spec = sources.load("solve", flags)
    task = read(text, spec.task)
    return sandbox_for(spec.env, task.project), task, suite.build(task)


def check(text="Write double.", **flags):
    block_on(preflight.check(*prepared(text, **flags), here))


def graded(code, **flags):
    return block_on(Grading(*prepared(**flags), code)())


def score(code, **flags):
    results = graded(code, **flags)
    assert bool(results["failures"]) == (results["passed"] < results["total"]), results
    return results["passed"], results["total"]


def test_every_file_counts_once_whatever_its_kind_and_name():
    write({"a/test_x.py": PYTEST, "b/test_x.py": PYTEST.replace("2) == 4", "3) == 6")})
    write({"bare.py": ASSERTS})
    results = graded(HALF, tests=["a/test_x.py", "b/test_x.py", "bare.py", "./bare.py"])
    assert (results["passed"], results["total"]) == (2, 4)
    assert [failure.split(":")[0] for failure in results["failures"]] == ["b/test_x.py", "bare.py"]


@pytest.mark.parametrize("module", [None, "solution"])
def test_a_folder_brings_its_conftest_helpers_and_data(module, caplog):
    data = "int(pathlib.Path(__file__).with_name('n.txt').read_text())"
    files = {
        "conftest.py": f"import pathlib\n{FIXTURE}return {data}",
        "n.txt": "3",
        "helpers.py": "def twice(x): return x + x\ndef test_stray(): assert False",
        "deep/test_a.py": f"{IMPORT}from helpers import twice\n"
        "def test_it(n): assert double(n) == twice(n)",
        "more.py": "from helpers import twice\nassert double(int(open('tests/n.txt').read())) == 6",
        ".old/test_b.py": "assert False",
    }
    write(files, "tests")
    assert score(RIGHT, tests="tests", module=module) == (2, 2)
    assert "tests/helpers.py is not named like a test file" in caplog.text


def test_a_folder_leaves_the_rest_hidden():
    write({"tests/test_a.py": ASSERTS, "tests/.env": "", "private.txt": ""})
    for name in ("tests/.env", "private.txt"):
        failures = graded(f"open({str(Path(name).absolute())!r})", tests="tests")["failures"]
        assert "PermissionError" in failures[0] or "FileNotFoundError" in failures[0]


def test_chosen_tests():
    source = (
        f"import pytest\n{PYTEST}def test_it_too(): assert False\nclass TestA:\n"
        "    @pytest.mark.parametrize('x', ['2', '3', 'a//b::c', 'a/../b'])\n"
        "    def test_it(self, x): assert double(x) == x + x\n"
    )
    write({"t.py": source})
    chosen = ["t.py::test_it", "t.py::TestA::test_it[3]", "t.py::TestA::test_it[a//b::c]"]
    chosen.append("t.py::TestA::test_it[a/../b]")
    assert score(RIGHT, tests=chosen) == (4, 4)
    assert prepared(tests=[*chosen, "t.py"])[1] == prepared(tests="t.py")[1]
    with pytest.raises(InputError, match=r"matches no test. Did you mean TestA::test_it\["):
        check(tests=["t.py::test_it", "t.py::TestA::test_it[4]"])


@pytest.mark.parametrize(
    "block",
    [
        "    test_it()\n    unittest.main()\n    for x in (3,):\n        assert double(x) == 6",
        "    main()\n    raise SystemExit(pytest.main([__file__]))",
    ],
)
def test_a_main_block_counts_beside_pytest(block):
    main = "def main(): more(); sys.exit(unittest.main())\ndef more(): assert double(3) == 6\n"
    write(
        {"t.py": f"import pytest, sys, unittest\n{PYTEST}{main}if __name__ == '__main__':\n{block}"}
    )
    assert score(RIGHT, tests="t.py") == (2, 2)
    exits = "import sys\ndef double(x): return 4 if x == 2 else sys.exit(0)"
    assert score(exits, tests="t.py") == (1, 2)


def test_test_functions_beside_bare_asserts_are_called():
    helper = "def test_case(x): return double(x) == 2 * x\nassert test_case(2)\n"
    write({"t.py": helper + "def test_more(): assert double(3) == 6"})
    assert score(HALF, tests="t.py") == (1, 2)


def test_a_runner_does_no_harm_beside_bare_asserts():
    write({"t.py": f"import unittest\n{ASSERTS}if __name__ == '__main__': unittest.main()"})
    assert score(RIGHT, tests="t.py") == (2, 2)
    with pytest.raises(InputError, match="matches no test"):
        prepared(tests="t.py::test_it")


def test_a_skipped_file_counts_only_if_the_program_is_why():
    skip = "except ImportError: pytest.skip(allow_module_level=True)\ndef test(): assert half(2)"
    write({"a.py": f"import pytest\n{PYTEST}pytest.importorskip('not_installed')"})
    write({"b.py": f"import pytest\ntry: from solution import half\n{skip}", "c.py": ASSERTS})
    assert score(RIGHT, tests=["a.py", "b.py", "c.py"]) == (2, 3)


def test_what_would_not_be_run_is_named(caplog):
    lines = [
        "import pytest",
        "from solution import double",
        "def test_a(): assert double(1) == 2",
        "def test_a(): assert double(2) == 4",
        "def check_b(): assert double(3) == 6",
        "def test_c(): return double(4) == 8",
        "def test_d(): double(5) == 10",
        "class Doubling:\n    def test_e(self): assert double(6) == 12",
        "@pytest.mark.skip\ndef test_f(): assert double(7) == 14",
    ]
    write({"t.py": "\n".join(lines)})
    check(tests="t.py")
    *named, skipped = caplog.messages
    assert [line.split(":")[0][-1] for line in named] == list("35679")
    assert "skips 1 test" in skipped


@pytest.mark.parametrize(
    ("files", "module", "message"),
    [
        ({"conftest.py": f"{IMPORT}import os; os.environ['DB']"}, "solution", "KeyError: 'DB'"),
        ({"pytest.ini": "[pytest]\nminversion = 99"}, "solution", "pytest does not work.*99"),
        ({"t.py": PYTEST.replace("it()", "it(n)")}, None, "the fixture `n`"),
        (
            {"t.py": PYTEST.replace("solution", "maths"), "maths.py": HALF + "0"},
            "math5",
            "no module",
        ),
        ({"t.py": "import maths\nassert maths.n", "maths.py": "n = 0"}, "math5", "names no module"),
        ({"t.py": ASSERTS}, "no_package.maths", "the package no_package"),
    ],
)
def test_what_no_program_could_mend_is_refused(files, module, message):
    write({"t.py": PYTEST} | files)
    with pytest.raises(InputError, match=message):
        check(tests="t.py", module=module)


def test_what_a_program_could_mend_is_not():
    conftest = f"{IMPORT}if double(1) != 2: raise RuntimeError\n{FIXTURE}return 1"
    write({"t.py": PYTEST, "conftest.py": conftest, "bare.py": ASSERTS})
    check(tests=["t.py", "bare.py"], module="solution")


def test_a_fixture_may_run_the_program_as_a_script(caplog):
    run = "return subprocess.check_output([sys.executable, 'solution.py'])"
    conftest = f"import subprocess, sys\n{FIXTURE}{run}"
    write({"conftest.py": conftest, "test_a.py": "def test_it(n): assert int(n) == 4"}, "tests")
    check(tests="tests")
    assert "does not import the program" in caplog.text
    assert score("print(4)", tests="tests") == (1, 1)
    write({"test_a.py": PYTEST.removeprefix(IMPORT)}, "tests")
    with pytest.raises(InputError, match="fails without importing"):
        check(tests="tests")


def test_a_chosen_test_that_pytest_cannot_list_yet_is_only_a_warning(caplog):
    source = "from shared import *\nassert double(1) == 2\ndef test_other(): pass"
    write({"t.py": source, "shared.py": PYTEST})
    flags = {"tests": "t.py::test_it", "module": "solution"}
    check(**flags)
    assert "t.py::test_it seems to match no test" in caplog.text
    assert score(RIGHT, **flags) == (1, 1)


def test_a_broken_pytest_is_refused():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    write({"t.py": PYTEST})
    write({"pytest.py": "import gone"}, next(Path("env/lib").glob("*/site-packages")))
    with pytest.raises(InputError, match=r"pytest does not work.*'gone'"):
        check(tests="t.py", python=str(Path("env/bin/python").absolute()))


def test_no_examples():
    with pytest.raises(InputError, match="--no-examples"):
        prepared(">>> is my prompt")
    assert prepared(">>> is my prompt", no_examples=True)[2].size == 0


def test_tolerance_is_for_cases(caplog):
    write({"c/a.in": "", "c/a.out": "0.3\n"})
    assert score("print(0.1 + 0.2)", cases="c") == (0, 1)
    assert score("print(0.1 + 0.2)", cases="c", tolerance=1e-9) == (1, 1)
    assert not caplog.text
    prepared(tolerance=1e-9)
    assert "does nothing without --cases" in caplog.text


@pytest.mark.parametrize(
    ("printed", "expected", "agree"),
    [
        ("area 1.0005, x=-2.", "area 1, x=-2.001.", True),
        ("1e-9 -0.0", "0 0", True),
        ("1000500", "1e6", True),
        ("9" * 5000, "1" + "0" * 5000, True),
        ("NaN inf", "nan Infinity", True),
        ("1.002", "1", False),
        ("2" + "0" * 5000, "1" + "0" * 5000, False),
        ("1e999999999", "1", False),
        ("nan", "1", False),
        ("1", "inf", False),
        ("-inf", "inf", False),
        ("yes 1", "no 1", False),
        ("1", "1 1", False),
        ("1", "1\n1", False),
        ("id10000", "id10001", False),
        ("2024-01-01", "2025-01-01", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_numbers_within_a_tolerance(printed, expected, agree):
    assert (outputs.difference(printed, expected, 1e-3) is None) == agree


@pytest.mark.parametrize(
    "flags", [{"tests": "bare.py"}, {"tests": "t.py"}, {"cases": "c"}], ids=str
)
def test_a_failure_names_the_programs_frames(flags):
    write({"bare.py": ASSERTS, "t.py": PYTEST, "c/a.in": "", "c/a.out": "4"})
    code = (
        "import json\ndef parse(x):\n    return json.loads('?')\ndef double(x):\n"
        "    return parse(x)\nif __name__ == '__main__': double(2)"
    )
    trail = "in double, line 5: return parse(x); in parse, line 3: return json.loads('?')"
    assert trail in graded(code, **flags)["failures"][0]


def test_rewriting_keeps_the_meaning_and_the_lines():
    source = (
        "import functools, unittest\né = 'é'; assert(é)==('é'),(\n  'why')\n"
        "assert (  # == \n  double(1)\n  ==\n  2\n)\nassert not(double(0))\n"
        "assert 1 < double(1) < 3 and 2 in[double(1)], 1 == 1\nassert f'{é == é}' == \\\n 'True'\n"
        "assert (n := double(2)) == 4\nassert 1 in (x for x in [1] if x==1)\n"
        "unittest.TestCase().assertTrue(x for x in [])\n"
        "@functools.cache\ndef f(): assert double(1) == 2\nf()\n"
    )
    rewritten = ParsedFile(source, ast.parse(source)).rewritten()
    lines = lambda text: [node.lineno for node in ast.parse(text).body]
    assert lines(rewritten) == lines(source)
    write({"t.py": source})
    assert score(RIGHT, tests="t.py") == (9, 9)
