"""What the page says of one node: why it failed, its figures and its branch."""

import json

import pytest
from playwright.sync_api import expect
from projects import ADD_ONE, improving, in_steps, no_debugging, printing, project
from support import ROOT, cli, tree_of

from branchwise import search
from branchwise.report.format import number

pytestmark = pytest.mark.slow

CHECK = """for n in $(seq 600); do
  if [ $n = 300 ] && [ $(cat value.txt) != GOOD ]; then echo "FAIL test_$n: 2 is not 3"; status=1
  else echo "PASSING"; fi
done; echo "600 tests ran"; exit ${status:-0}
"""


@pytest.mark.parametrize(
    ("job", "passing"),
    [
        ("improve", "test_$n: fine, and within its time"),
        ("improve", "ok $n - it reports an error: no such file"),
        ("solve", "test_$n: fine, and within its time"),
    ],
)
def test_the_one_failure_among_600_tests_is_stored_and_shown(job, passing, report):
    check, flags = CHECK.replace("PASSING", passing), ["--run-dir", "../run"]
    if job == "improve":
        project(**{"check.sh": check.replace("GOOD", "10")})
        cli(*improving(*no_debugging(), "--check", "sh check.sh", *flags), code=None)
    else:
        project(**{"check.sh": check.replace("GOOD", "99")})
        flags += ["--agent-command", ADD_ONE, "--budget-nodes", 1]
        cli("solve", "Raise the value.", "--check", "sh check.sh", *flags, code=None)
    assert "FAIL test_300: 2 is not 3" in tree_of("../run")[1].data["output"]
    error = report("../run", link="#node-1").locator("#node pre.error").inner_text()
    assert "FAIL test_300: 2 is not 3" in error.split("\n")[:4]
    assert "no such file" not in error


def test_a_nodes_cases_fit_a_phone(report):
    name = "tests/benchmarks/test_parser.py::test_a_long_document_with_tables[large]"
    before, after = ({"score": score, "cases": {name: score, "b": 1}} for score in (123456, 129258))
    cli(*printing(json.dumps(before), json.dumps(after)), code=None)
    table = report(link="#node-1", width=390).locator("#node .wide", has_text="Case")
    expect(table).to_contain_text("+4.7% worse")
    assert table.evaluate("(table) => table.scrollWidth <= table.clientWidth")
    assert table.page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_script_writes_numbers_as_the_terminal_does(report):
    scores = [4321000.0, 4321000.4, 1234566.5, 999999.5, 0.1015625, -0.00001234, 0.0001, 2e16, 0.0]
    scores += [12.5, 99999.95, 0.0000999999999, 123456789012.25, 1e-300, -7.0]
    states = list(range(len(scores)))
    search(-1, lambda n: [] if n.depth else states, lambda n: scores[n.state], run_dir="run")
    page = report("run")
    for node in tree_of("run").nodes[1:]:
        page.evaluate("(id) => (location.hash = `node-${id}`)", node.id)
        heading = page.locator("#node h2")
        expect(heading).to_contain_text(f"#{node.id} ·")
        assert heading.inner_text().endswith(f"score {number(node.score)}")


def test_a_deleted_branch_is_not_named(report):
    project()
    agent = in_steps("echo 5 > value.txt", "echo 20 > value.txt")
    cli(*improving(*no_debugging(), "--run-dir", "../run", agent=agent, nodes=2))
    loser, winner = (node.state["branch"] for node in tree_of("../run").nodes[1:])
    cli("clean", "../run")
    page = report("../run", link="#node-1")
    expect(page.locator("#node")).to_contain_text("its branch has been deleted")
    expect(page.locator("#node")).not_to_contain_text(loser)
    page.locator("#search").fill("#2")
    expect(page.locator("#node")).to_contain_text(winner)


def test_the_measurements_are_right_below_the_score(report):
    stored = ROOT / "tests/fixtures/format-1/ended/improve"
    panel = report(stored, link="#node-0").locator("#node")
    figures = panel.locator(".heading:has(h2) + .figures").inner_text()
    assert figures and figures in cli("show", stored, "--node", 0).stdout
