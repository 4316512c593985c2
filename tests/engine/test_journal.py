import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import result, until

from branchwise import MCTS, Budget, InputError, search

JOURNAL = Path("run/journal.jsonl")


def grow(nodes=5, start=1, **options):
    propose = lambda node: [node.state * 2, node.state * 2 + 1]
    return search(
        start, propose, lambda n: n.state % 5, budget=Budget(nodes), run_dir="run", **options
    )


@pytest.mark.slow
def test_a_journal_cut_at_any_byte_resumes_to_the_same_tree(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # thousands would take minutes
    whole, data = grow().tree.records(), JOURNAL.read_bytes()
    for size in range(len(data) + 1):
        JOURNAL.write_bytes(data[:size])
        assert grow().tree.records() == whole, size


@given(st.floats(0, 1), st.integers(1, 255))
def test_damage_is_refused_and_the_file_left_alone(place, flip):
    shutil.rmtree("run", ignore_errors=True)
    grow()
    content = bytearray(JOURNAL.read_bytes())
    content[int(place * (len(content) - 2))] ^= flip
    JOURNAL.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged at line|not a branchwise journal|newer than"):
        grow()
    assert JOURNAL.read_bytes() == content


@pytest.mark.parametrize("kind", ["run", "begin", "finish"])
def test_a_missing_line_is_noticed(kind):
    grow()
    lines = JOURNAL.read_text().splitlines(keepends=True)
    lines.remove(next(line for line in lines if json.loads(line)["kind"] == kind))
    JOURNAL.write_text("".join(lines))
    with pytest.raises(InputError, match=r"damaged|not a branchwise"):
        grow()


def test_a_newer_format_is_refused():
    grow()
    JOURNAL.write_text(JOURNAL.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        grow()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"start": 2}, "start"),
        ({"policy": MCTS()}, "policy"),
        ({"maximize": False}, "maximize"),
        ({"goal": 9}, "goal"),
    ],
)
def test_a_changed_problem_or_policy_is_refused(change, name):
    grow()
    before = JOURNAL.read_bytes()
    with pytest.raises(InputError, match=f"another {name}"):
        grow(**change)
    assert JOURNAL.read_bytes() == before
    assert len(grow(nodes=7).tree) == 8


def test_a_second_writer_is_refused_until_the_first_is_killed():
    program = (
        "import time, pathlib, branchwise\n"
        "def wait(node): pathlib.Path('waiting').touch(); time.sleep(100)\n"
        "branchwise.search(1, wait, lambda node: 1, run_dir='run')"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as first:
        try:
            until(Path("waiting").exists)
            with pytest.raises(InputError, match="Another process is writing"):
                grow()
            assert result("show", "run")["status"] == "running"
        finally:
            first.kill()
    assert result("show", "run")["stop_reason"] == "killed"
    assert len(grow().tree) == 6


def test_time_spent_carries_over_a_resume():
    import time

    def slow(node):
        time.sleep(0.1)
        return 0

    arguments = (0, lambda node: [node.state + 1], slow)
    first = search(*arguments, budget=Budget(seconds=0.35), run_dir="run")
    again = search(*arguments, budget=Budget(seconds=0.35), run_dir="run")
    assert (again.stop_reason, len(again.tree)) == ("budget_seconds", len(first.tree))
