"""A real `dask scheduler` on loopback, with `dask worker` processes in folders of their own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

# Dask's own profiler and GIL monitor compete with an evaluator for the GIL.
UNWATCHED = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
}


class Dask:
    def __init__(self, folder, workers=2):
        self.folder, self.workers = Path(folder), {}
        self.folder.mkdir()
        file = self.folder / "scheduler.json"
        flags = ["--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
        self.scheduler = self._start(self.folder, "scheduler", *flags)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None, "the scheduler did not start"
            time.sleep(0.02)
        self.address = json.loads(file.read_text())["address"]
        from distributed import Client

        self.client = Client(self.address, set_as_default=False)
        if workers:
            self.add(*(f"worker-{number}" for number in range(workers)))

    @staticmethod
    def _start(folder, *arguments, **options):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
        ]
        env = os.environ | UNWATCHED | {"TMPDIR": str(folder)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=folder, env=env, **quiet, **options)

    def add(self, *names, **options):
        for name in names:
            (self.folder / name).mkdir()
            flags = [
                "--name",
                name,
                "--nthreads",
                "1",
                "--no-nanny",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            self.workers[name] = self._start(
                self.folder / name, "worker", self.address, *flags, **options
            )
        self.client.wait_for_workers(sum(w.poll() is None for w in self.workers.values()), 120)

    def kill(self, name):
        self.workers[name].kill()
        self.workers.pop(name).wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in (*self.workers.values(), self.scheduler):
            process.kill()
            process.wait()
