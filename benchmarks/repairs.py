"""`solve --start` on the embedded model, beside another version, at equal time.

    repairs.py repairs.jsonl --seconds 15 --release PYTHON

The tasks are those of `mutants.py`. Each version runs with its defaults, and they take turns.
The row `first` grades the first passing program of each of our runs, in place of the one chosen.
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

from branchwise.engine.journal.history import History


def solve(python: str, task: dict, seconds: float) -> dict:
    # Only the visible tests count, and not the docstring's examples too, in any version.
    files = {"task.txt": task["prompt"].replace(">>> ", ""), "start.py": task["start"]}
    files["tests.py"] = "\n".join(task["visible_tests"])
    command = [python, "-m", "branchwise", "solve", "task.txt", "--tests", "tests.py", "--json"]
    command += ["--start", "start.py", "--budget-time", str(seconds), "--timeout", "2"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        outcome = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
        outcome["tree"] = History.read(Path(outcome["run_dir"])).tree
    return outcome


def programs(name: str, outcome: dict) -> dict:
    """Map each row of the table to the node that it grades, or to None if none passed."""
    tree = outcome["tree"]
    rows = {name: tree[outcome["best"]["id"]] if outcome["status"] == "solved" else None}
    first = next((node for node in tree if node.goal), None)
    return rows | ({"first": first} if name == "ours" else {})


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
        for version, python in versions.items():
            for name, node in programs(version, solve(python, task, given.seconds)).items():
                solved, doubted = node is not None, bool(node and node.data.get("doubts"))
                right = solved and not asyncio.run(fails(node.state, task["hidden_tests"]))
                counts[name].update(solved=solved, right=right)
                counts[name]["doubted", right] += doubted
                kinds[name][task["bug"]] += right
                facts = f"{solved=} {right=} {doubted=} {node and node.data.get('account')!r}"
                print(task["task_id"], task["bug"], name, facts, file=sys.stderr)
    for name, count in counts.items():
        wrong = count["solved"] - count["right"]
        print(f"{name}: {count['right']} of {len(tasks)} right;", end=" ")
        print(f"{wrong} of {count['solved']} solved but wrong")
        print(f"  in doubt: {count['doubted', False]} wrong, {count['doubted', True]} right")
        for kind, total in sorted(Counter(task["bug"] for task in tasks).items()):
            print(f"  {kind}: {kinds[name][kind]} of {total}")


if __name__ == "__main__":
    main()
