"""How Django and sympy run their tests, and how to read which of them passed."""

import re
from collections.abc import Iterable


class Django:
    """A test is named `test_method (module.Class)`, or by the first line of its docstring."""

    STARTED = re.compile(r"(\w+ \([\w.]+\))(?:\n(.*?))? \.\.\. (skipped)?")
    FAILED = re.compile(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+ \([\w.]+\))", re.M)

    def command(self, labels: Iterable[str], verbose: bool = False) -> str:
        runner = "PYTHONPATH=. python tests/runtests.py --parallel 1 --settings=test_sqlite"
        return " ".join([runner, *["-v 2"] * verbose, *labels])

    def label(self, path: str, *names: str) -> str:
        """What selects a folder, a module, or the test in it that has these names."""
        module = path.removeprefix("tests/").removesuffix(".py").replace("/", ".")
        is_method = len(names) == 2  # unittest runs no plain function
        return ".".join([module, *names]) if is_method else module

    def name(self, test: str) -> str:
        """Drop the method's name from the brackets, where Python repeats it since 3.11."""
        return re.sub(r"^(\w+) \(([\w.]+)\.\1\)$", r"\1 (\2)", test)

    def passed(self, output: str) -> set[str]:
        if not re.search(r"^Ran \d+ tests? in ", output, re.M):
            return set()
        failed = set(self.FAILED.findall(output))
        good, bad = set(), set()
        for test, docstring, skipped in self.STARTED.findall(output):
            (bad if skipped or test in failed else good).update([self.name(test), docstring])
        return good - bad - {""}


class Sympy:
    """A test is named by its function alone."""

    def command(self, labels: Iterable[str], verbose: bool = False) -> str:
        return " ".join(["python -m pytest -q", *["-rA --tb=no"] * verbose, *labels])

    def label(self, path: str, *names: str) -> str:
        return "::".join([path, *names])

    def name(self, test: str) -> str:
        return test

    def passed(self, output: str) -> set[str]:
        good = re.findall(r"^(?:PASSED|XFAIL|XPASS) \S+::(\w+)", output, re.M)
        bad = re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", output, re.M)
        return set(good) - set(bad)


RUNNERS = {"django": Django(), "sympy": Sympy()}


def changed_files(diff: str) -> list[str]:
    """The files that a diff adds or changes."""
    return re.findall(r"^\+\+\+ b/(\S+)", diff, re.M)
