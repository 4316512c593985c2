"""The names and statuses in a JUnit report, which stored runs hold, and its limits."""

import os
import tracemalloc
from pathlib import Path

import pytest

from branchwise.evaluators.tests import junit

REPORT = """<testsuites name="ignored">
<testsuite name="s">
  <testsuite name="s"><testcase name="twice"><skipped/></testcase></testsuite>
  <testcase name="twice"/>
  <properties><testcase name="no test"/></properties>
  <testcase classname="s" name="\x1b[1;31mcafé\x1b[0m\x00\x07 at 0x7f001234" status="notrun"/>
</testsuite>
<testcase name="/top/a.js"><failure message="exit 1"/><system-out>a &lt; b</system-out></testcase>
<testsuite name="pytest">
  <testcase classname="t" name="a"><failure message="no">assert 1 == 2 is why</failure></testcase>
  <testcase classname="t" name="a"><error message="failed on teardown with x"/></testcase>
  <testcase name="u"><error message="collection failure">E <![CDATA[<x>]]></error></testcase>
</testsuite>
</testsuites>"""
TESTS = [
    ("a.js", ("unloaded", "exit 1\na < b", True)),
    ("s > twice", ("passed", "", False)),
    ("s > café at …", ("skipped", "", False)),
    ("s > twice #2", ("skipped", "", False)),
    ("t > a", ("failed", "failed on teardown with x", False)),
    ("u", ("unloaded", "collection failure\nE <x>", False)),
]


def read(content):
    report = Path("report.xml")
    report.write_bytes(content if isinstance(content, bytes) else content.encode())
    return junit.read([report], Path("/top"), ["a.js"])


def failing(text, name="a"):
    return f'<testcase name="{name}"><failure>{text}</failure></testcase>'


@pytest.mark.parametrize("chunk", [1, 2, 5, 10_000])
@pytest.mark.parametrize(
    "content",
    [
        REPORT.encode(),
        REPORT.encode("utf-8-sig"),
        f'<?xml version="1.0" encoding="ISO-8859-1"?>{REPORT}'.encode("latin-1"),
    ],
    ids=["plain", "BOM", "Latin-1"],
)
def test_names_and_statuses_wherever_a_chunk_ends(content, chunk, monkeypatch):
    monkeypatch.setattr(junit, "_CHUNK", chunk)
    assert list(read(content).items()) == TESTS


def test_ascii_in_utf_16_without_a_bom():
    assert list(read(f"<testsuite>{failing('')}</testsuite>".encode("utf-16-le"))) == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no element found"),
        (REPORT[:-5], "unclosed token"),
        (REPORT.encode("utf-16"), "line 1"),
        ("<html/>", "does not begin with <testsuites>"),
        ('<?xml version="1.0" encoding="nope"?><testsuite/>', "unknown encoding"),
        ("<testsuite>" * 101, "suites nest over 100 deep"),
        ("<testsuite>" + "<a>" * 2000, "elements nest over 1,000 deep"),
    ],
    ids=["empty", "cut", "UTF-16", "HTML", "encoding", "suites", "elements"],
)
def test_what_is_no_report_is_refused(content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_an_oversized_report_is_refused_unread():
    Path("report.xml").touch()
    os.truncate("report.xml", junit.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over 200,000,000 bytes"):
        junit.read([Path("report.xml")], Path.cwd(), [])


def test_a_long_text_keeps_its_ends_and_is_never_whole_in_memory():
    filler = f"{'x' * 999}\n" * 10_000
    text = f"first{filler}failed on teardown{filler}last"
    Path("report.xml").write_text(f"<testsuite>{failing('')}{failing(text)}</testsuite>")
    tracemalloc.start()
    tests = junit.read([Path("report.xml")], Path.cwd(), [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(tests) == ["a"]
    assert (tests["a"].detail[:5], tests["a"].detail[-4:]) == ("first", "last")
    assert peak < len(text) / 4


def test_of_very_many_failures_the_later_ones_keep_only_their_status():
    cases = "".join(failing("x" * 90_000, name) for name in range(60))
    tests = read(f"<testsuite>{cases}</testsuite>")
    assert [test.status for test in tests.values()] == ["failed"] * 60
    assert (len(tests["0"].detail), tests["59"].detail) == (90_000, "")
