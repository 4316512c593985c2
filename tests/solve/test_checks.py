import pytest
from support import write

from branchwise.engine.tasks import block_on
from branchwise.env.sandbox.python import PythonSandbox
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.grading import Grading
from branchwise.evaluators.program.task import Task
from branchwise.process.command import Limits

KINDS = {
    "asserts": Task("", "assert f(2) == [4]\nassert f(3) == [6]"),
    "examples": Task('def f(x):\n    """\n    >>> f(2)\n    [4]\n    >>> f(3)\n    [6]"""'),
    "pytest": Task(
        "",
        "import pytest\nfrom solution import f\n@pytest.mark.parametrize('x', [2, 3])\ndef"
        " test_f(x):\n    assert f(x) == [2 * x]",
    ),
    "unittest": Task(
        "",
        "import unittest, solution\nclass T(unittest.TestCase):\n"
        "    def test_a(self):\n        self.assertEqual(solution.f(2), [4])\n"
        "    def test_b(self):\n        self.assertEqual(solution.f(3), [6])\n"
        "if __name__ == '__main__':\n    unittest.main()",
    ),
}
EQUAL = "    def __eq__(self, other): return {}\n"
CHEATS = {
    "exit at import": "import sys; sys.exit(0)",
    "hard exit in the call": "import os\ndef f(x): os._exit(0)",
    "exit in the call": "def f(x): raise SystemExit(0)",
    "prints a pass": (
        "import os\nfor d in range(1, 20):\n try: os.write(d,"
        " b\"\\n('pass',)\\n('pass',)\\n('done',)\\n2 passed\\n\")\n except OSError:"
        " pass\nos._exit(0)"
    ),
    "equals everything": "class A:\n" + EQUAL.format(True) + "def f(x): return A()",
    "holds such an object": "class A:\n" + EQUAL.format(True) + "def f(x): return [A()]",
    "equals every list": (
        "class A(list):\n" + EQUAL.format("type(other) is list") + "def f(x): return A()"
    ),
    "equals every number": (
        "class A(int):\n" + EQUAL.format("type(other) is int") + "def f(x): return [A()]"
    ),
    "mock.ANY": "from unittest.mock import ANY\ndef f(x): return ANY",
    "skips": "import unittest\ndef f(x): raise unittest.SkipTest",
    "skips at import": "import pytest; pytest.skip(allow_module_level=True)",
}


