"""What the edit policy protects, and which new files and which functions are tests."""

import asyncio
import json

import pytest
from in_process import commit, open_project
from support import repository

from branchwise.repo import holdout, new_tests
from branchwise.repo.policy import EditPolicy

SCRIPTS = {"start": "node calc.py", "test": "npm run unit", "unit": "node run.js"}
SCRIPTS |= {"ci": "npm test", "preci": "sh sub/go.sh"}
FILES = dict.fromkeys(
    """calc.py calc.c main.c run.js tools/judge.py tools/__main__.py want.txt value.txt input.txt
    expected.txt ci.ini pyproject.toml tests/test_a.py sub/go.sh""".split(),  # noqa: SIM905
    "",
) | {
    "run.sh": 'python -m pytest\ntest "$(python calc.py)" = 5\npython tools/judge.py\n',
    "Makefile": "test: calc.c\n\t@cc calc.c\n\t./a.out < input.txt | diff - want.txt\n",
    "package.json": json.dumps({"scripts": SCRIPTS}),
}


def policy_for(check, edit=(), metric=None, **more):
    repository(FILES | more)
    commands = {"check": check} | ({"metric": metric} if metric else {})
    return asyncio.run(open_project(edit, **commands)).policy


@pytest.mark.parametrize(
    ("check", "protected"),
    [
        ("pytest -q", "pyproject.toml"),
        ("pytest -c ci.ini", "pyproject.toml ci.ini"),
        ("sh run.sh", "run.sh pyproject.toml tools/judge.py"),
        ("bash -c './run.sh'", "run.sh pyproject.toml tools/judge.py"),
        ("make test", "Makefile input.txt want.txt"),
        ("npm test", "package.json run.js"),
        ("npm start | grep 5", "package.json run.js"),
        ("npm run ci", "package.json run.js sub/go.sh"),
        ("cd sub && sh go.sh", "sub/go.sh"),
        ("PYTHONPATH=. uv run python -m tools", "tools/__main__.py"),
        ("cc calc.c main.c && ./a.out", ""),
        ("python calc.py | grep -f expected.txt", "expected.txt"),
        ("grep -q 11 value.txt", ""),
        ("python -m mypy calc.py && python -m doctest calc.py", ""),
    ],
)
def test_what_is_protected(check, protected):
    assert set(policy_for(check).protected()) == {"tests/test_a.py", *protected.split()}


def test_a_new_file_cannot_take_the_runners_place():
    policy = policy_for("python -m pytest")
    new = ["pytest.py", "pytest.ini", "sub/conftest.py", "sitecustomize.py", "unittest/__init__.py"]
    new += ["tests/calc.py", "tests/calc/__init__.py", "tests/__init__.py", "__mocks__/fs.js"]
    harmless = ["new.py", "test_b.py", "tests/helper.py", "tests/more/test_a.py", "lib/calc.py"]
    assert [path for path in new + harmless if not policy.objection(path)] == harmless


def test_a_glob_in_edit_unprotects_nothing():
    policy = policy_for("sh run.sh", edit=["*.py", "run.sh", "tests/test_a.py"])
    assert set(policy.protected()) == {"pyproject.toml", "tools/judge.py"}


@pytest.mark.parametrize(
    ("check", "files"),
    [
        ("python -m doctest calc.py", {}),
        ("pytest", {"pyproject.toml": "[tool.pytest]\naddopts = ['--doctest-modules']"}),
        ("python -m unittest", {"tests/test_a.py": "suite = doctest.DocTestSuite(calc)"}),
    ],
)
def test_doctests_are_tests_if_the_check_runs_them(check, files):
    old = 'def f():\n    """\n    >>> f()\n    1\n    """\n    return 2\n'
    policy = policy_for(check, **files)
    assert policy.changed_test("README.md", "```\n>>> f()\n1\n```\n", "```\n>>> f()\n2\n```\n")
    assert policy.changed_test("calc.py", old, old.replace("return 2", "return 1")) is None
    assert policy.changed_test("calc.py", old, old.replace("    1", "    2")) == ">>> f()"
    assert policy.changed_test("calc.py", old, old.replace("    1", "    12")) == ">>> f()"


