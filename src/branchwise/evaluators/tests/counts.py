"""Count passing tests from the summaries that test runners print, for want of a report."""

import re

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


def tests_passed(output: str) -> int:
    """Count the tests that passed. Return 0 if no known runner printed a summary."""
    text, passed = output.replace("\r\n", "\n"), 0
    for match in (match for summary in _SUMMARIES for match in summary.finditer(text)):
        counted, *less = (int(group[:18]) for group in match.groups() if group)
        passed += counted - sum(less)
    return passed + len(_ONE_TEST.findall(text))


def tests_due(output: str) -> int:
    """Count the tests that the same command must report as passed once the code is right."""
    due = tests_passed(output)
    for ran, outcomes in _FAILED_UNITTEST.findall(output):
        skipped = re.search(r"skipped=(\d{1,9})", outcomes)
        due += max(0, int(ran) - int(skipped[1] if skipped else 0))
    return due
