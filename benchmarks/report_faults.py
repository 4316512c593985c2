"""Strike `solve --check` as it works from a bug report, and compare it with an undisturbed run.

    python benchmarks/report_faults.py [--runs 23] [--first 0]

fault_jobs.py scripts the attempts. Cross-checks, confirmations and second looks are short, and run
between steps, so faults are aimed. The undisturbed run lists the results that the journal gets, in
order, and a fault strikes while a chosen one is the next. Runs have one worker, since the tree
depends on timing with more.
"""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from fault_jobs import (
    ATTEMPTS,
    PROJECT,
    REPORT,
    RIGHT_FIX,
    is_review,
    program,
    reply_to_report,
)
from faults import TROUBLE, Case, begin_campaign, play
from scripted import error

from branchwise.engine.journal.history import History

PHASES = STEP, CROSS_CHECK, CONFIRMATION, LOOK = (
    "step",
    "cross-check",
    "confirmation",
    "second look",
)
END = "after the last result"
OF_SERVER = TROUBLE | {"outage": [error(401, "The key has expired")] * 20}
# The first fault of each run, in turn. CI makes only the first few runs.
AIMS = [
    ("outage", LOOK),
    *(("kill", phase) for phase in (CROSS_CHECK, CONFIRMATION, LOOK)),
    ("full disk", CROSS_CHECK),
    ("ctrl-c", CONFIRMATION),
    ("full disk", LOOK),
    ("stop", LOOK),
    ("ctrl-c", CROSS_CHECK),
    ("full disk", CONFIRMATION),
    ("ctrl-c", LOOK),
    *((fault, STEP) for fault in ("outage", "kill", "ctrl-c", "full disk")),
    *((fault, LOOK) for fault in TROUBLE),
    *((fault, phase) for fault in ("stop", "lost worker") for phase in (CROSS_CHECK, CONFIRMATION)),
    ("second writer", CONFIRMATION),
]
LATER_FAULTS = ("kill", "ctrl-c", "full disk", "outage")
MOST_REDONE = 10  # claims in one piece of work, which is lost if a fault strikes it


class Result(NamedTuple):
    """A piece of work that the journal has recorded, and that no resume may do again."""

    phase: str
    name: str
    is_call: bool = False


class Undisturbed(NamedTuple):
    results: list[Result]
    outcome: dict
    claims: int  # how many of them were checked


def results_in(records):
    found, is_in_step, is_looking = [], False, False
    for record in records:
        kind, name = record["kind"], record.get("name", "")
        is_in_step = kind == "begin" or (is_in_step and kind != "finish")
        is_looking = is_looking or "/review-" in record.get("key", "")
        between = CONFIRMATION if name.startswith("confirmation") else CROSS_CHECK
        phase = STEP if is_in_step else LOOK if is_looking else between
        if kind == "receipt" and (is_in_step or is_looking):
            found.append(Result(phase, record["what"], "request" in record))
        elif kind == "finish":
            found.append(Result(STEP, f"step {record['step']}"))
        elif name.startswith(("check ", "test ", "confirmation ", "reviews ")):
            found.append(Result(phase, name))
            is_looking = is_looking and not name.startswith("reviews ")
    return found


