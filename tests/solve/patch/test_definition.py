"""Which files define a check."""

import asyncio
import json
from pathlib import Path

import pytest
from support import repository

from branchwise.repo.git.repository import Repository
from branchwise.solve.patch.protection import CheckRules, Definition

FILES = dict.fromkeys(
    """calc.py calc.c main.c run.js tools/judge.py tools/__main__.py want.txt value.txt input.txt
    expected.txt pyproject.toml tests/test_a.py sub/go.sh""".split(),  # noqa: SIM905
    "",
) | {
    "run.sh": 'python -m pytest\ntest "$(python calc.py)" = 5\npython tools/judge.py\n',
    "Makefile": "test: calc.c\n\t@cc calc.c\n\t./a.out < input.txt | diff - want.txt\n",
    "package.json": json.dumps({"scripts": {"start": "node calc.py", "test": "node run.js"}}),
}


def rules_for(check, edit=()):
    async def found():
        place = await Repository.find(Path())
        files = await place.files("HEAD")
        return CheckRules(files, edit=edit, definition=await Definition.of(check, place, files))

    repository(FILES)
    return asyncio.run(found())


@pytest.mark.parametrize(
    ("check", "protected"),
    [
        ("pytest -q", "pyproject.toml"),
        ("sh run.sh", "run.sh pyproject.toml tools/judge.py"),
        ("bash -c './run.sh'", "run.sh pyproject.toml tools/judge.py"),
        ("make test", "Makefile input.txt want.txt"),
        ("npm test", "package.json run.js"),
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
    new = ["pytest.py", "pytest.ini", "sub/conftest.py", "sitecustomize.py", "new.py", "test_b.py"]
    assert [path for path in new if not rules.objection(path)] == ["new.py", "test_b.py"]


def test_only_its_own_name_in_edit_hands_a_file_over():
    rules = rules_for("sh run.sh", edit=["*.py", "run.sh", "tests/test_a.py"])
    assert set(rules.protected()) == {"pyproject.toml", "tools/judge.py"}


def test_doctests_are_tests_if_the_check_runs_them():
    old = 'def f():\n    """\n    >>> f()\n    1\n    """\n    return 2\n'
    rules = rules_for("python -m doctest calc.py")
    assert rules.spoilt_test("calc.py", old, old.replace("return 2", "return 1")) is None
    assert rules.spoilt_test("calc.py", old, old.replace("    1", "    2")) == ">>> f()"
    assert rules.spoilt_test("calc.py", old, old.replace("    1", "    12")) == ">>> f()"
