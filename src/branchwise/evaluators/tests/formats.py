"""Read what one run of a test runner has reported. The check may have written anything there."""

import contextlib
import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast, get_args

from branchwise.engine.text import clip, without_escapes
from branchwise.evaluators.tests import junit
from branchwise.evaluators.tests.junit import Status, Test

_MAX_DETAIL = 20_000
_GO_UNBUILT = re.compile(r"FAIL\s+(\S+) \[\w+ failed\]")
_GO_STATUSES: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_CARGO_TARGET = re.compile(
    r"^ +(?:Running (?:unittests )?(?P<path>.+) \(.*/(?P<crate>[^/]+)-\w+\)"
    r"|Doc-tests (?P<docs>\S+))$"
)
_LIBTEST_START = re.compile(r"running (\d{1,9}) tests?")
_LIBTEST_CASE = re.compile(r"test (\S+(?: - .*?)?) \.\.\. (ignored)?")
_LIBTEST_END = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored; (\d+) m")
_LIBTEST_SUFFIX = re.compile(r" - (should panic|compile( fail)?)$")
_CTEST_LINE = re.compile(r"(?m)^ *\d+/\d+ Test +#\d+: (.+?) \.*(?:   |\*\*\*)(\S.*?) +[\d.]+ sec$")


@dataclass
class Report:
    """The outcomes of one run of a runner."""

    tests: dict[str, Test] = field(default_factory=dict)
    is_finished: bool = True
    output: str = ""  # what whole programs printed, if the runner keeps that to itself

    def add(self, name: str, status: Status, detail: str = "", is_file: bool = False) -> None:
        """Add a test. If an earlier one has its name, it is numbered."""
        count, numbered = 1, name
        while numbered in self.tests:
            numbered = f"{name} ({(count := count + 1)})"
        self.tests[numbered] = Test(status, clip(detail, _MAX_DETAIL), is_file)


def _lines(report: Path) -> Iterator[str]:
    if report.stat().st_size > junit.MAX_BYTES:
        raise ValueError(f"it has over {junit.MAX_BYTES:,} bytes")
    with report.open(encoding="utf-8", errors="replace", newline="\n") as file:
        yield from (line.rstrip("\r\n") for line in file)


