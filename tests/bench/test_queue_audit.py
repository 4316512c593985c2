"""The checks of `benchmarks/queue_replay.py` notice each promise that is broken."""

import json

import pytest
from queue_audit import Audit

ANSWER = 'return "the true fix"'
CLEAN = {"prompt": [], "files": [], "objects": []}


class Night:
    """Write what a queue of the tasks `a` and `b`, and its agent, would leave."""

    def __init__(self, top):
        self.run, self.log, self.calls = top / "run", top / "log", 0
        tasks = [{"id": name, "answers": {"lines": [ANSWER], "objects": []}} for name in "ab"]
        self.audit = Audit(top, self.run, self.log, tasks)
        self.record(self.run, kind="run")

    def record(self, folder, **fields):
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "journal.jsonl", "a") as file:
            print(json.dumps(fields), file=file)

    def attempt(self, task, step, found=CLEAN, is_recorded=True):
        number, self.calls = len([*self.log.glob(f"{task}/*")]), self.calls + 1
        (entry := self.log / task / str(number)).mkdir(parents=True)
        (entry / "started").write_text(str(self.calls))
        (entry / "found.json").write_text(json.dumps(found))
        if is_recorded:
            folder, said = self.run / f"tasks/1-{task}", f"Recorded attempt {number + 1} changes x."
            self.record(folder, kind="receipt", what="command", step=step, result={"text": said})
            self.record(folder, kind="finish", step=step)

    def faults(self, budget=9):
        return " ".join(self.audit.faults({"usage": {"calls": self.calls}}, budget))


@pytest.fixture
def night(tmp_path):
    night = Night(tmp_path)
    night.attempt("a", 1)
    night.attempt("a", 2, is_recorded=False)
    night.audit.note_kill()
    night.attempt("a", 2)
    return night


def test_only_a_run_that_a_kill_cut_off_may_be_made_again(night):
    assert not night.faults()
    night.attempt("b", 1, is_recorded=False)
    assert "in no journal" in night.faults()
    night.attempt("a", 1)
    assert "made 2 times" in night.faults()


def test_the_budget_and_the_order_are_checked(night):
    assert "ran 3 times" in night.faults(budget=2)
    night.attempt("a", 3)
    assert "a had a third attempt before ['b'] had a first" in night.faults()


def test_an_answer_is_noticed_in_a_workspace_and_in_a_journal(night):
    night.attempt("b", 1, found=CLEAN | {"files": ["instances.jsonl"]})
    night.record(night.run, kind="note", value=f"+    {ANSWER}\n")
    assert "found in its files" in night.faults()
    assert "journal.jsonl holds" in night.faults()