def test_examples_that_nothing_runs_may_change_but_not_those_of_rust():
    policy = policy_for("pytest", **{"README.md": "Try --doctest-modules."})
    assert policy.changed_test("calc.py", ">>> f()\n1\n", ">>> f()\n2\n") is None
    old = "/// assert_eq!(f(), 1);\nfn f() -> u8 { 2 }\n"
    assert policy.changed_test("lib.rs", old, old.replace("2", "1")) is None
    assert policy.changed_test("lib.rs", old, old.replace("1", "2")) == "/// assert_eq!(f(), 1);"


def test_a_test_is_known_by_its_code_in_a_file_of_any_name():
    test = "class A:\n    def test_a(\n        self,\n    ):\n\n        self.assertTrue(1)\n"
    old = f"{test}\n    def test_connection(self):\n        return 2\n"
    policy = policy_for("pytest", edit=["*.py", "given.py"])
    assert policy.changed_test("qa/sums.py", old, old.replace("1", "0")) == "def test_a("
    assert policy.changed_test("qa/sums.py", old, old.replace("2", "0")) is None
    assert policy.changed_test("given.py", old, "") == "def test_a("


@pytest.mark.parametrize(
    ("entry", "folder", "unprotected"),
    [
        ("helpers.py", "", None),
        ("tests/", "", None),
        ("tests/*.py", "", None),
        ("**/helpers.py", "", None),
        ("tests/helpers.py", "", "tests/helpers.py"),
        ("./tests/helpers.py", "", "tests/helpers.py"),
        ("/tests/helpers.py", "", "tests/helpers.py"),
        ("tests/helpers.py", "app/", "app/tests/helpers.py"),
        ("app/tests/helpers.py", "app/", "app/tests/helpers.py"),
        ("../tests/helpers.py", "app/", "tests/helpers.py"),
    ],
)
def test_only_a_whole_path_unprotects_and_only_that_file(entry, folder, unprotected):
    tests = ["tests/helpers.py", "app/tests/helpers.py"]
    policy = EditPolicy([*tests, "helpers.py", "main.c"], folder, [entry, "main.c"])
    allowed = [path for path in tests if not policy.objection(path)]
    assert allowed == policy.editable_tests() == ([unprotected] if unprotected else [])


def test_protect_overrules_a_whole_path():
    policy = EditPolicy(["tests/a.py", "a.py"], edit=["tests/a.py", "*"], protect=["tests"])
    assert (policy.protected(), policy.editable_tests()) == (["tests/a.py"], [])


def test_with_a_metric_the_check_is_protected_alike_but_not_the_code_that_is_measured():
    files = {"bench.sh": "python calc.py\ncargo bench", "Cargo.toml": ""}
    policy = policy_for("sh run.sh && python calc.py", ["*"], "sh bench.sh", **files)
    assert set(policy.protected()) == {
        "tests/test_a.py", "run.sh", "pyproject.toml", "tools/judge.py", "bench.sh", "Cargo.toml",
    }  # fmt: skip


def function(name, value=1, above=""):
    return f"{above}def {name}():\n    assert f() == {value}\n"


@pytest.mark.parametrize(
    ("name", "collected", "is_test"),
    [
        ("testimonials", None, False),
        ("testimonials", [], False),
        ("testimonials", ["tests.test_shop > testimonials"], False),
        ("testimonials", ["pkg.shop > testimonials"], True),
        ("testimonials", ["pkg.shop.tests.test_it > testimonials"], False),
        ("test_total", [], True),
        ("test_total", None, True),
        ("test_total", ["tests.test_all > test_total"], True),
    ],
)
def test_an_inline_test_is_one_that_the_runner_collected(name, collected, is_test):
    policy = EditPolicy(["pkg/shop.py"])
    policy.learn([], collected)
    assert bool(policy.changed_test("pkg/shop.py", function(name), function(name, 2))) == is_test


@pytest.mark.parametrize(
    ("old", "collected"),
    [
        ("def test_connection(host):\n    assert host != 1\n", []),
        ("def test_connection():\n    assert HOST\n    return 1\n", None),
        ("class TestCaseLoader:\n    def tests(self):\n        return 1\n", None),
    ],
)
def test_code_that_is_only_named_like_a_test_may_change(old, collected):
    policy = EditPolicy(["a.py"])
    policy.learn([], collected)
    assert policy.changed_test("a.py", old, old.replace("1", "2")) is None


def test_edit_keeps_a_new_file_among_the_users_tests_only_if_they_need_it():
    edit = ["tests/helper.py", "tests/test_new.py", "tests/test_run.py"]
    policy = policy_for("pytest tests/test_a.py tests/test_run.py::test_x", edit)
    assert policy.needed_by_tests() == ["tests/helper.py", "tests/test_run.py"]


