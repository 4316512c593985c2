"""The contract suite as a user who is not root. With ALL_SRT=1, srt gets all of its cases."""

import os
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from support import ROOT

from branchwise.env.sandbox.srt import Srt
from branchwise.process import limits

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() != 0, reason="the suite itself shows it"),
]
NOBODY, PYTHON = 65534, "/usr/bin/python3"
FEW = "srt and (leaves_nothing or nothing_else or loopback or processes_are_bounded)"


@pytest.fixture(scope="module")
def as_nobody():
    """Run the system's Python, since ours may be in root's home, with our packages."""
    same = f"import sys; sys.exit(sys.version_info[:2] != {sys.version_info[:2]})"
    if not os.path.exists(PYTHON) or subprocess.run([PYTHON, "-c", same]).returncode:
        pytest.skip("needs a system Python of the same version, which other users can run")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, NOBODY, NOBODY)
        source, tests, benchmarks = (
            reachable(ROOT / name, home) for name in ("src", "tests", "benchmarks")
        )
        packages = reachable(Path(sysconfig.get_path("purelib")), home)
        modules = [Path(srt.library).parents[3] for srt in Srt.installed()][:1]
        programs = [*(f"{reachable(each, home)}/.bin" for each in modules), os.defpath]
        env = {
            "HOME": home,
            "PATH": os.pathsep.join([*programs, "/usr/local/bin", "/sbin"]),
            "PYTHONPATH": os.pathsep.join(map(str, [source, tests, benchmarks, packages])),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": tests, "env": env}

        def run(*arguments):
            done = subprocess.run([PYTHON, *arguments], capture_output=True, text=True, **user)
            assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
            return done.stdout

        run.home = home
        yield run


def reachable(folder, spare):
    """Return the folder if anyone can get to it, or else a copy in `spare`."""
    if all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents)):
        return folder
    is_near = folder.stat().st_dev == os.stat(spare).st_dev
    copy = os.link if is_near else shutil.copy2
    return shutil.copytree(folder, Path(spare, folder.name), symlinks=True, copy_function=copy)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "srt"])
def test_the_contract(as_nobody, sandbox):
    cases = FEW if sandbox == "srt" and not os.environ.get("ALL_SRT") else sandbox
    options = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-p", "no:cacheprovider", "-q"]
    options += ["--import-mode=importlib", f"--basetemp={as_nobody.home}/t", "--tb=short"]
    print(as_nobody("-m", "pytest", *options, "-W", "ignore", "-k", cases, "env/test_contract.py"))


# It starts threads, which the polling does not count, and never more than 3,000.
THREADS = """
import asyncio, sys
from branchwise.process import pool
from branchwise.process.command import Command, Limits
code = '''
import threading
threading.stack_size(2**16)
for n in range(3000): threading.Thread(target=threading.Event().wait, daemon=True).start()
'''
command = Command([sys.executable, "-c", code], {}, "/", limits=Limits(processes=9, is_exact=False))
print(asyncio.run(pool.run(command)).output)
"""


def test_the_kernel_refuses_a_runaway(as_nobody):
    if limits._max_threads(9) > 2500:
        pytest.skip("on this machine the kernel's bound is above what the test may start")
    assert "can't start new thread" in as_nobody("-c", THREADS)
