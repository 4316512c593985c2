"""Runs the command in a process forked from one that has imported it, which saves half a second.

The fork gets the test's folder and variables. What cannot be changed after an interpreter has
started, and a second command at the same time, get a fresh interpreter. So do all with FRESH=1.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import subprocess
import sys
import tempfile
import threading

_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "TZ")
# What the command loads only for an extra, or runs in another process.
_LEFT_OUT = (
    "__main__",
    "embedded.",
    "protocols.hosted",
    "branchwise_harness",
    "process.supervisor",
)


def _fixed(variables):
    return {name: value for name, value in variables.items() if name.startswith(_READ_AT_START)}


class Spawner:
    def __init__(self):
        self._variables, self._free, self._parent = dict(os.environ), threading.Lock(), None

    def run(self, command, **options):
        is_plain = not options and _fixed(os.environ) == _fixed(self._variables)
        if os.environ.get("FRESH") or not is_plain or not self._free.acquire(blocking=False):
            return subprocess.run(command, capture_output=True, text=True, **options)
        try:
            return self._fork(command)
        except BaseException:
            self.close()
            raise
        finally:
            self._free.release()

    def _fork(self, command):
        if self._parent is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._parent = subprocess.Popen(
                [sys.executable, "-P", __file__], cwd="/", env=self._variables, **pipes
            )
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            files = [f"/proc/{os.getpid()}/fd/{file.fileno()}" for file in (out, err)]
            order = [command[3:], os.getcwd(), dict(os.environ), files]
            print(json.dumps(order), file=self._parent.stdin, flush=True)
            code = int(self._parent.stdout.readline())
            return subprocess.CompletedProcess(command, code, out.read(), err.read())

    def close(self):
        if self._parent is not None:
            with self._parent as parent:
                parent.kill()
            self._parent = None


def _become_the_command(arguments, folder, variables, files):
    for number, path in enumerate([os.devnull, *files]):
        opened = os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY)
        os.dup2(opened, number)
        os.close(opened)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path.insert(0, folder)  # as `python -m` does
    sys.argv[1:] = arguments
    runpy.run_module("branchwise", run_name="__main__", alter_sys=True)


def _serve():
    import branchwise

    for module in pkgutil.walk_packages(branchwise.__path__, "branchwise."):
        if not any(part in module.name for part in _LEFT_OUT):
            importlib.import_module(module.name)
    for name in ("genai_prices.data", "jsonschema"):
        importlib.import_module(name)
    gc.freeze()
    while line := sys.stdin.readline():
        if (child := os.fork()) == 0:
            return _become_the_command(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
