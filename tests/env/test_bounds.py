"""The bounds on the memory and the processes of a project's command."""

import os
import resource
import sys

import pytest
from support import processes

from branchwise.engine.tasks import block_on
from branchwise.env.sandbox import choice
from branchwise.env.sandbox.base import Access
from branchwise.process import limits, linux, pool
from branchwise.process.command import MIB, Command, Limits

PYTHON = os.path.realpath(sys.executable)
TAKE = "import os, time; data = b'x' * 60 * 2**20\n"
FORKS = "for _ in range(3):\n  if not os.fork():\n    {}; time.sleep(0.35); os._exit(0)\nos.wait()"
each_sandbox = pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])


def run(argv, sandbox="none", grace=0, **bounds):
    limit = Limits(20, MIB, is_exact=False, **bounds)
    command = Command(argv, {"PATH": os.defpath}, files={}, limits=limit, grace=grace)
    confined = block_on(choice.chosen(sandbox)).confined(command, Access([sys.base_prefix]))
    return block_on(pool.run(confined))


def python(code, sandbox="none"):
    return run([PYTHON, "-IS", "-c", code], sandbox, memory=100 * MIB)


@each_sandbox
def test_the_pages_of_forks_count_once_until_they_are_written(sandbox):
    assert python(TAKE + FORKS.format("pass"), sandbox).ok
    written = "data = bytearray(data); time.sleep(9)"
    assert python(TAKE + FORKS.format(written), sandbox).exceeded == "memory"


def test_reserved_space_and_mapped_files_do_not_count():
    code = (
        "import mmap, time; space = mmap.mmap(-1, 2**32, mmap.MAP_PRIVATE)\n"
        "file = open('f', 'w+b'); file.truncate(150 * 2**20)\n"
        "mapped = mmap.mmap(file.fileno(), 0); mapped[::4096]; time.sleep(0.35)"
    )
    assert python(code).ok


@each_sandbox
def test_a_peak_that_no_poll_saw_is_noticed_at_the_end(sandbox):
    line = "dd if=/dev/zero of=/dev/null bs={}M count=1; true"
    assert run(["sh", "-c", line.format(50)], sandbox, memory=40 * MIB).exceeded == "memory"
    assert run(["sh", "-c", line.format(1)], sandbox, memory=8 * MIB).ok


def test_without_memory_the_kernel_kills_the_command_first():
    assert run(["cat", "/proc/self/oom_score_adj"]).stdout == b"1000\n"


@each_sandbox
def test_the_limit_on_processes_is_the_one_that_is_named(sandbox):
    line = "sleep {0} & sleep {0} & sleep {0} & wait"
    assert run(["sh", "-c", line.format(0.3)], sandbox, processes=4).ok
    outcome = run(["sh", "-c", line.format(9)], sandbox, processes=3)
    assert pool.ending(outcome) == "started more than 3 processes"


def test_orphans_that_have_ended_do_not_count():
    line = "for n in $(seq 12); do (true &); sleep 0.03; done"
    assert run(["sh", "-c", line], processes=8).ok


def test_a_runaway_gets_no_grace_period(tmp_path):
    mark = f"600.{os.getpid()}3"
    line = f"trap 'touch {tmp_path}/asked' TERM; for n in 1 2 3 4 5; do setsid sleep {mark} & done"
    assert run(["sh", "-c", f"{line}; wait"], grace=9, processes=3).exceeded == "processes"
    assert (processes(mark), (tmp_path / "asked").exists()) == ([], False)


def test_the_kernel_bounds_threads_above_those_that_run_already(monkeypatch):
    monkeypatch.setattr(linux, "thread_count", lambda: 700)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (resource.RLIM_INFINITY,) * 2)
    assert limits.for_the_kernel(Limits(processes=2048))[resource.RLIMIT_NPROC] == 700 + 4096
    monkeypatch.setattr(resource, "getrlimit", lambda _: (900, 5000))
    assert limits.for_the_kernel(Limits(processes=2048))[resource.RLIMIT_NPROC] == 900
