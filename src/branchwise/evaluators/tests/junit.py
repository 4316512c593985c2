"""Read the tests in JUnit reports, under names that are the same from one run to the next.

A report may be large, so it is parsed as a stream and long texts are shortened.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree.ElementTree import ParseError, XMLParser

# An `unloaded` entry replaces the tests of a file that failed as a whole, as on an import error.
# An `optional` test is one that the runner allows to fail, as with xfail or todo.
Status = Literal["passed", "failed", "skipped", "optional", "unloaded"]
MAX_BYTES = 200_000_000
_CHUNK = 256 * 1024  # bytes
_MAX_TEXT, _MAX_DETAILS = 100_000, 4_000_000  # characters of one text, and of all failures
_MAX_RESULTS = 100  # failures and errors of one test whose texts are kept
_MAX_SUITES, _MAX_ELEMENTS = 100, 1000  # levels of nesting

# Runners write these characters into reports, though XML forbids them.
_CONTROLS = bytes(code for code in range(32) if code not in b"\t\n\r")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_UNFINISHED_COLOUR = re.compile(rb"\x1b(\[[0-9;]*+)?\Z")

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")
_UNLOADED = re.compile(
    r"collection failure|_FailedTest|suite failed to run|\[(build|setup) failed\]"
)
# A failed clean-up hides no test, so no later run can show that its entry was not one.
_CLEAN_UP = re.compile(
    r'"after (all|each)" hook|tearDown(Class|Module)\b|\b(classMethod|executionError|TestMain)$'
)
_MAY_FAIL = ("pytest.xfail", "todo")  # as the type of a <skipped>
_TEARDOWN = "failed on teardown"  # pytest then lists the test a second time


class Test(NamedTuple):
    """Hold the outcome of one test, and the text of its failure."""

    status: Status
    detail: str
    is_file: bool  # the runner saw only how a whole file ended


_PASSED = Test("passed", "", is_file=False)
_Entry = tuple[str, Test, bool]  # a test's name, the test, and whether it may be listed again


def read(reports: Collection[Path], root: Path, files: Collection[str]) -> dict[str, Test]:
    """Read the reports, or raise ValueError if one is not JUnit XML.

    `root` is removed from the names. An entry that is named after one of the project's `files`
    stands for that whole file.
    """
    collector = _Collector(root, files)
    for report in reports:
        _parse(report, collector)
    tests, seen = dict[str, Test](), dict[str, int]()
    for name, test, may_repeat in collector.take_entries():
        is_listed_twice = may_repeat and name in tests
        count = seen[name] = seen.get(name, 0) + (not is_listed_twice)
        tests[name if count == 1 else f"{name} #{count}"] = test
    return tests


def _parse(report: Path, collector: "_Collector") -> None:
    if report.stat().st_size > MAX_BYTES:
        raise ValueError(f"it has over {MAX_BYTES:,} bytes")
    parser, size, pending = XMLParser(target=collector), _CHUNK, b""
    try:
        with report.open("rb") as file:
            while chunk := file.read(size):
                chunk, pending = _cleaned(pending + chunk)
                parser.feed(chunk)
                # Expat scans an unfinished tag again with each chunk, so the chunks grow.
                size = _CHUNK if collector.end_chunk() else size * 2
        parser.feed(pending.translate(None, _CONTROLS))
        parser.close()
    except (ParseError, LookupError) as error:
        raise ValueError(str(error)) from None


def _cleaned(chunk: bytes) -> tuple[bytes, bytes]:
    """Remove colours and control characters, and split off a colour that the chunk cuts short."""
    unfinished = _UNFINISHED_COLOUR.search(chunk)
    cut = unfinished.start() if unfinished else len(chunk)
    return _COLOUR.sub(b"", chunk[:cut]).translate(None, _CONTROLS), chunk[cut:]


def _shortened(text: str) -> str:
    """Drop the middle of a long text, apart from the words by which a teardown is recognised."""
    if len(text) <= _MAX_TEXT:
        return text
    half, middle = _MAX_TEXT // 2, f"... {_TEARDOWN} ..." if _TEARDOWN in text else "..."
    return f"{text[:half]}\n[{middle}]\n{text[-half:]}"


@dataclass(slots=True)
class _Text:
    """Hold the text of an element, up to its first child."""

    message: str = ""
    content: str = ""


@dataclass(slots=True)
class _Suite:
    names: list[str]  # from the outermost suite to this one
    declared: str  # how many tests it says that it has
    entries: list[_Entry] = field(default_factory=list)

    def lists_reruns(self) -> bool:
        """Say whether it has more entries than tests, and no more names than tests."""
        count = int(self.declared[:18]) if self.declared.isdecimal() else len(self.entries)
        return count < len(self.entries) and len({entry[0] for entry in self.entries}) <= count


@dataclass(slots=True)
class _Case:
    """Hold a <testcase> element while it is being parsed."""

    suite: _Suite
    attributes: dict[str, str]
    has_failed: bool = False
    is_skipped: bool = False
    is_optional: bool = False
    is_unloaded: bool = False
    results: list[_Text] = field(default_factory=list)
    output: dict[str, _Text] = field(default_factory=dict)

    def add_result(self, tag: str, message: str, kind: str) -> _Text:
        self.is_optional |= tag == "skipped" and kind in _MAY_FAIL
        self.is_skipped |= tag == "skipped"
        self.has_failed |= tag != "skipped"
        self.is_unloaded |= bool(_UNLOADED.search(message))
        result = _Text(_shortened(message))
        if len(self.results) < _MAX_RESULTS:
            self.results.append(result)
        return result

    def detail(self) -> str:
        """Join the texts of the failures, and those of their messages that add something."""
        texts = [result.content.strip() for result in self.results]
        joined, messages = "".join(texts), (result.message for result in self.results)
        extra = [text for text in messages if text.strip().partition("\n")[0] not in joined]
        detail = "\n".join([*extra, *texts]).strip()
        if len(detail) < 20:  # as with CTest, which says only that it failed
            out, err = (self.output.get(tag, _Text()) for tag in ("system-out", "system-err"))
            detail = f"{detail}\n{out.content}{err.content}".strip()
        return _shortened(detail)

    def test(self, name: str, is_file: bool) -> Test:
        if name == "pytest":  # it writes a case with no name for the test in which it was stopped
            return Test("unloaded", "pytest was stopped in the middle of a test.", is_file=False)
        if self.is_optional:
            return Test("optional", "", is_file)
        if self.has_failed:
            is_stand_in = _UNLOADED.search(name) or _CLEAN_UP.search(name)
            is_unloaded = is_file or self.is_unloaded or is_stand_in
            return Test("unloaded" if is_unloaded else "failed", self.detail(), is_file)
        if self.is_skipped or self.attributes.get("status") in ("disabled", "notrun"):
            return Test("skipped", "", is_file)
        return Test("passed", "", is_file) if is_file else _PASSED


class _Collector:
    """Collect tests from an XML parser's calls of `start`, `data` and `end`, without a tree."""

    def __init__(self, root: Path, files: Collection[str]) -> None:
        self._root, self._files = f"{root}/", files
        self._suites: list[_Suite] = []
        self._open: list[_Suite | _Case | None] = []  # the elements around the parser's position
        self._case: _Case | None = None
        self._text: _Text | None = None  # where character data goes, if it is wanted
        self._pieces: list[str] = []
        self._characters_left, self._has_advanced = _MAX_DETAILS, False
        self.data = self._pieces.append  # called for every line, so it must be quick

    def take_entries(self) -> Iterator[_Entry]:
        """Yield and forget the tests, each suite's own before those of the suites in it."""
        for suite in self._suites:
            lists_reruns = suite.lists_reruns()
            suite.entries.reverse()
            while suite.entries:
                name, test, failed_teardown = suite.entries.pop()
                yield name, test, failed_teardown or lists_reruns

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._end_text()
        if not self._open:
            self._start_report(tag, attributes)
        elif len(self._open) > _MAX_ELEMENTS:
            raise ValueError(f"its elements nest over {_MAX_ELEMENTS:,} deep")
        elif self._case:
            self._start_in_case(self._case, tag, attributes)
        elif not isinstance(suite := self._open[-1], _Suite):
            self._open.append(None)
        elif tag == "testsuite":
            self._start_suite([*suite.names, attributes.get("name", "")], attributes)
        else:  # Node puts tests beside suites, at any level
            self._case = _Case(suite, attributes) if tag == "testcase" else None
            self._open.append(self._case)

    def end(self, tag: str) -> None:
        self._end_text()
        if isinstance(element := self._open.pop(), _Case):
            element.suite.entries.append(self._entry(element))
            self._case = None

    def end_chunk(self) -> bool:
        """Store the pending text, and return whether the parser passed anything on."""
        has_advanced, self._has_advanced = self._has_advanced or bool(self._pieces), False
        self._store_text()
        return has_advanced

    def _start_report(self, tag: str, attributes: dict[str, str]) -> None:
        if tag not in ("testsuites", "testsuite"):
            raise ValueError("it does not begin with <testsuites> or <testsuite>")
        self._start_suite([attributes.get("name", "")] if tag == "testsuite" else [], attributes)

    def _start_suite(self, names: list[str], attributes: dict[str, str]) -> None:
        if len(names) > _MAX_SUITES:
            raise ValueError(f"its suites nest over {_MAX_SUITES} deep")
        names = [name.replace(self._root, "") for name in names]
        self._suites.append(suite := _Suite(names, attributes.get("tests", "")))
        self._open.append(suite)

    def _start_in_case(self, case: _Case, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("failure", "error", "skipped"):
            self._text = case.add_result(tag, *(attributes.get(k, "") for k in ("message", "type")))
        elif tag in ("system-out", "system-err") and self._open[-1] and tag not in case.output:
            self._text = case.output[tag] = _Text()
        self._open.append(None)

    def _store_text(self) -> None:
        if self._text:
            self._text.content = _shortened(self._text.content + "".join(self._pieces))
        self._pieces.clear()

    def _end_text(self) -> None:
        if self._pieces:
            self._store_text()
        self._text, self._has_advanced = None, True

    def _entry(self, case: _Case) -> _Entry:
        group = case.attributes.get("classname", "").replace(self._root, "")
        own = case.attributes.get("name", "").replace(self._root, "")
        name = " > ".join(dict.fromkeys(filter(None, (*case.suite.names, group, own))))
        name = _ADDRESS.sub("…", name) if " at 0x" in name else name
        test = case.test(name, own in self._files)
        kept = test._replace(detail="") if test.detail and self._characters_left <= 0 else test
        self._characters_left -= len(test.detail)
        return name.removeprefix("pytest > "), kept, _TEARDOWN in test.detail
