"""Seconds to the embedded model's first answer to a prompt of 500 tokens, by the number of workers.

first_answer.py [--release PYTHON]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

SHOP = "".join(f"Shelf {n} of the shop holds {n * 7} boxes of tea. " for n in range(1, 33))
TASK = f"{SHOP}Write price(boxes). A box costs 3 euros, and delivery costs 5 euros for any order."


def first_answer(python: str, workers: int, seed: int) -> tuple[float, int]:
    """And the tokens of its prompt."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tests.py").write_text("assert price(2) == 11\n")
        command = [python, "-m", "branchwise", "solve", TASK, "--tests", "tests.py"]
        command += ["--workers", workers, "--budget-nodes", workers, "--seed", seed]
        command += ["--run-dir", "run", "--strategy", "sample"]
        subprocess.run(list(map(str, command)), cwd=folder, capture_output=True)
        records = map(json.loads, Path(folder, "run/journal.jsonl").read_text().splitlines())
        first = next(record for record in records if record.get("what") == "draft")
        return first["t"], first["usage"]["input_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="PYTHON", help="one that has another version")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    versions = {"ours": sys.executable} | ({"release": given.release} if given.release else {})
    times = defaultdict(list)
    for seed in range(given.repeats):
        for name, python in versions.items():
            for workers in (1, 4):
                seconds, tokens = first_answer(python, workers, seed)
                times[name, workers].append(seconds)
                print(name, f"{workers=} {tokens=} {seconds=:.1f}", file=sys.stderr)
    for name in versions:
        one, four = (statistics.median(times[name, workers]) for workers in (1, 4))
        print(f"{name}: {one:.1f} s with one,", end=" ")
        print(f"{four:.1f} s with four: {four / one:.2f} times")


if __name__ == "__main__":
    main()
