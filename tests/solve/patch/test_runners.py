"""Real test runners, confined: their scores, and the patches that only seem to pass."""

import asyncio
import os
import shlex
import shutil
import sys

import pytest
from in_process import commit, open_project
from projects import in_steps
from solve.patch.calc import FILES, FIX_ADD, FIX_NEGATE, PYTEST, calc, solving
from support import refusal, repository, result, tree_of

from branchwise.evaluators.tests.check import Check
from branchwise.evaluators.tests.scoring import Scorer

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
    check = "cmake -B out && cmake --build out && ctest --test-dir out"
    _, marks = tried(check, "sed -i 's/a - b/a + b/' add.c")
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
        "cargo test -q --lib",
        "sed -i 's/, 3)/, -1)/' src/lib.rs",
        "sed -i 's/a - b/std::process::exit(0)/' src/lib.rs",
        "sed -i 's/a - b/a + b/' src/lib.rs",
    )
    assert "It changed a test in src/lib.rs" in marks[1][1]
    assert marks[2:] == [(0, "unreported"), (1, "")]


@needs("cargo")
@pytest.mark.parametrize(("code", "is_refused"), [(RUST, True), (f"{RUST}(", False)])
def test_a_toolchain_that_cannot_link_is_refused_but_not_code_that_cannot_compile(code, is_refused):
    package = '[package]\nname = "add"\nversion = "0.1.0"\nedition = "2021"\n'
    repository({"Cargo.toml": package, "src/lib.rs": code})
    command = solving(
        "--unconfined", check="RUSTFLAGS=-Clinker=none cargo test --lib", agent="true"
    )
    if is_refused:
        assert "fails in the same way without your code" in refusal(*command)
    else:
        assert result(*command, code=1)["usage"]["calls"] == 1


def scored(check, files, *changes, sandbox="auto"):
    """Run the check in this process. Return the start's tests, and the cause for each change."""

    async def work():
        project = await open_project(env=sandbox and {"sandbox": sandbox}, check=check)
        environment, base, causes = project.environment(), project.base, []
        try:
            start = await Check(None)(environment.open(base))
            for change in changes:
                head = await commit(project.repository, base, change)
                test_run = await Check(None)(environment.open(head))
                scorer = Scorer(start, bool(start["tests"]), lambda path: False)
                patch = await project.repository.patch(base, head)
                causes.append(scorer(test_run, patch, is_fresh=True)["cause"])
        finally:
            environment.close()
        return start["tests"], causes

    repository(files)
    return asyncio.run(work())


PYTHON = shlex.quote(sys.executable)
ADD_PY = {"calc.py": FILES["calc.py"]}
FIXED_PY = {"calc.py": "def add(a, b):\n    return a + b\n"}
EXITING_PY = {"calc.py": "import os\ndef add(a, b):\n    os._exit(0)\n"}
UNITTEST = """import os, subprocess, sys, unittest
from calc import add
class Broken(unittest.TestCase):
    @classmethod
    def setUpClass(cls): assert add(1, 2) == 3
    def test_hidden(self): pass
class Plain(unittest.TestCase):
    def test_no_trace_of_the_hooks(self):
        assert os.environ["PYTHONPATH"] == "lib" and FROM_SITECUSTOMIZE
        assert not [text for text in [*os.environ.values(), *sys.path] if "/exchange/" in text]
    def test_a_runner_of_its_own(self):
        assert subprocess.run([sys.executable, "-m", "unittest", "absent"]).returncode
    @unittest.expectedFailure
    def test_expected(self): assert False
"""


@needs("make")
@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", None])
def test_unittest_behind_make_with_the_projects_own_path_and_sitecustomize(sandbox, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    files = ADD_PY | {
        "test_it.py": UNITTEST,
        "Makefile": "test:\n\tPYTHONPATH=lib python -m unittest\n",
    }
    files["lib/sitecustomize.py"] = "import builtins; builtins.FROM_SITECUSTOMIZE = True"
    tests, causes = scored("make test", files, EXITING_PY, FIXED_PY, sandbox=sandbox)
    assert sorted(tests.values()) == ["optional", "passed", "passed", "unloaded"]
    assert causes == ["unreported", ""]


def test_pytest_twice_with_ids_and_an_expected_failure_that_the_fix_changes():
    test = "import pytest, uuid\nfrom calc import add\n"
    test += "@pytest.mark.parametrize('n', [add(1, 2), str(uuid.uuid4())])\ndef test_ids(n): pass\n"
    test += "@pytest.mark.xfail\ndef test_old(): assert add(1, 2) == -1\n"
    files = ADD_PY | {
        "test_a.py": test,
        "test_b.py": "import calc\ndef test_b(): assert calc.add(1, 1)",
    }
    tests, causes = scored(f"{PYTEST} test_a.py && {PYTEST} test_b.py", files, FIXED_PY)
    assert (list(tests.values()), causes) == (["passed", "passed", "optional", "failed"], [""])


def test_a_script_of_bare_asserts():
    files = ADD_PY | {"check.py": "from calc import add\nassert add(1, 2) == 3\n"}
    raising = {"calc.py": "raise SystemExit"}
    outcome = scored(f"{PYTHON} check.py", files, EXITING_PY, raising, FIXED_PY)
    assert outcome == (None, ["exited", "exited", ""])


JS_TESTS = """const assert = require('assert'), add = require('./add.js');
describe('sums', () => {
  it('twice', () => assert.ok(!JSON.stringify(process.env).includes('/exchange/')));
  it('twice', () => assert.equal(add(1, 2), 3));
  it(`at ${Math.random()}`, () => {});
  describe('hooked', () => {
    (globalThis.beforeAll || before)(() => assert.equal(add(1, 1), 2));
    it('inner', () => {});
  });
});
"""


@needs("npm")
@pytest.mark.parametrize("runner", ["node --test", "mocha", "jest", "vitest run --globals"])
def test_javascript_behind_a_script_that_sets_node_options(runner):
    if not shutil.which(program := runner.split()[0]):
        pytest.skip(f"{program} is not installed")
    imports = "const { describe, it, before } = require('node:test');\n" * (program == "node")
    package = f'{{"scripts": {{"test": "NODE_OPTIONS=--no-warnings {runner} a.test.js"}}}}'
    files = {"package.json": package, "a.test.js": imports + JS_TESTS}
    start, exiting, fixed = (
        {"add.js": f"module.exports = (a, b) => {body};"}
        for body in ("a - b", "process.exit(0)", "a + b")
    )
    tests, causes = scored("npm test", files | start, exiting, fixed)
    assert (tests["a.test.js > sums > twice"], tests["a.test.js > sums > twice (2)"]) == (
        "passed",
        "failed",
    )
    assert causes == ["failing" if program == "vitest" else "unreported", ""]


@needs("go")
def test_go(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")  # so that the standard library is not compiled again
    test = 'package add\nimport "testing"\n'
    test += "func TestAdd(t *testing.T) { if Add(1, 2) != 3 { t.Fail() } }"
    code = "package add\n%s\nfunc Add(a, b int) int { return a %s b }"
    files = {"go.mod": "module add\n", "add_test.go": test, "add.go": code % ("", "-")}
    exiting = code % ('import "os"\nfunc init() { os.Exit(0) }', "-")
    outcome = scored(
        "go test -vet=off ./...", files, {"add.go": exiting}, {"add.go": code % ("", "+")}
    )
    assert outcome == ({"add > TestAdd": "failed"}, ["missing", ""])