class ReportCase(Case):
    def __init__(self, seed, top, undisturbed=None):
        self.undisturbed, self.target = undisturbed, 0
        super().__init__(seed, top)

    def choose(self):
        fault, self.phase = AIMS[self.seed % len(AIMS)]
        self.faults = [fault, *self.rng.sample(LATER_FAULTS, self.rng.randint(0, 2))]
        self.job, self.strategy, self.workers = "report", "adaptive", 1
        # A second look needs room for one more attempt. The calls have room for a few lost ones.
        self.budget = {"nodes": len(ATTEMPTS) + 1, "calls": 24, "tokens": 200_000}

    def create_project(self):
        (self.work / "tests").mkdir()
        for name, text in PROJECT.items():
            (self.work / name).write_text(text)
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            self.git(*arguments)
        (self.work / "notes.txt").write_text("This is not committed.\n")

    def command(self):
        return [
            "-m", "branchwise", "solve", REPORT, "--check", "sh check.sh",
            "--holdout", "sh holdout.sh", "--edit", "double.sh", "--allow-write", self.log,
            "--env", f"LOG={self.log}",
        ]  # fmt: skip

    def records(self):
        lines = self.journal().split("\n")[:-1] if self.size() else []
        return list(map(json.loads, lines))

    def progress(self):
        return len(results_in(self.records()))

    def script(self, body):
        records = self.records()
        if self.trouble and len(results_in(records)) >= self.target:
            return self.trouble.pop()
        step = max(record["step"] for record in records if record["kind"] == "begin")
        return reply_to_report(body, step) if step in ATTEMPTS else error(401, "Too many steps")

    def aim(self, fault):
        """Choose the result that is to be under way. Only a call can meet a server's trouble."""
        ahead = list(enumerate(self.undisturbed.results))[max(1, self.progress()) :]
        ahead = [(n, result) for n, result in ahead if result.is_call or fault not in OF_SERVER]
        phases = sorted({result.phase for _, result in ahead})
        if not phases:
            return len(self.undisturbed.results)
        phase, self.phase = self.phase or self.rng.choice(phases), None
        return self.rng.choice([n for n, result in ahead if result.phase == phase])

    def suffer(self, fault, stack):
        self.target = self.aim(fault) if fault else 0
        self.trouble += OF_SERVER.get(fault, [])
        size, reached = self.size(), -1  # A resume is not struck before it has written a record.
        process, dask = self.start_for(fault, stack)
        while fault and process.poll() is None and reached < self.target:
            time.sleep(0.002)
            if size != (size := self.size()):
                reached = self.progress()
        if fault and fault not in OF_SERVER:
            time.sleep(self.rng.random() * 0.02)
            reached = self.progress()
        with contextlib.suppress(ProcessLookupError):
            if fault == "full disk" and process.poll() is None:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (self.size() + 20, -1))
        if fault == "stop":
            self.stop(process)
        landed = self.strike(fault, process, dask)
        if fault in OF_SERVER:
            landed, reached = len(self.trouble) < len(OF_SERVER[fault]), self.target
        elif fault in ("kill", "ctrl-c", "full disk"):
            reached = self.progress()
        if fault and landed:
            ahead = self.undisturbed.results[reached:]
            self.landed.update([fault, ahead[0].phase if ahead else END])
        self.trouble.clear()
        if process.returncode in (0, 1):
            self.check_success(fault)

    def stop(self, process):
        """Send `steer --stop`, and hold the run meanwhile, since the command is slow to start."""
        process.send_signal(signal.SIGSTOP)
        command = [sys.executable, "-m", "branchwise", "steer", self.run, "--stop"]
        subprocess.run(command, cwd=self.work, check=True, capture_output=True, timeout=60)
        process.send_signal(signal.SIGCONT)

    def check_success(self, fault):
        """Hold each success to its evidence, even one that a fault has brought forward."""
        end = History.read(self.run).end
        if end["status"] != "self_tested":
            assert fault == "stop", f"it ended as {end['status']} after {fault}"
            return
        evidence, fix = end["evidence"], self.git("show", f"{end['commit']}:double.sh")
        assert fix != program(ATTEMPTS[3][0]), "a patch that fails the holdout was returned"
        (returned,) = (test for test in evidence["tests"] if test["is_returned"])
        assert end["best"] in returned["passed_by"]
        is_doubted = any("no second look" in doubt for doubt in evidence["doubts"])
        is_reviewed = end["best"] in evidence["reviewed"]
        assert fault == "stop" or is_reviewed != is_doubted, f"the doubts are {evidence['doubts']}"

    def outcome(self):
        """Describe the tree, the result and its evidence. Commits differ by their dates."""
        history = History.read(self.run)

        def files(commit):
            return self.git("rev-parse", f"{commit}^{{tree}}")

        end = history.end
        return {
            "tree": [
                (n.parent and n.parent.id, n.action, n.score, n.error, files(n.state["branch"]))
                for n in history.tree
            ],
            "branch": (end["branch"].rpartition("/")[2], files(end["branch"])),
            "branches": [ref.rpartition("/")[2] for ref in self.git("for-each-ref").splitlines()],
        } | {name: end[name] for name in ("status", "stop_reason", "best", "warnings", "evidence")}

    def claims(self):
        return len(self.log.read_text().splitlines())

    def check_outcome(self):
        self.check_spending(History.read(self.run))
        for name, value in self.outcome().items():
            assert value == self.undisturbed.outcome[name], f"the {name} differs: {value}"
        pairs = zip_longest(results_in(self.records()), self.undisturbed.results)
        for number, (done, due) in enumerate(pairs):
            assert done == due, f"result {number} is {done}, and not {due}"
        redone = self.claims() - self.undisturbed.claims
        assert 0 <= redone <= MOST_REDONE * len(self.faults), f"{redone} more claims were checked"

    def features(self):
        return Counter()


def undisturbed_run():
    """Make the run that the others must match, and check that it goes through every phase."""
    with tempfile.TemporaryDirectory() as folder:
        case = ReportCase(0, Path(folder))
        with case.server, contextlib.ExitStack() as stack:
            case.suffer(None, stack)
        run = Undisturbed(results_in(case.records()), case.outcome(), case.claims())
        fix = case.git("show", f"{History.read(case.run).end['branch']}:double.sh")
    evidence = run.outcome["evidence"]
    attempts = [body for body in case.server.requests if not is_review(body)]
    assert [parent for parent, *_ in run.outcome["tree"]] == [None, 0, 1, 0, 0, 0, 4]
    assert len(attempts[2]["messages"]) > len(attempts[1]["messages"]), "2 did not continue 1"
    assert len({tuple(test["passed_by"]) for test in evidence["tests"]}) > 2, "no patches disagree"
    assert [patch["node"] for patch in evidence["patches"] if patch["fault"]] == [3]
    assert (evidence["reviewed"], run.outcome["branch"][0]) == ([4, 6], "6-tested")
    assert (run.outcome["status"], fix) == ("self_tested", program(RIGHT_FIX))
    assert {result.phase for result in run.results} == {*PHASES}
    return run


if __name__ == "__main__":
    seeds = begin_campaign(__doc__, len(AIMS))
    make = partial(ReportCase, undisturbed=undisturbed_run())
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(min(2, cores)) as pool:
        total = sum(pool.map(partial(play, make=make), seeds), Counter())
    broken = total.pop("broken", 0)
    phases = ", ".join(f"{phase} {total.pop(phase, 0)}" for phase in (*PHASES, END))
    print("Faults that struck:", ", ".join(f"{name} {count}" for name, count in total.items()))
    print(f"Where they struck: {phases}")
    print(f"{len(seeds) - broken} passed, {broken} failed", flush=True)
    sys.exit(bool(broken))