def _parsed(line: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(line)


def events(file: Path, root: Path) -> Report:
    """Read the lines that the hooks for Python and Node write. A test's last outcome counts."""
    report = Report(is_finished=False)
    for line in _lines(file):
        match _parsed(line):
            case ["end"]:
                report.is_finished = True
            case ["exited", str(name), _]:  # a file of `node --test` that declares no test
                report.tests[name] = Test("passed", "", is_file=True)
            case [status, str(name), str(detail)] if status in get_args(Status):
                name = name.replace(f"{root}/", "").encode(errors="replace").decode()
                detail = detail.encode(errors="replace").decode()
                report.tests[name] = Test(cast(Status, status), detail, is_file=False)
    return report


def junit_file(file: Path, root: Path) -> Report:
    return Report(junit.read([file], root, ()))


def go_json(file: Path, root: Path) -> Report:
    """Read the events of `go test -json`. A package that fails by itself is an entry too."""
    report = Report()
    running: dict[str, dict[str, list[str]]] = {}  # the output, by package and by test
    for line in _lines(file):
        event = _parsed(line)
        if not isinstance(event, dict):
            if unbuilt := _GO_UNBUILT.match(line):  # Before Go 1.24, that is no event.
                report.add(unbuilt[1], "unloaded")
            continue
        package, test, action = (str(event.get(key, "")) for key in ("Package", "Test", "Action"))
        if not package:
            continue
        outputs = running.setdefault(package, {})
        output = outputs.setdefault(test, [])
        if not (text := str(event.get("Output", ""))).startswith("=== "):
            output.append(text)
        if test and action in _GO_STATUSES:
            detail = "".join(outputs.pop(test))
            report.add(f"{package} > {test}", _GO_STATUSES[action], detail * (action == "fail"))
        elif action in _GO_STATUSES:
            _end_go_package(report, package, action, running.pop(package))
    report.is_finished = not running
    return report


def _end_go_package(
    report: Report, package: str, action: str, outputs: dict[str, list[str]]
) -> None:
    own = outputs.pop("")
    for test, output in outputs.items():  # The process ended while these ran.
        report.add(f"{package} > {test}", "failed", "".join(output))
    inside = (test for name, test in report.tests.items() if name.startswith(f"{package} > "))
    if action == "fail" and not any(test.status == "failed" for test in inside):
        is_unbuilt = any(map(_GO_UNBUILT.match, own))  # The compiler's text is in the output.
        report.add(package, "unloaded", "" if is_unbuilt else "".join(own))
    elif action == "pass" and "PASS\n" not in own:  # It exited before its tests had ended.
        report.add(package, "skipped")


def libtest(file: Path, root: Path) -> Report:
    """Read the output of `cargo test`, which has no other format on stable Rust."""
    report, target = Report(), ""
    lines = map(without_escapes, _lines(file))
    for line in lines:
        if header := _CARGO_TARGET.match(line):
            target = _target(header)
        elif start := _LIBTEST_START.fullmatch(line):
            target = _read_libtest_run(report, target, int(start[1]), lines) or target
    return report


def _target(header: re.Match[str]) -> str:
    return f"{header['docs']} docs" if header["docs"] else f"{header['crate']} {header['path']}"


def _read_libtest_run(report: Report, target: str, count: int, lines: Iterator[str]) -> str:
    """Read to the end of one program's output. Return the next target if it was cut short."""
    listed: dict[str, Status] = {}
    details: dict[str, list[str]] = {}
    section: list[str] | None = None  # the text that the runner captured of a test
    failed, is_failure, is_finished, following = set[str](), False, False, ""
    for line in lines:
        end = _LIBTEST_END.match(line)
        if is_finished := bool(end and sum(map(int, end.groups())) == count):
            break
        if line in ("failures:", "successes:"):  # The last such list names the tests.
            section, failed, is_failure = [], set(), line == "failures:"
        elif section is None and (header := _CARGO_TARGET.match(line)):
            following = _target(header)
            break
        elif section is None:
            for name, is_ignored in _LIBTEST_CASE.findall(line):
                listed[_LIBTEST_SUFFIX.sub("", name)] = "skipped" if is_ignored else "passed"
        elif title := re.fullmatch(r"---- (.+) stdout ----", line):
            section = details[title[1]] = []
        else:
            section.append(line)
            failed.update([line.strip()] if is_failure and line.startswith("    ") else [])
    for name, status in listed.items():
        # An example in the documentation is named by its line, which a patch may move.
        stable = f"{target} > {re.sub(r' ?[(]line [0-9]+[)]', '', name)}"
        if name in failed:
            report.add(stable, "failed", "\n".join(details.get(name, ())))
        elif is_finished:
            report.add(stable, status)
    report.is_finished &= is_finished
    return following


def ctest_junit(file: Path, root: Path) -> Report:
    """Read CTest's JUnit file. Before version 3.21 it writes none, and its output is read."""
    if not file.stat().st_size:
        return Report()
    tests = {name.rpartition(" > ")[2]: test for name, test in junit.read([file], root, ()).items()}
    texts = re.findall(r"(?s)<system-out>(.*?)</system-out>", "\n".join(_lines(file)))
    whole = {name: test._replace(is_file=True) for name, test in tests.items()}
    return Report(whole, output=html.unescape("\n".join(texts)))


def ctest_output(output: str) -> Report:
    """Read CTest's line for each test. `make test` starts it by a path that no shim covers."""
    report = Report()
    for name, outcome in _CTEST_LINE.findall(output):
        is_skipped = outcome in ("Skipped", "Not Run (Disabled)")
        status: Status = "passed" if outcome == "Passed" else "skipped" if is_skipped else "failed"
        report.tests[name] = Test(status, "", is_file=True)
    return report
