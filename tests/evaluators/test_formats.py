"""What the real runners have written, as it is read."""

import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT

from branchwise.evaluators.tests import formats
from branchwise.evaluators.tests.recording import Recorder

RECORDED = ROOT / "tests/fixtures/runners"


def read(reader, text):
    Path("report").write_text(text)
    return reader(Path("report"), Path("/top"))


def statuses(report):
    return {name: test.status for name, test in report.tests.items()}


def test_go():
    report = formats.go_json(RECORDED / "go.jsonl", Path("/top"))
    assert statuses(report) == {
        "ex/add > TestZero": "passed",
        "ex/add > TestAdd/1": "passed",
        "ex/add > TestAdd/-1": "failed",
        "ex/add > TestAdd": "failed",
        "ex/add > TestSkip": "skipped",
        "ex/add/broken": "unloaded",
        "ex/add/main": "unloaded",
    }
    assert report.is_finished
    assert 'got <-1> "é"' in report.tests["ex/add > TestAdd/-1"].detail


def test_a_go_package_that_exits_early_has_not_passed():
    report = read(formats.go_json, '{"Action":"pass","Package":"p"}\n')
    assert statuses(report) == {"p": "skipped"}
    assert not read(formats.go_json, '{"Action":"run","Package":"p","Test":"T"}\n').is_finished


@pytest.mark.parametrize("is_quiet", [0, 1])
def test_gos_usual_output_is_restored(is_quiet):
    program = Path(formats.__file__).with_name("hooks") / "go_output.awk"
    command = ["awk", "-v", f"is_quiet={is_quiet}", "-f", program, RECORDED / "go.jsonl"]
    output = subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})
    assert '    add_test.go:4: got <-1> "é"\n' in output
    assert "FAIL\tex/add/broken [build failed]\n" in output
    assert ("--- PASS: TestZero" in output) != is_quiet


def test_cargo_with_a_test_that_prints_like_a_runner():
    report = formats.libtest(RECORDED / "cargo.txt", Path("/top"))
    assert statuses(report) == {
        "add src/lib.rs > tests::panics": "passed",
        "add src/lib.rs > tests::adds": "failed",
        "add src/lib.rs > tests::slow": "skipped",
        "it tests/it.rs > zero": "passed",
        "add docs > src/lib.rs - add": "failed",
    }
    assert report.is_finished
    assert "left: -1" in report.tests["add src/lib.rs > tests::adds"].detail


def test_a_cargo_target_that_exits_early_does_not_hide_the_next():
    text = (RECORDED / "cargo.txt").read_text()
    cut = text[: text.index("\nfailures:")] + text[text.index("     Running tests/it.rs") - 1 :]
    report = read(formats.libtest, cut)
    assert list(report.tests) == ["it tests/it.rs > zero", "add docs > src/lib.rs - add"]
    assert not report.is_finished


def test_ctests_report_and_its_output_agree():
    report = formats.ctest_junit(RECORDED / "ctest.xml", Path("/top"))
    printed = formats.ctest_output(
        "1/4 Test #1: zero .............................   Passed    0.01 sec\n"
        "2/4 Test #2: two ..............................***Failed    0.00 sec\n"
        "3/4 Test #3: skip .............................***Skipped   0.00 sec\n"
        "4/4 Test #4: off ..............................***Not Run (Disabled)   0.00 sec\n"
    )
    wanted = {"zero": "passed", "two": "failed", "skip": "skipped", "off": "skipped"}
    assert statuses(report) == statuses(printed) == wanted
    assert "add: PASS" in report.output


def test_pytests_reruns_are_one_test_with_its_last_outcome():
    report = formats.junit_file(RECORDED / "pytest-reruns.xml", Path("/top"))
    assert list(statuses(report).values()) == ["passed", "failed", "passed"]


def test_events_that_make_no_sense_are_passed_over():
    lines = [
        '["failed", "/top/a", "x"]',
        '["passed", "/top/a", ""]',
        '[{}, "b", ""]',
        "[" * 9999,
        "7",
    ]
    report = read(formats.events, "\n".join(lines))
    assert (statuses(report), report.is_finished) == ({"a": "passed"}, False)


def recorder(*files):
    return Recorder(Path.cwd() / "hooks", Path.cwd(), Path("/top"), files)


def test_several_runs_of_a_runner_stay_apart_and_a_link_is_no_report():
    (reports := Path("hooks/reports")).mkdir(parents=True)
    for number, status in [(10, "failed"), (9, "passed")]:
        (reports / f"pytest.{number}").write_text(f'["{status}", "t > a", ""]\n["end"]\n')
    Path("private").write_text('["failed", "private", ""]\n')
    (reports / "pytest.11").symlink_to(Path("private").absolute())
    recorded = recorder("a.py").read("")
    assert statuses(recorded) == {"t > a": "passed", "t > a (run 2)": "failed"}
    assert (recorded.runners, recorded.unfinished) == (["pytest"], [])


def test_only_a_modules_own_reports_are_read_and_none_that_is_committed():
    folders = ["core", "core/src/test/resources/sample", "committed"]
    reports = [f"{folder}/target/surefire-reports/TEST-a.xml" for folder in folders]
    for folder, report in zip(folders, map(Path, reports), strict=True):
        report.parent.mkdir(parents=True)
        report.write_text(f'<testsuite><testcase name="{folder}"/></testsuite>')
    recorded = recorder(*(f"{folder}/pom.xml" for folder in folders), reports[-1]).read("")
    assert (statuses(recorded), recorded.runners) == ({"core": "passed"}, ["mvn"])
