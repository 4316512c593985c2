"""What we know of test runners and build tools: their files, and how they report."""

import functools
import posixpath
import re
from collections.abc import Collection, Iterable

from pathspec import GitIgnoreSpec

# A run that was started before MORE_TESTS existed goes on with TESTS alone.
TESTS = GitIgnoreSpec.from_lines(
    ["test_*", "*_test.*", "conftest.py", "tests/", "testdata/", "benches/", "benchmarks/"]
)
MORE_TESTS = GitIgnoreSpec.from_lines(
    """
    test/ Test/ Tests/ *.Test/ *.Tests/ *.UnitTests/ spec/ specs/ __tests__/ __snapshots__/
    __mocks__/ androidTest/ *Test/kotlin/ *Test/java/ e2e/ cypress/ test-suite/ testsuite/
    *.test.* *.spec.* *.cy.* *-test.* *_tests.* *_spec.* *_unittest.* *_SUITE.erl *.bats *.feature
    *.t test.js test.mjs test.ts tests.py tests.rs
    *Test.java *Tests.java *IT.java *Test.kt *Tests.kt *Test.scala *Spec.scala *Spec.groovy
    *Test.cs *Tests.cs *Test.php *Tests.swift *Test.cpp *Spec.hs
    """.split()  # noqa: SIM905
)
_CODE = re.compile(
    r"\.(py[xi]?|[cm]?[jt]sx?|[ch](pp|xx)?|cc|hh|rs|go|java|kt|scala|cs|swift|rb|php|p[lm]|lua|"
    r"zig|hs|ml|exs?|erl|jl|[rR]|dart|cu|f90|sql|sh|vue|svelte)$"
)
# The first group counts tests. Any further ones count those among them that did not pass.
_SUMMARIES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^[= ]*(?:\d+ \w+, )*(\d+) passed(?:, [\w ]+)* in [\d.]+ ?s",  # pytest
        r"^Ran (\d+) tests? in .*\s+OK(?: \(.*?skipped=(\d+))?",  # unittest
        r"^ *Tests:? +(?:\d+ \w+(?:,| \|) )*(\d+) passed",  # Jest, Vitest, Pest
        r"^ *(\d+) (?:passing|passed) \(",  # Mocha, Playwright
        "^(?:#|\u2139) pass +(\\d+)",  # Node, TAP
        r"^(?:test result: ok\.|ok \|) (\d+) passed",  # Cargo, Deno
        r"^ *(\d+) pass$",  # Bun
        r"Tests run: (\d+), Failures: (\d+), Errors: (\d+), Skipped: (\d+)\s*$",  # Maven
        r"^OK \((\d+) tests?",  # JUnit 4, PHPUnit
        r"(\d+) tests successful",  # JUnit 5
        r"^(\d+) (?:examples?|tests?|specs?), (\d+) failures?(?:, (\d+) (?:pending|skipped))?",
        r"^(\d+) runs, \d+ assertions, (\d+) failures, (\d+) errors, (\d+) skips",  # Minitest
        r"^\[  PASSED  \] (\d+) tests?",  # GoogleTest
        r"^100% tests passed, 0 tests failed out of (\d+)",  # CTest
        r"^All tests passed \(\d+ assertions? in (\d+) test cases?\)",  # Catch2
        r"^Passed! .*Passed: +(\d+)",  # dotnet
    )
]
# unittest's failures count subtests too, so they do not tell how many tests passed.
_FAILED_UNITTEST = re.compile(r"(?m)^Ran (\d{1,9}) tests? in .*\s+FAILED \(([^)]*)")
_ONE_TEST = re.compile(r"(?m)^ *--- PASS: ")  # go test -v
# The programs that a command may name, and the files that then say what it runs.
_DEFINITIONS = {
    r"g?make": r"[Mm]akefile|GNUmakefile|.*\.mk",
    r"np[mx]|yarn|pnpm|bun": r"package\.json",
    r"np[mx]|yarn|pnpm|jest|vitest|mocha": r"(jest|vitest)\.config\..*|\.mocharc.*",
    r"pytest|tox|nox": r"pytest\.ini|pyproject\.toml|setup\.cfg|tox\.ini|noxfile\.py",
    r"cargo": r"Cargo\.toml",
    r"cmake|ctest": r"CMakeLists\.txt",
    r"meson|ninja": r"meson\.build|build\.ninja",
    r"mvnw?": r"pom\.xml",
    r"gradlew?": r"(build|settings)\.gradle(\.kts)?",
    r"rake|rspec": r"Rakefile|\.rspec",
    r"just|task": r"\.?[Jj]ustfile|Taskfile\.ya?ml",
    r"deno|composer|phpunit": r"deno\.jsonc?|composer\.json|phpunit\.xml.*",
}
# `python -m` would find a new module or package of that name first.
_RUNNER = re.compile(r"(^|/)(_?pytest|pluggy|unittest|doctest)(\.py|/__(init|main)__\.py)$")
_HOOKS = re.compile(
    r"(^|/)((site|user)customize\.py|\.npmrc|\.yarnrc.*|\.cargo/config(\.toml)?|\.?pytest\.toml|"
    r"\.pytest\.ini|pytest/__main__\.py)$"
)
_BUILDS = re.compile(
    r"(^|[\s;&|(/])(g?make|ninja|g?cc|[gc]\+\+|clang|rustc|javac|tsc|cmake --build|"
    r"(cargo|go|zig|dotnet|swift|gradlew?|run) build|mvnw? (compile|package))(\s|$)"
)


def is_code(path: str) -> bool:
    return bool(_CODE.search(path))


def tests_passed(output: str) -> int:
    """As the common runners report them. 0 if none does."""
    text, passed = output.replace("\r\n", "\n"), 0
    for match in (match for summary in _SUMMARIES for match in summary.finditer(text)):
        counted, *less = (int(group[:18]) for group in match.groups() if group)
        passed += counted - sum(less)
    return passed + len(_ONE_TEST.findall(text))


def tests_due(output: str) -> int:
    """The fewest tests that the same command must report as passed, once all is well."""
    due = tests_passed(output)
    for ran, outcomes in _FAILED_UNITTEST.findall(output):
        skipped = re.search(r"skipped=(\d{1,9})", outcomes)
        due += max(0, int(ran) - int(skipped[1] if skipped else 0))
    return due


def definitions(words: Iterable[str], paths: Iterable[str]) -> list[str]:
    """Those of the paths that tell a program among the words what to run."""
    names = _defining(frozenset(words))
    return [path for path in paths if names.fullmatch(posixpath.basename(path))]


@functools.lru_cache(maxsize=8)
def _defining(words: frozenset[str]) -> re.Pattern[str]:
    programs = set(map(posixpath.basename, words))
    files = [f for tool, f in _DEFINITIONS.items() if any(re.fullmatch(tool, p) for p in programs)]
    return re.compile("|".join(files))


def steers(words: Collection[str], path: str, is_new: bool) -> bool:
    """Whether a file at this path would tell a program among the words what to do."""
    is_shadow = is_new and _RUNNER.search(path)
    return bool(is_shadow or _HOOKS.search(path) or definitions(words, [path]))


def is_test(path: str) -> bool:
    return TESTS.match_file(path) or MORE_TESTS.match_file(path)


def compiles(command: str) -> bool:
    return bool(_BUILDS.search(command))