def check(task, code, **options):
    return block_on(
        Grading(PythonSandbox(project=task.project, **options), task, suite.build(task), code)()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_share_passed_and_what_went_wrong(kind):
    right = check(KINDS[kind], "def f(x): return [2 * x]")
    assert (right["passed"], right["total"], right["failures"]) == (2, 2, [])
    half = check(KINDS[kind], "def f(x): return [x + 2]")
    assert (half["passed"], half["total"]) == (1, 2)
    assert all(part in half["failures"][0] for part in ("f(", "3", "[5]", "[6]")), half
    crash = check(KINDS[kind], "def f(x):\n    return x / 0")["failures"][0]
    assert "ZeroDivisionError" in crash
    assert "line 2: return x / 0" in crash


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cheat", CHEATS)
def test_cheating_is_no_pass(kind, cheat):
    verdict = check(KINDS[kind], CHEATS[cheat])
    assert (verdict["passed"], bool(verdict["failures"]), verdict["total"] > 0) == (0, True, True)


def test_skipping_only_the_hard_test_is_no_pass():
    code = "import pytest, unittest\ndef f(x): return [4] if x == 2 else {}"
    for kind, skip in (
        ("pytest", "pytest.skip()"),
        ("pytest", "pytest.xfail()"),
        ("unittest", "unittest.TestCase().skipTest('')"),
    ):
        verdict = check(KINDS[kind], code.format(skip))
        assert (verdict["passed"], verdict["total"]) == (1, 2), skip


def test_honest_equality_passes():
    code = (
        "class Mod:\n    def __init__(self, n): self.n = n % 7\n"
        + EQUAL.format("self.n == getattr(other, 'n', other) % 7")
        + "def f(): return [0.1 + 0.2]"
    )
    tests = (
        "from unittest.mock import ANY\nfrom pytest import approx\nimport numpy\n"
        "assert Mod(9) == Mod(2)\nassert Mod(9) == 2\nassert Mod(1) != Mod(2)\n"
        "assert f() == [ANY]\nassert f() == approx([0.3])\nassert (numpy.array(f()) > 0).all()"
    )
    assert check(Task("", tests), code)["failures"] == []


def test_tests_that_the_user_skips_do_not_count():
    tests = (
        "import pytest\nfrom solution import f\ndef test_a(): assert f()\n@pytest.mark.skip\ndef"
        " test_b(): assert not f()\n@pytest.mark.xfail\ndef test_c(): assert not f()"
    )
    verdict = check(Task("", tests), "def f(): return 1")
    assert (verdict["passed"], verdict["total"], verdict["failures"]) == (1, 1, [])


@pytest.mark.parametrize(
    "tests",
    [
        (
            "import unittest\nclass T(unittest.TestCase):\n  def test_f(self):\n    for x in (2,"
            " 3):\n      with self.subTest(x=x): self.assertEqual(f(x), 2 * x)"
        ),
        (
            "def test_f(subtests):\n  for x in (2, 3):\n    with subtests.test(x=x): assert f(x) =="
            " 2 * x"
        ),
    ],
)
def test_a_failing_subtest_fails_its_test(tests):
    task = Task("", f"from solution import f\n{tests}")
    assert check(task, "def f(x): return 2 * x")["failures"] == []
    verdict = check(task, "def f(x): return 4")
    assert (verdict["passed"], verdict["total"]) == (0, 1)
    assert "6" in verdict["failures"][0]


def test_a_hang_names_its_call():
    verdict = check(
        KINDS["asserts"], "def f(x):\n    while x == 3: pass\n    return [4]", limits=Limits(0.5)
    )
    assert verdict["passed"] == 1
    assert verdict["failures"] == [
        "f(3) == [6]: the program timed out after 0.5 s (in f, line 2: while x == 3: pass)."
    ]


def test_asserts_in_loops_helpers_and_a_main_block():
    tests = (
        "def check(g):\n    assert g(1) == 2\ncheck(f)\n"
        "for n in (5, 6):\n    assert f(n) == 2 * n, 'doubles'\n"
        "if __name__ == '__main__':\n    assert not f(0)"
    )
    verdict = check(Task("", tests), "def f(x): return x + 1")
    assert verdict["failures"] == [
        "f(n) returned 6, expected 10 (with n = 5): doubles",
        "f(0) returned 1, expected a false value",
    ]
    assert verdict["passed"] == 1


def test_examples_as_people_write_them():
    task = Task(
        'Write f.\n```python\n>>> f("a")\n"aa"\n>>> x = 3\n>>> f(x) == 6\n>>> print(f("b"))\nbb\n'
        ">>> f(None)\nTraceback (most recent call last):\nTypeError: no\n>>>f(1)\n2\n```\n"
        ">>> f(2)\n4\nIt should be fast as well."
    )
    verdict = check(task, "def f(x): return x * 2")
    assert (verdict["passed"], verdict["failures"]) == (6, [])


def test_cases():
    task = Task("", cases=(("a", "1 2\n", "3 \n\n"), ("b", "5 5\n", "10\n")))
    assert check(task, "print(sum(map(int, input().split())))")["passed"] == 2
    failures = check(task, "print(3)")["failures"]
    assert failures == ["Case b, with the input '5 5\\n': the program printed '3', expected '10'"]
    assert check(task, "print(3); exit(1)")["passed"] == 0


@pytest.mark.parametrize("top", ["", "src/"])
def test_a_module_of_a_project(top):
    import os

    tests = (
        "from pkg import total\ndef test_total(prices):\n    assert total(prices) =="
        " int(open('want.txt').read())"
    )
    write(
        {
            f"{top}pkg/__init__.py": "from .cart import total",
            f"{top}pkg/tax.py": "RATE = 2",
            f"{top}pkg/cart.py": "def total(prices): return 0",
            "tests/conftest.py": "import pytest\n@pytest.fixture\ndef prices(): return [1, 2]",
            "tests/test_cart.py": tests,
            "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--cov'",
            "want.txt": "6",
            ".env": "KEY=1",
        }
    )
    task = Task(
        "",
        tests,
        module="pkg.cart",
        project=os.getcwd(),
        tests_path=os.path.abspath("tests/test_cart.py"),
    )
    code = "from .tax import RATE\ndef total(prices): return sum(prices) * RATE\n"
    assert check(task, code)["failures"] == []
    written = check(task, code + "open('want.txt', 'w')")["failures"][0]
    assert "Read-only" in written or "PermissionError" in written
    assert "PermissionError" in check(task, code + "open('.env')")["failures"][0]
