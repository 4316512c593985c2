"""A long `solve` against a scripted server: open files, processes and time for an attempt.

python benchmarks/soak.py
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from scripted import Server, fenced


def program(body):
    return fenced(f"def double(x): return {body['seed'] % 7} if x < 9 else {body['seed']}")


with Server(program) as server, tempfile.TemporaryDirectory() as folder:
    Path(folder, "tests.py").write_text("assert double(2) == 4\nassert double(3) == 6\n")
    for attempts in (500, 5000):
        command = [sys.executable, "-m", "branchwise", "solve", "Double.", "--tests", "tests.py"]
        command += [*server.flags, "--budget-nodes", str(attempts), "--run-dir", str(attempts)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        samples = []
        with psutil.Popen(command, cwd=folder, **quiet) as process:
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    tree = process.children(recursive=True)
                    samples.append((process.num_fds(), len(tree), process.memory_info().rss >> 20))
                time.sleep(0.2)
        end = json.loads(Path(folder, str(attempts), "journal.jsonl").read_text().splitlines()[-1])
        assert end["stop_reason"] == "budget_nodes"
        third = len(samples) // 3
        early, late = (
            tuple(map(max, zip(*part, strict=True))) for part in (samples[:third], samples[-third:])
        )
        print(f"{attempts:,} attempts: {end['t'] / attempts * 1000:.1f} ms each.")
        print(
            f"  Most (open files, processes, MiB): {early} in the first third, {late} in the last."
        )