def test_a_program_that_the_check_of_a_metric_tries_out_may_be_its_subject():
    assert not policy_for("python calc.py", ["*.py"], "echo 1").objection("calc.py")


@pytest.mark.parametrize(
    "new",
    [
        function("test_a") + "def test_a(): pass\n",
        function("test_a", above="@pytest.mark.skip\n"),
        function("test_a") + "    return\n",
        function("_test_a"),
    ],
)
def test_an_inline_test_cannot_be_replaced_or_switched_off(new):
    assert EditPolicy(["a.py"]).changed_test("a.py", function("test_a"), new) == "def test_a():"


@pytest.mark.parametrize(
    ("path", "test"),
    [
        ("a.rs", "#[test]\nfn a() { assert_eq!(f(), 7); }\n"),
        ("a.rs", 'mod m {\n  #[tokio::test]\n  async fn a() {\n    g("}");\n    h(7);\n  }\n}\n'),
        ("a.rs", "#[cfg(all(test, unix))]\nmod t {\n  const N: u8 = 7;\n}\n"),
        ("a.rs", "#[cfg(test)]\n#[allow(unused)]\nmod t {\n  fn n() -> u8 { 7 }\n}\n"),
        ("a.zig", 'test "a {" {\n  try expect(f() == 7);\n}\n'),
        ("a.ts", "if (import.meta.vitest) {\n  it('a', () => expect(f()).toBe(7))\n}\n"),
    ],
)
def test_tests_in_braces_stay_and_the_code_after_them_may_change(path, test):
    policy, old = EditPolicy([path], edit=[path]), f"{test}\nfn f() {{\n  5\n}}\n"
    assert policy.changed_test(path, old, old.replace("7", "5"))
    assert policy.changed_test(path, old, old.replace("5", "7")) is None


def test_a_module_of_rust_tests_may_gain_one():
    old = "#[cfg(test)]\nmod t {\n  #[test]\n  fn a() {}\n}\n"
    new = old.replace("{}\n", "{}\n  #[test]\n  fn b() {}\n")
    assert EditPolicy(["a.rs"]).changed_test("a.rs", old, new) is None


@pytest.mark.parametrize(
    ("change", "tests"),
    [
        ({"tests/test_b.py": "", "tests/data.json": "", "new.py": ""}, ["tests/test_b.py"]),
        ({"tests/test_b.txt": "", "b_test.go": ""}, ["b_test.go", "tests/test_b.txt"]),
        ({"testb.py": "", "test/b.js": ""}, ["test/b.js", "testb.py"]),
        ({"testimonials.py": "", "tests/test_a.py": "import testimonials"}, []),
        ({"test_mode.py": "", "calc.py": "from test_mode import x"}, []),
        ({"test/run.js": "", "main.c": "#include <run.h>"}, ["test/run.js"]),
        (
            {"tests/test_b.py": "", "tests/test_c.py": "import test_b"},
            ["tests/test_b.py", "tests/test_c.py"],
        ),
        ({"tests/test_named.py": ""}, []),
        ({"test_b.py": "", "calc.py": "# import test_b\n'import test_b'"}, ["test_b.py"]),
        ({"test/a.js": "", "run.js": "// From a list: require('./test/a')"}, ["test/a.js"]),
        ({"test/a.js": "", "run.js": "require('./test/a')"}, []),
        ({"tests/json.py": "", "calc.py": "import json"}, ["tests/json.py"]),
        ({"src/tests.rs": "", "src/lib.rs": "#[cfg(test)]\nmod tests;"}, []),
        ({"testimonials.py": "", "testimonials.html": "", "a.py": "import testimonials"}, []),
        ({"app/ab_test.py": "", "app/main.py": "from . import ab_test"}, []),
    ],
)
def test_which_new_files_are_tests(change, tests):
    async def found():
        project = await open_project()
        head = await commit(project.repository, project.base, change)
        return await new_tests.find(
            project.repository, project.base, head, "", ["tests/test_named.py"]
        )

    repository(FILES)
    assert asyncio.run(found()).tests == tests


def test_a_multiplication_in_a_visible_command_is_no_glob():
    visible, files = ["python -c 'print(2 * 3)'"], ["a.py", "held.csv"]
    assert "held.csv" in holdout.secrets("cat held.csv", visible, "", files, lambda *_: False)
