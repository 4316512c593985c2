"""Run a queue and an `improve` on workers that share no network stack and no folder with us.

    python benchmarks/namespaces.py

The scheduler and each worker get a network namespace, joined by a bridge in one more, where the
coordinator and a scripted model run. Each has an empty private mount in place of the folder that
holds the project, the runs and the home. In each job, one worker is killed during a command.
This prints what was observed as JSON. It needs `unshare` and `ip`, but no root.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil
from scripted import Calls, Server, answers_in, calling, prompt_of

TASKS, SCHEDULER = 6, "tcp://10.77.0.2:8786"
SETUP = "mkdir env && echo $(uname -n) $(cat version) $(date +%N) > env/id"
START_MACHINE = """
echo; read go; set -e
hostname $NAME; mount -t tmpfs none $TOP; mkdir $HOME $TMPDIR; cd $HOME
ip link set lo up; ip address add $ADDRESS/24 dev eth0; ip link set eth0 up
exec "$@" --host $ADDRESS --no-dashboard >/dev/null 2>&1
"""


def shell(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


class Machines:
    def __init__(self, top):
        self.top, self.processes, self.count = top, {}, 0
        shell("ip link set lo up && ip link add hub up type bridge")
        shell("ip address add 10.77.0.1/24 dev hub")
        self._start("scheduler", "scheduler")

    def _start(self, name, *arguments):
        self.count += 1
        env = {"PATH": os.environ["PATH"], "NAME": name, "ADDRESS": f"10.77.0.{self.count + 1}"}
        env |= {"TOP": self.top, "HOME": self.top / "home", "TMPDIR": self.top / "tmp"}
        command = ["unshare", "-nmu", "sh", "-c", START_MACHINE, "-", sys.executable, "-m", "dask"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([*command, *arguments], env=env, cwd="/", **pipes)
        self.processes[name] = process
        process.stdout.readline()
        shell(f"ip link add {name} up master hub type veth peer name eth0 netns {process.pid}")
        process.stdin.write(b"\n")
        process.stdin.close()

    def add_workers(self, *names):
        from distributed import Client

        for name in names:
            self._start(name, "worker", SCHEDULER, "--nthreads", "1", "--no-nanny")
        with Client(SCHEDULER, timeout=120) as client:
            client.wait_for_workers(len(self.processes) - 1, 120)

    def kill(self, name):
        self.processes[name].kill()
        self.processes.pop(name).wait()

    def kill_when_it_hangs(self):
        """Kill the worker on which a command has begun to wait, if there is one."""
        for name, process in self.processes.items():
            for child in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if child.cmdline() == ["sleep", "900"]:
                        self.kill(name)
                        return name
        return None

    def folders(self):
        """List what branchwise keeps on the workers."""
        roots = (Path(f"/proc/{each.pid}/root{self.top}") for each in self.processes.values())
        return [str(path) for root in roots for path in root.glob("tmp/*/*/branchwise-*")]

    def close(self):
        for name in list(self.processes):
            self.kill(name)


def hanging_on_this_worker(body):
    """Return a command that never ends on the worker that has answered the first tool call."""
    return f"test $(uname -n) != {answers_in(body)[0].split()[0]} || sleep 900"


def fixer(body):
    if "You are reviewing" in prompt_of(body):
        return calling("finish", summary="It is sound.")
    turn = len(answers_in(body))
    wait = hanging_on_this_worker(body) if turn == 2 and "Task 3" in prompt_of(body) else "true"
    return [
        calling("run", command="cat env/id; echo built > a.o; echo noted > $TMPDIR/note"),
        calling("write", path="value.txt", text="11\n"),
        calling("run", command=f"{wait}; cat value.txt a.o $TMPDIR/note 2>&-"),
        calling("finish", summary="Raise the value"),
    ][turn]


def improver():
    """Script two conversations, which each raise one part and then wait for the other."""
    parts, measured = ["a", "b"], threading.Barrier(2)

    def script(body):
        can_measure = any(tool["function"]["name"] == "measure" for tool in body.get("tools", ()))
        if not (answers := answers_in(body)):
            if can_measure and parts:
                return calling("run", command=f"uname -n; echo {parts.pop()}")
        elif len(answers) == 1 and (part := answers[0].split()[1]) in ("a", "b"):
            wait = hanging_on_this_worker(body) if part == "a" else "true"
            edit = ("write", {"path": part, "text": "110\n"})
            return Calls(
                [edit, ("run", {"command": wait}), ("measure", {"summary": f"Raise {part}"})]
            )
        elif len(answers) == 4:
            measured.wait()
        return calling("finish", summary="Nothing is left.")

    return script


def run(machines, script, *arguments):
    """Run a job to its end. Return its result, its requests, and what holds for any job."""
    killed = None
    with Server(script) as server, tempfile.TemporaryFile() as out:
        command = [sys.executable, "-m", "branchwise", *arguments, *server.flags]
        with subprocess.Popen([*command, "--dask", SCHEDULER, "--json"], stdout=out) as process:
            while process.poll() is None:
                killed = killed or machines.kill_when_it_hangs()
                time.sleep(0.2)
        out.seek(0)
        result = json.load(out)
    calls = Counter(json.dumps(body) for body in server.requests)
    facts = {"status": result["status"], "killed": killed, "calls": calls.total()}
    facts |= {"repeated_calls": calls.total() - len(calls), "left": machines.folders()}
    return result, server.requests, facts


def commit(files):
    for name, text in files.items():
        Path(name).write_text(text)
    identity = "-c user.name=Test -c user.email=test@localhost"
    return shell(f"git add . && git {identity} commit -qm More && git rev-parse HEAD").strip()


def queue(machines):
    files = {"value.txt": "10\n", "check.sh": "grep -x 11 value.txt && test -f env/id\n"}
    bases = [commit(files | {".gitignore": "env\n*.o\n", "version": v}) for v in ("one", "two")]
    rows = (
        {"instance_id": n, "problem_statement": f"Task {n} needs 11.", "base_commit": bases[n % 2]}
        for n in range(TASKS)
    )
    Path("../tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--tasks", "../tasks.jsonl", "--check", "sh check.sh", "--setup", SETUP]
    _, requests, facts = run(machines, fixer, "solve", *flags)
    ended = [answers for answers in map(answers_in, requests) if len(answers) == 3]
    setups = defaultdict(set)
    for worker, version, made in (answers[0].split()[:3] for answers in ended):
        setups[worker, version].add(made)
    return facts | {
        "workers_used": len({worker for worker, _ in setups}),
        "most_setups_of_a_commit_on_a_worker": max(map(len, setups.values())),
        "seen_by_last_commands": Counter(" ".join(each[2].split("\n")[:-1]) for each in ended),
    }


def improve(machines):
    commit({"a": "100\n", "b": "100\n", "measure.sh": "echo $(( $(cat a) + $(cat b) ))\n"})
    flags = [
        "--goal",
        "Raise the sum.",
        "--metric",
        "sh measure.sh",
        "--maximize",
        "--workers",
        "2",
    ]
    result, _, facts = run(machines, improver(), "improve", *flags, "--budget-nodes", "5")
    tree = json.loads(shell(f"{sys.executable} -m branchwise show {result['run_dir']} --json"))
    merges = sum(node.get("also") is not None for node in tree["tree"])
    return facts | {"best": result["best"]["score"], "merges": merges}


def main(top):
    for name in ("home", "tmp", "project"):
        (top / name).mkdir()
    os.chdir(top / "project")
    os.environ.update(HOME=str(top / "home"), XDG_CACHE_HOME=str(top / "home/cache"))
    shell("git init -q")
    machines = Machines(top)
    try:
        machines.add_workers("worker-1", "worker-2", "worker-3")
        facts = {"queue": queue(machines)}
        machines.add_workers("worker-4")  # in place of the one that was killed
        print(json.dumps(facts | {"improve": improve(machines)}, indent=2))
    finally:
        machines.close()


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        # With a namespace of processes too, none outlives this script.
        flags = ["-n" if os.getuid() == 0 else "-rn", "--pid", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *flags, sys.executable, __file__, "inside"])
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve())
