"""The tests in a JUnit report, under names that are the same from one run to the next."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from junitparser import Attr, JUnitXml, JUnitXmlError, TestCase, TestSuite

# `unloaded` stands in for the tests of a file that failed as a whole, and goes once that is mended.
Status = Literal["passed", "failed", "skipped", "unloaded"]
MOST_BYTES = 200_000_000
_NOT_XML = re.compile(rb"\x1b\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f]")  # which runners let through
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")
_UNLOADED = re.compile(
    r"collection failure|_FailedTest|suite failed to run|\[(build|setup) failed\]"
)


class Test(NamedTuple):
    status: Status
    detail: str
    is_file: bool  # the runner saw only how a whole file ended


class _Case(TestCase):
    status = Attr()


def read(reports: Collection[Path], root: Path, files: Collection[str]) -> dict[str, Test]:
    """Raises ValueError if one is no such report. `files` are the project's."""
    tests, seen = dict[str, Test](), Counter[str]()
    for report in reports:
        for suites, case in _cases(_parsed(report), []):
            parts = (part or "" for part in (*suites, case.classname, case.name))
            *_, own = names = [part.replace(f"{root}/", "") for part in parts]
            name = _ADDRESS.sub("…", " > ".join(dict.fromkeys(filter(None, names))))
            test = _test(case, name, own in files)
            name = name.removeprefix("pytest > ")
            is_listed_twice = name in tests and "failed on teardown" in test.detail  # by pytest
            if not is_listed_twice:
                seen[name] += 1
            tests[name if seen[name] == 1 else f"{name} #{seen[name]}"] = test
    return tests


def _parsed(report: Path) -> JUnitXml:
    if report.stat().st_size > MOST_BYTES:
        raise ValueError(f"it has over {MOST_BYTES:,} bytes")
    try:
        return JUnitXml.fromstring(_NOT_XML.sub(b"", report.read_bytes()))
    except (JUnitXmlError, SyntaxError, LookupError) as error:
        raise ValueError(str(error)) from None


def _cases(top: JUnitXml | TestSuite, suites: list[str]) -> Iterator[tuple[list[str], _Case]]:
    """Node puts tests beside suites, at any level."""
    if len(suites) > 100:
        raise ValueError("its suites nest over 100 deep")
    for case in top.iterchildren(_Case):  # type: ignore[no-untyped-call]
        yield suites, case
    for suite in top.iterchildren(TestSuite):  # type: ignore[no-untyped-call]
        yield from _cases(suite, [*suites, suite.name])


def _test(case: _Case, name: str, is_file: bool) -> Test:
    if name == "pytest":  # it writes a case with no name for the test in which it was stopped
        return Test("unloaded", "pytest was stopped in the middle of a test.", is_file=False)
    if case.is_failure or case.is_error:
        messages = [result.message or "" for result in case.result]
        texts = [(result.text or "").strip() for result in case.result]
        news = [m for m in messages if m.strip().partition("\n")[0] not in "".join(texts)]
        detail = "\n".join([*news, *texts]).strip()
        if len(detail) < 20:  # as with CTest, which says only that it failed
            detail = f"{detail}\n{case.system_out or ''}{case.system_err or ''}".strip()
        is_unloaded = is_file or any(map(_UNLOADED.search, [name, *messages]))
        return Test("unloaded" if is_unloaded else "failed", detail, is_file)
    is_skipped = case.is_skipped or case.status in ("disabled", "notrun")
    return Test("skipped" if is_skipped else "passed", "", is_file)
