"""`branchwise runs` over 100 journals of 19 MB, and 10,000 notes in one run.

python benchmarks/listing.py [--release PYTHON]
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from branchwise import Budget, search
from branchwise.engine.run import Plan, Run


def listing(python, folder):
    started = time.perf_counter()
    command = [python, "-m", "branchwise", "runs"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - started:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def store(folder):
    numbers, first = itertools.count(), Path(folder, ".branchwise/runs/0")
    propose = lambda node: [f"{next(numbers)} {'x' * 3000}" for _ in range(5)]  # noqa: E731
    search("", propose, lambda node: 0.5, budget=Budget(nodes=3000), run_dir=first)
    for number in range(1, 100):
        shutil.copytree(first, first.with_name(str(number)), copy_function=os.link)
    print(f"100 journals of {(first / 'journal.jsonl').stat().st_size / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="PYTHON", help="has an earlier branchwise")
    parser.add_argument("--store", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.store:  # in a process of its own, or its memory would count as the children's
        return store(arguments.store)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, __file__, "--store", folder], check=True)
        if arguments.release:
            print("The release:", listing(arguments.release, folder))
        print("The first time:", listing(sys.executable, folder))
        print("The second time:", listing(sys.executable, folder))
        with Run(Plan("search", {}, folder=Path(folder, "notes"))) as run:
            started = time.perf_counter()
            for number in range(10_000):
                run.state.note("idea", id=number, text=f"Idea {number}")
            print(f"10,000 notes: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
