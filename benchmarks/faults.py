"""A seeded campaign of faults over all jobs. After each run, it checks the five promises.

    python benchmarks/faults.py [--runs 300] [--first 0]

Each run suffers one to three faults, one for each time it is started, and is then resumed to
its end. A full disk is a limit on the size of files, which needs no rights to set up.
The job "patch" is `solve --check`. There, and in half of `improve`'s edits, the agent uses tools.
The commands are steered as they run. Half of the runs of `improve` build, and so reuse worktrees.
Then report_faults.py strikes a quarter as many runs of `solve --check` from a bug report,
conversation_faults.py a quarter as many of `improve`'s conversations, and apply_faults.py as many
runs of `apply`.
"""

import argparse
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
from pathlib import Path
from random import Random

import psutil
from clusters import Dask
from fault_jobs import ADD, CHECK, KEY, PARTS, RIGHT, SEARCH, reply
from scripted import DROP, STALL, Server, error

from branchwise.code.changes import is_finishing
from branchwise.engine.journal.history import History
from branchwise.engine.values import digest
from branchwise.runs.attempt import file_notes

JOBS = ("solve", "improve", "search", "patch")
FAULTS = (
    "kill",
    "ctrl-c",
    "full disk",
    "second writer",
    "stall",
    "drop",
    "rate limit",
    "lost worker",
)
TROUBLE = {  # what the server answers in place of its next replies
    "stall": [STALL],
    "drop": [DROP, DROP],
    "rate limit": [error(429, "Slow down", retry_after=0.2)] * 3,
}


