"""Measure how well a queue of attempts that mostly wait keeps a Dask cluster busy.

    python benchmarks/cluster_attempts.py WORKERS [TASKS_PER_WORKER [SECONDS]]

A worker is a real Dask worker with one thread and its own address, folder and copy of the
repository. So that hundreds fit on one machine, up to 16 processes hold them all. Each task takes
one attempt of the built-in agent, in the sandbox: a scripted model has it run two commands that
together sleep for SECONDS, edit a file, and finish. The check runs before that and twice
afterwards, and the model reviews the patch.

A worker counts as busy only during that sleep. All else counts against it, from the start of the
command `branchwise` to its exit: the checks, git, the sandbox, and waiting for the coordinator.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from clusters import UNWATCHED, Dask
from scripted import Server, answers_in, calling, prompt_of

MAX_PROCESSES = 16
# Hundreds of workers would otherwise use this machine's cores up in watching themselves.
CALM = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "2s",
    "DASK_DISTRIBUTED__ADMIN__TICK__CYCLE": "10s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "30s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "30s",
}


async def host(address, count):
    from distributed import Worker

    options = {"nthreads": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = [await Worker(address, memory_limit=0, **options) for _ in range(count)]
    await asyncio.gather(*(worker.finished() for worker in workers))


def start_workers(dask, count):
    processes, env = min(count, MAX_PROCESSES), os.environ | UNWATCHED | CALM
    for number in range(processes):
        own = len(range(number, count, processes))
        dask.workers[number] = subprocess.Popen(
            [sys.executable, __file__, "host", dask.address, str(own)],
            env=env | {"TMPDIR": str(dask.folder)},
            stderr=subprocess.DEVNULL,
        )
    dask.client.wait_for_workers(count, 600)


def make_project(top, tasks):
    (project := top / "project").mkdir()
    (project / "value.txt").write_text("10\n")
    (project / "check.sh").write_text("grep -x 11 value.txt\n")
    commit = "git -c user.name=Test -c user.email=test@localhost commit -qm Start"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, check=True, cwd=project)
    rows = ({"instance_id": n, "problem_statement": f"Make it 11 ({n})."} for n in range(tasks))
    (top / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return project


def script(seconds):
    sleep = calling("run", command=f"sleep {seconds / 2} && echo slept")
    edit = calling("write", path="value.txt", text="11\n")
    attempt = [sleep, edit, sleep, calling("finish", summary="Raise it")]

    def reply(body):
        if "You are reviewing" in prompt_of(body):
            return calling("finish", summary="It is right.")
        return attempt[len(answers_in(body))]

    return reply


def cpu_seconds(processes):
    """Add up what these processes and all their descendants have used."""
    roots = [psutil.Process(process.pid) for process in processes]
    found = [each for root in roots for each in (root, *root.children(recursive=True))]
    return sum(sum(each.cpu_times()[:4]) for each in found)


def measure(workers, each=4, seconds=60):
    tasks = workers * each
    with (
        tempfile.TemporaryDirectory() as folder,
        Dask(Path(folder, "dask"), workers=0) as dask,
        Server(script(seconds)) as server,
    ):
        start_workers(dask, workers)
        project, cluster = (
            make_project(Path(folder), tasks),
            [dask.scheduler, *dask.workers.values()],
        )
        flags = ["--tasks", "../tasks.jsonl", "--check", "sh check.sh", "--dask", dask.address]
        flags += ["--timeout", f"{seconds + 600}s"]
        command = [sys.executable, "-m", "branchwise", "solve", *flags, *server.flags, "--json"]
        env = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"}
        cluster_before, started = cpu_seconds(cluster), time.monotonic()
        with subprocess.Popen(command, cwd=project, env=env, stdout=subprocess.PIPE) as process:
            result = json.loads(process.stdout.read())
            own = sum(psutil.Process(process.pid).cpu_times()[:2])
            *_, usage = os.wait4(process.pid, 0)
        wall, in_cluster = time.monotonic() - started, cpu_seconds(cluster) - cluster_before
    slept = sum("slept" in answer for body in server.requests for answer in answers_in(body)[-1:])
    assert (result["status"], result["nodes"], slept) == ("solved", tasks, 2 * tasks), result
    print(f"{workers} workers, {tasks} attempts of {seconds} s, in {wall:.1f} s")
    print(
        f"{3600 * tasks / wall:.1f} attempts an hour; {tasks * seconds / workers / wall:.1%} busy"
    )
    print(
        f"CPU for each attempt: coordinator {(usage.ru_utime + usage.ru_stime) / tasks:.2f} s with"
        f" its git commands, {own / tasks:.2f} s without; scheduler and workers"
        f" {in_cluster / tasks:.2f} s"
    )


if __name__ == "__main__":
    if sys.argv[1] == "host":
        asyncio.run(host(sys.argv[2], int(sys.argv[3])))
    else:
        measure(*map(int, sys.argv[1:]))
