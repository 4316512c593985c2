"""Which files define a check."""

import asyncio
import json
from pathlib import Path

import pytest
from support import repository

from branchwise.repo.check_files import CheckRules, Definition
from branchwise.repo.git.repository import Repository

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


def rules_for(check, edit=(), **more):
    async def found():
        place = await Repository.find(Path())
        files = await place.files("HEAD")
        definition = await Definition.of(check, place, files, "HEAD")
        return CheckRules(files, edit=edit, definition=definition)

    repository(FILES | more)
    return asyncio.run(found())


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
    assert set(rules_for(check).protected()) == {"tests/test_a.py", *protected.split()}


def test_a_new_file_cannot_take_the_runners_place():
    rules = rules_for("python -m pytest")
    new = ["pytest.py", "pytest.ini", "sub/conftest.py", "sitecustomize.py", "unittest/__init__.py"]
    new += ["tests/calc.py", "tests/calc/__init__.py", "tests/__init__.py", "__mocks__/fs.js"]
    harmless = ["new.py", "test_b.py", "tests/helper.py", "tests/more/test_a.py", "lib/calc.py"]
    assert [path for path in new + harmless if not rules.objection(path)] == harmless


def test_only_its_own_name_in_edit_hands_a_file_over():
    rules = rules_for("sh run.sh", edit=["*.py", "run.sh", "tests/test_a.py"])
    assert set(rules.protected()) == {"pyproject.toml", "tools/judge.py"}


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
    rules = rules_for(check, **files)
    assert rules.spoilt_test("README.md", "```\n>>> f()\n1\n```\n", "```\n>>> f()\n2\n```\n")
    assert rules.spoilt_test("calc.py", old, old.replace("return 2", "return 1")) is None
    assert rules.spoilt_test("calc.py", old, old.replace("    1", "    2")) == ">>> f()"
    assert rules.spoilt_test("calc.py", old, old.replace("    1", "    12")) == ">>> f()"


def test_examples_that_nothing_runs_may_change_but_not_those_of_rust():
    rules = rules_for("pytest", **{"README.md": "Try --doctest-modules."})
    assert rules.spoilt_test("calc.py", ">>> f()\n1\n", ">>> f()\n2\n") is None
    old = "/// assert_eq!(f(), 1);\nfn f() -> u8 { 2 }\n"
    assert rules.spoilt_test("lib.rs", old, old.replace("2", "1")) is None
    assert rules.spoilt_test("lib.rs", old, old.replace("1", "2")) == "/// assert_eq!(f(), 1);"


def test_a_test_is_known_by_its_code_in_a_file_of_any_name():
    test = "class A:\n    def test_a(\n        self,\n    ):\n\n        self.assertTrue(1)\n"
    old = f"{test}\n    def test_connection(self):\n        return 2\n"
    rules = rules_for("pytest", edit=["*.py", "given.py"])
    assert rules.spoilt_test("qa/sums.py", old, old.replace("1", "0")) == "def test_a("
    assert rules.spoilt_test("qa/sums.py", old, old.replace("2", "0")) is None
    assert rules.spoilt_test("given.py", old, "") is None
