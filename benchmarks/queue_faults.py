"""Strike `solve --tasks` with kills and outages, while several workers share a budget of dollars.

    python benchmarks/queue_faults.py [--runs 24] [--first 0]

Each task wants a value of its own, and the scripted agent writes one at random. One task cannot be
solved, so the dollars always run out, and one has a check that cannot start. The bill is the
server's own, on which a call that it dropped costs the most that it could.
"""

import contextlib
import json
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fault_jobs import KEY, is_review
from faults import Case, begin_campaign, play
from report_faults import OF_SERVER
from scripted import answers_in, calling

from branchwise.engine.values import digest
from branchwise.runs.queue import task_runs
from branchwise.runs.stored import Stored

FAULTS = ("kill", "outage", "kill", "ctrl-c", "drop", "kill", "rate limit")
LEAST = {"easy": 13, "hard": 20, "impossible": 99}  # the value that each task wants
FROM_A_COMMIT = ("hard",)
BROKEN = {"instance_id": "broken", "problem_statement": "More.", "check": "no-such-program"}


class QueueCase(Case):
    def choose(self):
        first = FAULTS[self.seed % len(FAULTS)]
        self.faults = [first, *self.rng.sample(FAULTS, self.rng.randint(1, 2))]
        self.job, self.strategy, self.workers = "queue", "adaptive", self.rng.randint(2, 4)
        self.budget = {"usd": self.rng.randint(6, 10) / 1000, "nodes": 100}
        self.tasks, self.out = self.top / "tasks.json", self.top / "predictions.json"

    def create_project(self):
        (self.work / "value.txt").write_text("10\n")
        (self.work / "check.sh").write_text('[ "$(cat value.txt)" -ge "$1" ]\n')
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            self.git(*arguments)
        (self.work / "value.txt").write_text("12\n")  # and not committed
        base = {"base_commit": self.git("rev-parse", "HEAD").strip()}
        tasks = [
            {"instance_id": name, "problem_statement": f"Reach {n}.", "check": f"sh check.sh {n}"}
            | (base if name in FROM_A_COMMIT else {})
            for name, n in LEAST.items()
        ]
        tasks.insert(self.rng.randint(0, len(tasks)), BROKEN)
        self.tasks.write_text(json.dumps(tasks))

    def command(self):
        return ["-m", "branchwise", "solve", "--tasks", self.tasks, "--out", self.out]

    def script(self, body):
        time.sleep(0.02)
        with contextlib.suppress(IndexError):
            return self.trouble.pop()
        if answers_in(body) or is_review(body):
            return "It is done."
        return calling("write", path="value.txt", text=f"{body['seed'] % 30}\n")

    def journal(self):
        """Join the whole lines of every journal in the run."""
        texts = (path.read_text() for path in sorted(self.run.rglob("journal.jsonl")))
        return "".join(text[: text.rfind("\n") + 1] for text in texts)

    def suffer(self, fault, stack):
        """Start the queue, and let the fault strike soon after one of its next calls."""
        due = len(self.server.requests) + self.rng.randint(1, 4)
        process, _ = self.start_for(fault, stack)
        while fault and process.poll() is None and len(self.server.requests) < due:
            time.sleep(0.002)
        time.sleep(self.rng.random() * 0.2)
        self.trouble += OF_SERVER.get(fault, [])
        landed = self.strike(fault, process, None)
        if fault in OF_SERVER:
            landed = len(self.trouble) < len(OF_SERVER[fault])
        self.landed[fault] += bool(fault) and landed
        self.trouble.clear()
        self.check_bill()
        self.check_successes()

    def check_nothing_repeated(self, recorded, requests, logged):
        keys = (record["key"] for record in recorded if "request" in record)
        paid = {int(digest(f"{self.seed}/{key}"), 16) % 2**31 for key in keys}
        assert paid <= {body["seed"] for body in self.server.requests}
        assert not paid & {body["seed"] for body in requests}, "a recorded call was repeated"

    def task_runs(self):
        return {task.id: task for task in task_runs(Stored.read(self.run))}

    def check_bill(self):
        bill = sum(read + 2 * wrote for read, wrote in self.server.served) / 10**6
        charged = sum(task.usage.usd for task in self.task_runs().values())
        assert bill - 1e-9 <= charged <= self.budget["usd"] + 1e-9, f"${charged} for ${bill}"

    def value(self, commit):
        return int(self.git("show", f"{commit}:value.txt"))

    def check_successes(self):
        for name, task in self.task_runs().items():
            if task.run and task.run.status == "solved":
                value = self.value(task.run.end["commit"])
                assert value >= LEAST[name], f"{name} is called solved with {value}"

    def check_outcome(self):
        assert KEY not in self.journal()
        assert Stored.read(self.run).end["stop_reason"] == "budget_usd"
        tasks = self.task_runs()
        errors = {name: task.error for name, task in tasks.items() if task.error}
        assert errors.keys() == {"broken"}, f"these tasks failed: {errors}"
        attempts = {name: tasks[name].attempts for name in LEAST}
        assert min(attempts.values()) > 0 or max(attempts.values()) < 3, f"unfair: {attempts}"
        for row in json.loads(self.out.read_text()):
            if row["status"] == "solved":
                value = self.value(tasks[row["instance_id"]].run.end["commit"])
                start = 10 if row["instance_id"] in FROM_A_COMMIT else 12
                assert f"\n-{start}\n+{value}\n" in row["model_patch"], row

    def check_advice(self):
        pass

    def features(self):
        tasks = self.task_runs().values()
        solved = sum(bool(task.run) and task.run.status == "solved" for task in tasks)
        attempts = sum(task.attempts for task in tasks)
        return Counter(calls=len(self.server.served), attempts=attempts, successes=solved)


if __name__ == "__main__":
    seeds = begin_campaign(__doc__, 24)
    with ThreadPoolExecutor(2) as pool:
        total = sum(pool.map(partial(play, make=QueueCase), seeds), Counter())
    broken = total.pop("broken", 0)
    struck = ", ".join(f"{name} {total.pop(name, 0)}" for name in dict.fromkeys(FAULTS))
    print(f"Faults that struck: {struck}")
    print("The runs held:", ", ".join(f"{name} {count}" for name, count in total.items()))
    print(f"{len(seeds) - broken} passed, {broken} failed", flush=True)
    sys.exit(bool(broken))