class Case:
    def __init__(self, seed, top):
        self.seed, self.rng, self.top = seed, Random(seed), top
        self.work, self.run, self.log = top / "work", top / "run", top / "log"
        self.server, self.trouble, self.landed = Server(self.script), [], Counter()
        self.hints, self.tries = [], 0
        (top / "temp").mkdir()
        self.work.mkdir()
        self.log.touch()
        self.choose()
        self.create_project()

    def choose(self):
        """Draw the job, its faults, its budget and its flags."""
        seed, self.job = self.seed, JOBS[self.seed % 4]
        self.faults = [FAULTS[seed // 4 % 8], *self.rng.sample(FAULTS[:7], self.rng.randint(0, 2))]
        self.builds = self.rng.random() < 0.5
        self.workers = self.rng.choice([1, 1, 2, 4])
        self.budget = {"nodes": {"solve": 10, "improve": 5, "search": 40, "patch": 3}[self.job]}
        self.budget |= {
            "calls": self.rng.randint(12, 60),
            "tokens": self.rng.randint(20_000, 90_000),
        }
        strategies = {
            "solve": ["adaptive", "lats", "sample"],
            "patch": ["adaptive", "lats", "sample"],
            "improve": ["adaptive", "linear_search", "llm_tree_search"],
            "search": ["Adaptive", "AStar", "MCTS"],
        }
        self.strategy = self.rng.choice(strategies[self.job])

    def create_project(self):
        (self.work / "tests.py").write_text("assert double(2) == 4\nassert double(3) == 6\n")
        for name in PARTS:
            (self.work / name).write_text("10\n" if name == "value.txt" else "0\n")
        (self.work / "check.sh").write_text(CHECK)
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            self.git(*arguments)
        self.git("checkout", "-b", "yours")
        (self.work / "yours.txt").write_text("4\n")
        self.git("commit", "-am", "A commit to try")
        self.git("checkout", "-")
        (self.work / "value.txt").write_text("12\n")  # and not committed

    def git(self, *arguments):
        command = ["git", "-c", "user.name=b", "-c", "user.email=b@localhost", *arguments]
        return subprocess.run(
            command, cwd=self.work, check=True, capture_output=True, text=True
        ).stdout

    def checkout(self):
        files = [
            *(p for p in self.work.rglob("*") if p.is_file() and ".git" not in p.parts),
            *(self.work / ".git" / n for n in ("index", "config", "HEAD")),
        ]
        refs = [ref for ref in self.git("for-each-ref").splitlines() if "/branchwise/" not in ref]
        return [path.read_bytes() for path in sorted(files)], refs, self.git("worktree", "list")

    def script(self, body):
        time.sleep(0.02)
        with contextlib.suppress(IndexError):
            return self.trouble.pop()
        return reply(body, self.job)

    def command(self):
        parts = " ".join(PARTS)
        measuring = ["--metric", f"pwd >> {self.log}; {ADD} {'built' if self.builds else parts}"]
        measuring += ["--build", f"cat {parts} > built"] if self.builds else []
        return {
            "solve": ["-m", "branchwise", "solve", "Write double.", "--tests", "tests.py"],
            "improve": [
                "-m", "branchwise", "improve", "--goal", "More.", "--maximize",
                "--edit", "*.txt", "--allow-write", self.log, *measuring,
            ],
            "patch": [
                "-m", "branchwise", "solve", "More.", "--check", "sh check.sh",
                "--junit", "report.xml",
            ],
            "search": ["-c", SEARCH],
        }[self.job]  # fmt: skip

    def start(self, *more, **options):
        flags = [*self.server.flags, "--api-key-env", "KEY", "--workers", self.workers]
        flags += ["--seed", self.seed, "--strategy", self.strategy, "--run-dir", self.run]
        flags += [part for name, n in self.budget.items() for part in (f"--budget-{name}", n)]
        places = {"TMPDIR": str(self.top / "temp"), "XDG_CACHE_HOME": str(self.top / "cache")}
        env = (
            os.environ
            | places
            | {
                "KEY": KEY,
                "BRANCHWISE_CALL_TIMEOUT": "1",
                "CASE": str(self.top),
            }
        )
        argv = list(map(str, [sys.executable, *self.command(), *flags, *more]))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(argv, cwd=self.work, env=env, **pipes, **options)

    @contextlib.contextmanager
    def steering(self):
        """Advice that is sent while the block runs. It is refused if the run has not yet begun."""
        hint = f"Hint {self.rng.getrandbits(32)}."
        choices = [["--hint", hint]] * 2 + [["--stop"]]
        choices += [["--try", "yours"]] * 4 if self.job == "improve" and not self.tries else []
        advice = self.rng.choice(choices)
        command = [sys.executable, "-m", "branchwise", "steer", self.run, *advice]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=self.work, **pipes) as sender:
            yield
            said = sender.communicate()[0]
        assert sender.returncode == 0 or "before it began" in said or "no run" in said, said
        if sender.returncode == 0:
            self.hints += [hint] if hint in advice else []
            self.tries += "--try" in advice

    def size(self):
        journal = self.run / "journal.jsonl"
        return journal.stat().st_size if journal.exists() else 0

    def start_for(self, fault, stack, **options):
        """Start the job, on a cluster if it is to lose a worker."""
        dask = stack.enter_context(Dask(self.top / "dask")) if fault == "lost worker" else None
        process = self.start(*(["--dask", dask.address] if dask else []), **options)
        stack.callback(process.kill)  # if it hangs
        return process, dask

    def suffer(self, fault, stack):
        """Start the job, and let the fault strike once the journal has grown some way."""
        instant, options = self.size() + self.rng.randint(300, 5000), {}
        if fault == "full disk":
            options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (instant, -1))
        process, dask = self.start_for(fault, stack, **options)
        if fault and self.job != "search":
            while process.poll() is None and not self.size():
                time.sleep(0.002)
            stack.enter_context(self.steering())
        while fault and fault != "full disk" and process.poll() is None and self.size() < instant:
            time.sleep(0.002)
        self.trouble += TROUBLE.get(fault, [])
        landed = self.strike(fault, process, dask)
        self.landed[fault] += bool(fault) and landed and not self.trouble
        self.trouble.clear()

    def strike(self, fault, process, dask):
        """Let the fault strike now, and wait for the job's end. Say whether it landed."""
        landed, codes = process.poll() is None, {0, 1}
        if fault in ("kill", "ctrl-c"):
            process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGINT)
            codes |= {-9} if fault == "kill" else {130, -2}
        elif fault == "second writer" and landed:
            process.send_signal(signal.SIGSTOP)  # holds the first one in mid-run
            with self.start() as second:
                second.communicate()
            process.send_signal(signal.SIGCONT)
            landed = second.returncode == 2
            assert landed or '"kind":"end"' in self.journal(), "a second writer got in"
        elif fault == "lost worker":
            busy = []
            while process.poll() is None and not busy:
                busy = [address for address, jobs in dask.client.processing().items() if jobs]
            if landed := bool(busy):
                dask.kill(dask.client.scheduler_info()["workers"][busy[0]]["name"])
        elif fault in ("full disk", "outage"):
            codes.add(3)
        said = process.communicate(timeout=120)[0]
        assert process.returncode in codes, f"exit {process.returncode} after {fault}: {said}"
        assert KEY not in said
        assert self.job == "search" or "Traceback" not in said, said
        if fault in ("kill", "ctrl-c", "full disk"):
            landed = process.returncode not in (0, 1)
        return landed

    def journal(self):
        return (self.run / "journal.jsonl").read_text()

    def receipts(self):
        lines = self.journal().split("\n")[:-1] if self.size() else []
        return [record for record in map(json.loads, lines) if record["kind"] == "receipt"]

    def play(self):
        before = self.checkout()
        for fault in (*self.faults, None):
            recorded, asked, logged = (
                self.receipts(),
                len(self.server.requests),
                len(self.log.read_text()),
            )
            with contextlib.ExitStack() as stack:
                self.suffer(fault, stack)
            self.check_nothing_repeated(
                recorded, self.server.requests[asked:], self.log.read_text()[logged:]
            )
            self.check_no_process()
        self.check_outcome()
        self.check_advice()
        assert self.checkout() == before, "the checkout changed"
        return self.landed + self.features()

    def features(self):
        history = History.read(self.run, calls=True)
        counts = Counter(note["topic"] for note in history.notes)
        found = {
            "hints": counts["hint"],
            "tried commits": sum(node.action == "try" for node in history.tree),
            "stops": counts["stop"],
            "merges": sum(node.also is not None for node in history.tree),
            "trimmed changes": sum(bool(file_notes(node)["left_out"]) for node in history.tree),
            "second looks": len(history.end.get("evidence", {}).get("reviewed", ())),
            "tool calls": sum(len(call["result"].get("calls", ())) for call in history.calls),
            "experiments with --build": len(history.tree) - 1
            if self.job == "improve" and self.builds
            else 0,
        }
        return Counter(found)

    def check_advice(self):
        history = History.read(self.run)
        heard = [note["text"] for note in history.notes if note["topic"] == "hint"]
        assert heard == self.hints, "a hint was lost, or counted twice"
        assert sum(note["topic"] == "try" for note in history.notes) == self.tries
        assert sum(node.action == "try" for node in history.tree) <= self.tries

    def check_nothing_repeated(self, recorded, requests, logged):
        # A run of --agent-command reaches no server. If it were repeated, so would its key be.
        calls = (r["key"] for r in recorded if "request" in r and r["what"] != "command")
        paid = {int(digest(f"{self.seed}/{key}"), 16) % 2**31 for key in calls}
        assert paid <= {body["seed"] for body in self.server.requests}
        assert not paid & {body["seed"] for body in requests}, "a recorded call was repeated"
        evaluated = {r["key"].removeprefix("state/") for r in recorded if r["what"] == "evaluate"}
        assert not evaluated & set(logged.split()), "a recorded evaluation was repeated"
        keys = [record["key"] for record in self.receipts()]
        assert len(keys) == len(set(keys)), "a result was recorded twice"

    def check_no_process(self):
        deadline = time.monotonic() + 10
        while True:
            alive = psutil.process_iter(["environ", "cwd"])
            left = [
                p
                for p in alive
                if (p.info["environ"] or {}).get("CASE") == str(self.top)
                or f"{self.top}/" in (p.info["cwd"] or "")
            ]
            if not left:
                return
            assert time.monotonic() < deadline, f"processes are left: {[p.cmdline() for p in left]}"
            time.sleep(0.05)

    def check_spending(self, history):
        served = self.server.served
        assert len(served) <= history.usage.calls <= self.budget["calls"]
        assert sum(map(sum, served)) <= history.usage.tokens <= self.budget["tokens"]
        counted = [step for step in history.steps[1:] if not is_finishing(step)]
        assert sum(len(step.nodes) for step in counted) <= self.budget["nodes"]
        assert KEY not in self.journal()

    def check_outcome(self):
        self.check_spending(history := History.read(self.run))
        for node in history.tree.nodes[1:]:
            assert (node.score is None) == (node.error is not None)
            if self.job == "search":
                assert node.score == (1 / (node.state % 5) if node.state % 5 else None), node.error
            elif self.job == "improve" and node.score is not None:
                parts = (self.git("show", f"{node.state['branch']}:{name}") for name in PARTS)
                assert node.score == sum(map(int, parts))
                assert node.score <= 10 or not self.has_scratch(node)
            elif self.job == "improve":
                assert "gave no score" in node.error or "changed nothing" in node.error, node.error
            elif self.job == "patch":
                self.check_patch(node)
            elif node.state:
                assert (node.score == 1) == (node.state == RIGHT), node.feedback
                assert node.score == 1 or "returned" in node.feedback, node.feedback
        best = history.tree.best
        earned = {"solve": best and best.goal, "improve": best and best.score > 10, "search": False}
        earned["patch"] = earned["solve"]
        assert (history.end["status"] in ("solved", "improved")) == bool(earned[self.job])

    def has_scratch(self, node):
        return "scratch.txt" in self.git("ls-tree", node.state["branch"])

    def check_patch(self, node):
        """Whatever was replayed, the files are those that the conversation saw and left."""
        value = int(self.git("show", f"{node.state['branch']}:value.txt"))
        if node.error:
            assert "changed nothing" in node.error, node.error
        else:
            assert node.score == sum(value >= least for least in (5, 15, 25)) / 3, node.feedback
            assert not self.has_scratch(node)
        assert node.data["account"] in ("", f"Made it {value}."), node.data["account"]
        cut_short = not node.data["account"]  # by the budget
        assert cut_short or "draft.txt" not in node.data["diff"].replace("--- a/draft.txt", "")


