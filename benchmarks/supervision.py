"""What a sandbox adds to a command, and the share of a core that polling its limits takes.

python benchmarks/supervision.py
"""

import asyncio
import os
import statistics
import subprocess
import time

import psutil

from branchwise.engine.errors import InputError
from branchwise.env.sandbox import choice
from branchwise.env.sandbox.base import Access
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits

LIMITS = Limits(60, MIB, 4096 * MIB, 2048, is_exact=False)


async def seconds_of(sandbox, line):
    command = Command(["/bin/sh", "-c", line], {"PATH": os.defpath}, files={}, limits=LIMITS)
    started = time.perf_counter()
    assert (await pool.run(sandbox.confined(command, Access(readable=[__file__])))).ok
    return time.perf_counter() - started


def bare():
    started = time.perf_counter()
    subprocess.run(["/bin/sh", "-c", ":"], check=True)
    return time.perf_counter() - started


def on_a_core(supervisor):
    with open(f"/proc/{supervisor.pid}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9


async def main():
    alone = statistics.median(bare() for _ in range(40))
    for name in ("none", *choice.NAMES):
        try:
            sandbox = await choice.working(name)
        except InputError:
            continue
        first, *later = [(await seconds_of(sandbox, ":") - alone) * 1000 for _ in range(40)]
        usual, best = statistics.median(later), min(later)
        print(f"{name} adds {usual:.1f} ms: at least {best:.1f}, and the first time {first:.0f}")
    sandbox = await choice.chosen("auto")
    (supervisor,) = psutil.Process().children()
    for count in (1, 20, 200):
        before = on_a_core(supervisor)
        seconds = await seconds_of(sandbox, "sleep 4 & " * count + "wait")
        share = (on_a_core(supervisor) - before) / seconds
        print(f"Supervising {count} processes takes {share:.2%} of a core")


if __name__ == "__main__":
    asyncio.run(main())
