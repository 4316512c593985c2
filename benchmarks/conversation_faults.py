"""Strike the conversations of `improve`, and compare each run with an undisturbed one.

    python benchmarks/conversation_faults.py [--runs 24] [--first 0]

Two conversations start from the baseline, their wins are merged, and a fresh one reaches the
target. A fault is aimed within an experiment, while that is measured, or between two, while the
model works. Every fourth run has an outside agent, which calls `branchwise-measure`.
"""

import contextlib
import json
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from fault_jobs import ADD, COUNTING_AGENT, PARTS, TARGET, reply_in_conversation
from faults import Case, begin_campaign, play

from branchwise.engine.journal.history import History

PHASES = WITHIN, BETWEEN = "within an experiment", "between experiments"
FAULTS = ("kill", "kill", "ctrl-c", "kill", "full disk")


def phases_in(records):
    """Say for each record that does not depend on timing which work it has ended."""
    found, experiments = [], set()
    for record in records:
        if record["kind"] == "begin" and record.get("brief", {}).get("extra") == "measure":
            experiments.add(record["step"])
            found.append(BETWEEN)
        elif record["kind"] in ("receipt", "finish") and record["step"]:
            found.append(WITHIN if record["step"] in experiments else BETWEEN)
    return found


class ConversationCase(Case):
    def __init__(self, seed, top, undisturbed):
        self.is_outside, self.undisturbed = seed % 4 == 3, undisturbed
        super().__init__(seed, top)

    def choose(self):
        self.faults = [FAULTS[self.seed % 5], *self.rng.sample(FAULTS, self.rng.randint(0, 2))]
        self.phase = PHASES[(self.seed + self.seed // 4) % 2]
        self.job, self.strategy, self.workers = "improve", "conversations", 1
        self.budget = {"nodes": 12, "calls": 40, "tokens": 400_000}

    def script(self, body):
        time.sleep(0.02)
        return reply_in_conversation(body)

    def command(self):
        return [
            "-m", "branchwise", "improve", "--goal", "More.", "--maximize", "--target", TARGET,
            "--metric", f"echo >> {self.log}; {ADD} {' '.join(PARTS)}", "--edit", "*.txt",
            "--allow-write", self.log, *["--agent-command", COUNTING_AGENT] * self.is_outside,
        ]  # fmt: skip

    def phases(self):
        lines = self.journal().split("\n")[:-1] if self.size() else []
        return phases_in(map(json.loads, lines))

    def suffer(self, fault, stack):
        """Let the fault strike while a chosen record of the undisturbed run is the next."""
        due = self.undisturbed[self.is_outside]["phases"] if fault else []
        ahead = [n for n in range(len(self.phases()) + 1, len(due)) if due[n] == self.phase]
        target, size = self.rng.choice(ahead or [0]), self.size()
        process, _ = self.start_for(fault, stack)
        while fault and process.poll() is None:
            if size != (size := self.size()) and len(self.phases()) >= target:
                break
            time.sleep(0.002)
        with contextlib.suppress(ProcessLookupError):
            if fault == "full disk" and process.poll() is None:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (self.size() + 20, -1))
        if self.strike(fault, process, None) and fault:
            self.landed.update([fault, *due[len(self.phases()) :][:1]])
        self.phase = self.rng.choice(PHASES)

    def outcome(self):
        history = History.read(self.run)
        tree = [
            (n.parent and n.parent.id, n.also, n.score, n.state["branch"].rpartition("/")[2])
            for n in history.tree.nodes[1:]
        ]
        ending = {name: history.end[name] for name in ("status", "stop_reason", "best")}
        return {"tree": tree, "experiments": history.charged, **ending}

    def readings(self):
        return len(self.log.read_text())

    def check_outcome(self):
        self.check_spending(History.read(self.run))
        undisturbed = self.undisturbed[self.is_outside]
        for name, value in self.outcome().items():
            assert value == undisturbed[name], f"the {name} differs: {value}"
        asked = {json.dumps(body["messages"]) for body in self.server.requests}
        assert len(asked) == undisturbed["requests"], "a conversation did not go on word for word"
        # A resume checks the baseline, and repeats the reading that was under way.
        redone = self.readings() - undisturbed["readings"]
        assert 0 <= redone <= 2 * len(self.faults), f"{redone} more readings were taken"

    def features(self):
        return Counter()


def undisturbed_run(is_outside):
    with tempfile.TemporaryDirectory() as folder:
        case = ConversationCase(3 * is_outside, Path(folder), None)
        with case.server, contextlib.ExitStack() as stack:
            case.suffer(None, stack)
        run = case.outcome() | {"phases": case.phases(), "readings": case.readings()}
    assert (run["status"], run["stop_reason"]) == ("improved", "target")
    assert is_outside or any(also for _, also, _, _ in run["tree"]), "nothing was merged"
    return run | {"requests": len(case.server.requests)}


if __name__ == "__main__":
    seeds = begin_campaign(__doc__, 24)
    with ThreadPoolExecutor(2) as pool:
        make = partial(ConversationCase, undisturbed=list(pool.map(undisturbed_run, (False, True))))
        total = sum(pool.map(partial(play, make=make), seeds), Counter())
    broken = total.pop("broken", 0)
    phases = ", ".join(f"{phase} {total.pop(phase, 0)}" for phase in PHASES)
    print("Faults that struck:", ", ".join(f"{name} {count}" for name, count in total.items()))
    print(f"Where they struck: {phases}")
    print(f"{len(seeds) - broken} passed, {broken} failed", flush=True)
    sys.exit(bool(broken))