def play(seed, make=Case):
    with tempfile.TemporaryDirectory() as folder:
        case = make(seed, Path(folder))
        with case.server:
            try:
                return case.play()
            except (AssertionError, subprocess.TimeoutExpired) as failure:
                line = failure.__traceback__
                while line.tb_next and "faults" in line.tb_next.tb_frame.f_code.co_filename:
                    line = line.tb_next
                where = f"{line.tb_frame.f_code.co_name}, line {line.tb_lineno}"
                print(f"Run {seed} ({case.job}, {case.faults}), {where}: {failure}", flush=True)
                return Counter(broken=1)


def begin_campaign(description, default_runs):
    """Read a campaign's flags, and return its seeds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=default_runs)
    parser.add_argument("--first", type=int, default=0, help="the first run's seed")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    return range(arguments.first, arguments.first + arguments.runs)


if __name__ == "__main__":
    seeds = begin_campaign(__doc__, 300)
    with ThreadPoolExecutor(2) as pool:
        total = sum(pool.map(play, seeds), Counter())
    broken = total.pop("broken", 0)
    print("Faults that struck:", ", ".join(f"{name} {total.pop(name, 0)}" for name in FAULTS))
    print("The runs held:", ", ".join(f"{name} {count}" for name, count in total.items()))
    print(f"{len(seeds) - broken} passed, {broken} failed", flush=True)
    for script, runs in (
        ("report_faults.py", len(seeds) // 4),
        ("conversation_faults.py", len(seeds) // 4),
        ("queue_faults.py", len(seeds) // 8),
        ("apply_faults.py", len(seeds)),
    ):
        command = [sys.executable, Path(__file__).with_name(script), "--runs", str(runs)]
        broken += bool(subprocess.run(command).returncode)
    sys.exit(bool(broken))
