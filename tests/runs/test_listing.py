import os
from pathlib import Path

import pytest
from support import cli, result, write

from branchwise import Budget, search
from branchwise.jobs import view_of
from branchwise.runs import listing


def grow(name, nodes, evaluate=lambda node: node.state):
    folder = f".branchwise/runs/{name}"
    search(0, lambda n: [n.state + 1], evaluate, budget=Budget(nodes), run_dir=folder)


def listed():
    return {run["name"]: (run["nodes"], run["status"]) for run in result("runs")["runs"]}


def test_only_a_journal_that_has_changed_is_read_again(monkeypatch):
    grow("one", 2)
    grow("two", 3)
    assert listed() == {"one": (2, "unsolved"), "two": (3, "unsolved")}
    grow("one", 5)
    read, really = [], listing.Stored.read
    monkeypatch.setattr(listing.Stored, "read", lambda f: read.append(f.name) or really(f))
    assert [run["nodes"] for run, _ in listing.listing(view_of, print)] == [5, 3]
    assert read == ["one"]


def test_a_run_that_is_going_and_one_that_is_renamed():
    seen = []
    grow("one", 1, lambda node: seen.append(listed()["one"][1]) or 0)
    assert seen == ["running", "running"]
    os.rename(".branchwise/runs/one", ".branchwise/runs/two")
    assert listed() == {"two": (1, "unsolved")}


@pytest.mark.parametrize("content", ["", "{", "[1]", '{"a": 1}', "null", b"\xff"])
def test_a_spoilt_listing_is_made_anew(content):
    grow("one", 2)
    write({".branchwise/listing.json": content})
    assert listed() == {"one": (2, "unsolved")}


def test_a_damaged_run_does_not_hide_the_others():
    grow("one", 2)
    grow("two", 2)
    listed()
    journal = Path(".branchwise/runs/two/journal.jsonl")
    journal.write_bytes(journal.read_bytes().replace(b"finish", b"finisj"))
    done = cli("runs")
    assert "damaged" in done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["RUN", "one"]
