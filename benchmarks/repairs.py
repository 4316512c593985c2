"""`solve --start` on the embedded model, beside another version, at equal time.

    repairs.py repairs.jsonl --seconds 15 --release PYTHON

The tasks are those of `mutants.py`. Each version runs with its defaults, and they take turns.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from mutants import fails


def solve(python: str, task: dict, seconds: float) -> dict:
    # Only the visible tests count, and not the docstring's examples too, in any version.
    files = {"task.txt": task["prompt"].replace(">>> ", ""), "start.py": task["start"]}
    files["tests.py"] = "\n".join(task["visible_tests"])
    command = [python, "-m", "branchwise", "solve", "task.txt", "--tests", "tests.py", "--json"]
    command += ["--start", "start.py", "--budget-time", str(seconds), "--timeout", "2"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--release", metavar="PYTHON", help="one that has another version")
    given = parser.parse_args()
    versions = {"ours": sys.executable} | ({"release": given.release} if given.release else {})
    tasks = [json.loads(line) for line in given.tasks.read_text().splitlines()]
    counts, kinds = defaultdict(Counter), defaultdict(Counter)
    for task in tasks:
        for name, python in versions.items():
            outcome = solve(python, task, given.seconds)
            solved = outcome["status"] == "solved"
            right = solved and not asyncio.run(fails(outcome["best"]["code"], task["hidden_tests"]))
            counts[name].update(solved=solved, right=right)
            kinds[name][task["bug"]] += right
            print(task["task_id"], task["bug"], name, f"{solved=} {right=}", file=sys.stderr)
    for name, count in counts.items():
        wrong = count["solved"] - count["right"]
        print(f"{name}: {count['right']} of {len(tasks)} right;", end=" ")
        print(f"{wrong} of {count['solved']} solved but wrong")
        for kind, total in sorted(Counter(task["bug"] for task in tasks).items()):
            print(f"  {kind}: {kinds[name][kind]} of {total}")


if __name__ == "__main__":
    main()
