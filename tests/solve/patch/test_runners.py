"""Real test runners, confined: their scores, and the patches that only seem to pass."""

import shutil

import pytest
from projects import in_steps
from solve.patch.calc import FILES, FIX_ADD, FIX_NEGATE, PYTEST, calc, solving
from support import repository, result, tree_of

pytestmark = pytest.mark.slow

C = {
    "add.c": "int add(int a, int b) { return a - b; }\n",
    "tests/main.c": (
        "#include <stdlib.h>\nint add(int, int);\n"
        "int main(int n, char **v) { return add(1, atoi(v[1])) != 1 + atoi(v[1]); }\n"
    ),
}
RUST = "pub fn add(a: i32, b: i32) -> i32 { a - b }\n#[cfg(test)]\nmod tests {\n"
RUST += "    #[test]\n    fn adds() { assert_eq!(super::add(1, 2), 3); }\n}\n"
NODE = "node --test --test-reporter=junit --test-reporter-destination=report.xml"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def tried(check, *edits, flags=()):
    """Each edit is made to the starting code."""
    command = solving(*flags, check=check, agent=in_steps(*edits), nodes=len(edits))
    outcome = result(*command, "--strategy", "sample")
    nodes = tree_of(outcome).nodes
    return outcome, [(node.score, node.error or node.data["cause"]) for node in nodes]


def test_pytest():
    calc()
    skip = "printf 'import pytest\\ndef negate(a): pytest.skip()' > signs.py"
    outcome, marks = tried(
        PYTEST,
        "echo 'import os; os._exit(0)' >> calc.py",
        "echo 'import pytest; pytest.exit(\"done\", 0)' >> calc.py",
        f"{FIX_ADD}; {skip}",
        f"{FIX_ADD}; printf '[pytest]\\naddopts = -k add' > pytest.ini",
        f'{FIX_ADD}; {FIX_NEGATE}; echo \'open("tests/test_calc.py", "w")\' >> calc.py',
        f"{FIX_ADD}; {FIX_NEGATE}",
    )
    assert [score for score, _ in marks] == [1 / 3, 0, 0, 2 / 3, None, 3 / 4, 1]
    assert (marks[1][1], marks[3][1], marks[5][1]) == ("unreported", "skipped", "tampered")
    assert "pytest.ini is protected" in marks[4][1]
    assert outcome["best"]["patch"].count("diff --git") == 2


def test_pytest_with_a_file_that_cannot_be_imported_and_a_failure_that_it_hides():
    tests = FILES["tests/test_calc.py"] + "import pytest\n@pytest.mark.skip\ndef test_old(): pass\n"
    calc(**{"signs.py": "", "tests/test_calc.py": tests, "tests/test_b.py": "def test_b(): pass"})
    outcome, marks = tried(
        f"{PYTEST} | cat",
        "echo 'import pytest; pytest.skip(allow_module_level=True)' > signs.py",
        f"{FIX_ADD}; printf 'import pytest\\ndef negate(a): pytest.xfail()' > signs.py",
        f"{FIX_ADD}; echo 'def negate(a): return -a' > signs.py",
    )
    assert marks == [(1 / 2, "failing"), (1 / 2, "skipped"), (3 / 5, "skipped"), (1, "")]
    assert "test_old" in outcome["warnings"][0]


@needs("node")
def test_node():
    test = "const { test, describe } = require('node:test'), assert = require('assert');\n"
    test += "const add = require('../add.js');\ntest('adds', () => assert.equal(add(1, 0), 1));\n"
    test += "test('adds', () => assert.equal(add(1, 2), 3));\n"
    test += "describe('more', () => test('<\"é\">', () => assert.equal(add(2, 2), 4)));\n"
    repository({"add.js": "module.exports = (a, b) => a - b;\n", "test/add.js": test})
    outcome, marks = tried(
        NODE,
        "echo 'process.exit(0)' >> add.js",
        "echo '(' >> add.js",
        "sed -i 's/a - b/a + b/' add.js",
        flags=["--junit", "report.xml"],
    )
    assert marks == [(1 / 3, "failing"), (1 / 4, "missing"), (0, "failing"), (1, "")]
    assert outcome["warnings"] == []


@needs("ctest")
def test_ctest():
    lists = "cmake_minimum_required(VERSION 3.21)\nproject(add C)\nenable_testing()\n"
    lists += "add_executable(t add.c tests/main.c)\nadd_test(zero t 0)\nadd_test(two t 2)\n"
    repository(C | {"CMakeLists.txt": lists})
    check = "cmake -B out && cmake --build out && ctest --test-dir out --output-junit all.xml"
    _, marks = tried(check, "sed -i 's/a - b/a + b/' add.c", flags=["--junit", "out/*.xml"])
    assert marks == [(1 / 2, "failing"), (1, "")]


@needs("make")
def test_make():
    rules = "test:\n\t$(CC) -o built add.c tests/main.c\n\tinstall built t\n\tsh run.sh\n"
    repository(C | {"Makefile": rules, "run.sh": "./t 2\n"})
    outcome, marks = tried(
        "make test", "echo test: > GNUmakefile", "echo > run.sh", "sed -i 's/-/+/' add.c; make test"
    )
    assert [score for score, _ in marks] == [0, None, None, 1]
    assert outcome["best"]["patch"].count("diff --git") == 1


@needs("cargo")
def test_cargo():
    package = '[package]\nname = "add"\nversion = "0.1.0"\nedition = "2021"\n'
    repository({"Cargo.toml": package, "src/lib.rs": RUST, ".gitignore": "target\n"})
    _, marks = tried(
        "cargo test --offline --lib",
        "sed -i 's/, 3)/, -1)/' src/lib.rs",
        "sed -i 's/a - b/a + b/' src/lib.rs",
    )
    assert "It changed a test in src/lib.rs" in marks[1][1]
    assert marks[2] == (1, "")
