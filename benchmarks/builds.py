"""What a one-file experiment costs in a compiled project, beside the same steps by hand.

    python benchmarks/builds.py REPOSITORY FILE BUILD METRIC [--release PYTHON]

The edit appends a comment to FILE. A version without --build gets the build in its metric.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

EXPERIMENTS = 5


def timed(command, folder):
    started = time.perf_counter()
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def experiment(python, given, edit, *flags):
    """The median time from one node to the next. The run is ended before its confirmation."""
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", "branchwise", "improve", "--goal", "Faster.", "--minimize", *flags]
        command += ["--agent-command", edit, "--edit", given.file, "--run-dir", folder]
        command += ["--budget-nodes", str(EXPERIMENTS), "--strategy", "linear_search"]
        with subprocess.Popen(command, cwd=given.repository, stderr=subprocess.PIPE) as run:
            next(line for line in run.stderr if line.split()[:1] == [b"%d" % EXPERIMENTS])
            run.terminate()
            run.communicate()
        records = map(json.loads, Path(folder, "journal.jsonl").read_text().splitlines())
        finished = [record for record in records if record["kind"] == "finish"]
    assert all(record["nodes"][0]["score"] is not None for record in finished)
    return statistics.median(later["t"] - before["t"] for before, later in pairwise(finished))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("repository", "file", "build", "metric"):
        parser.add_argument(name)
    parser.add_argument("--release", metavar="PYTHON", help="has an earlier branchwise")
    given = parser.parse_args()
    edit = f'echo "/* $(date +%N) */" >> {shlex.quote(given.file)}'
    with tempfile.TemporaryDirectory() as copy:
        subprocess.run(["git", "clone", "-q", given.repository, copy], check=True)
        print(f"A clean build: {timed(given.build, copy):.1f} s")
        steps = f"{edit} && {given.build} && {given.metric}"
        by_hand = statistics.median(timed(steps, copy) for _ in range(EXPERIMENTS))
    print(f"By hand: {by_hand:.2f} s")
    rows = {"With --build": (sys.executable, "--build", given.build, "--metric", given.metric)}
    if given.release:
        rows["The release"] = given.release, "--metric", f"{given.build} >&2 && {given.metric}"
    for name, (python, *flags) in rows.items():
        cost = experiment(python, given, edit, *flags)
        print(f"{name}: {cost:.2f} s, {cost / by_hand:.2f} times")


if __name__ == "__main__":
    main()
