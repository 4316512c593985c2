"""What a check, the command's start and an experiment cost, each beside its bare equivalent.

python benchmarks/overheads.py
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from branchwise.env.sandbox.python import PythonSandbox
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.grading import Grading
from branchwise.evaluators.program.task import Task

BRANCHWISE = str(Path(sys.executable).with_name("branchwise"))


def timed(*command, **options):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **options)
    return time.perf_counter() - started


def report(name, ours, bare):
    ours, bare = statistics.median(ours), statistics.median(bare)
    print(f"{name}: {ours * 1000:.1f} ms against {bare * 1000:.1f} ms, {ours / bare:.2f} times")


async def starts():
    task = Task("", "\n".join(f"assert double({n}) == {2 * n}" for n in range(10)))
    check = Grading(PythonSandbox(), task, suite.build(task), "def double(x):\n    return 2 * x")
    bare, checks, helps = [], [], []
    for _ in range(100):
        bare.append(timed(sys.executable, "-I", "-c", "pass"))
        helps.append(timed(BRANCHWISE, "--help"))
        started = time.perf_counter()
        assert (await check())["passed"] == 10
        checks.append(time.perf_counter() - started)
    report("A confined check of ten asserts, against python -I -c pass", checks, bare)
    report("branchwise --help, against python -I -c pass", helps, bare)


def experiments(top, rounds=4, each=4):
    repository, worktree = top / "repository", top / "worktree"
    for number in range(10_000):
        path = repository / f"folder{number // 100}" / f"file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line {number}\n" * 50)
    (repository / "value").write_text("1\n")
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@localhost", "-c", "gc.auto=0"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
        timed(*git, *arguments, cwd=repository)
    time.sleep(1)  # so that git trusts its index's timestamps
    bare, ours = [], []
    for turn in range(rounds):
        for number in range(each):
            seconds = timed(
                *git, "worktree", "add", "-b", f"b{turn}-{number}", worktree, cwd=repository
            )
            (worktree / "value").write_text("2\n")
            seconds += timed(*git, "add", "-A", cwd=worktree) + timed(
                *git, "commit", "-m", "x", cwd=worktree
            )
            bare.append(seconds + timed(*git, "worktree", "remove", worktree, cwd=repository))
        flags = ["--goal", "More.", "--metric", "wc -l < value", "--maximize", "--edit", "value"]
        flags += [
            "--agent-command",
            "echo >> value",
            "--budget-nodes",
            str(each),
            "--run-dir",
            top / str(turn),
        ]
        timed(
            BRANCHWISE,
            "improve",
            *flags,
            cwd=repository,
            env=os.environ | {"XDG_CACHE_HOME": str(top)},
        )
        records = map(json.loads, (top / str(turn) / "journal.jsonl").read_text().splitlines())
        ends = [record["t"] for record in records if record["kind"] == "finish"]
        ours += [later - earlier for earlier, later in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    report(
        "A whole experiment on 10,000 files, against worktree add, commit and remove", ours, bare
    )


if __name__ == "__main__":
    asyncio.run(starts())
    with tempfile.TemporaryDirectory() as folder:
        experiments(Path(folder))
