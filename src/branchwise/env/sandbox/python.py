"""Run Python code in the sandbox, with the interpreter that the user chose."""

import asyncio
import importlib.util
import json
import os
import shutil
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError, Outage
from branchwise.env.sandbox.confinement import LISTENER_TAKEN, Confinement
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits, Outcome

LIMITS = Limits(
    seconds=10,
    output=16 * MIB,
    memory=2048 * MIB,
    processes=32,
    file_size=64 * MIB,
    scratch=256 * MIB,
)
_HERE = str(Path(__file__).parent)
_PYTEST_PACKAGES = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
_REQUIREMENTS = "Confinement needs Linux 5.13 or later with Landlock enabled, and libseccomp."
_LISTENER_FIX = (
    "WSL2 has one with mirrored networking: set networkingMode=nat in .wslconfig, and run"
    " `wsl --shutdown`. Elsewhere, start branchwise outside the sandbox or container that has it."
)
_interpreters: dict[str, dict[str, Any]] = {}
_cores: "weakref.WeakKeyDictionary[object, asyncio.Semaphore]" = weakref.WeakKeyDictionary()


def harness(module: str) -> list[str]:
    """Return the interpreter arguments that start one of the harness's modules."""
    start = f"from branchwise_harness.{module} import main"
    return ["-c", f"import sys; sys.path[0] = {_HERE!r}; {start}; del sys.path[0]; main()"]


def own_pytest() -> dict[str, str]:
    """Locate our own pytest and its dependencies, for an interpreter that has none."""
    specs = filter(None, map(importlib.util.find_spec, _PYTEST_PACKAGES))
    return {s.name: (s.submodule_search_locations or [str(s.origin)])[0] for s in specs}


@dataclass(frozen=True)
class Sandbox:
    """Run Python in a new scratch folder, under resource limits and optional confinement."""

    python: str | None = None  # None: the one that runs branchwise, on whichever machine
    limits: Limits = LIMITS
    confined: bool = True
    project: str | None = None  # a folder that programs may read, except its dot files

    async def run(
        self,
        arguments: Sequence[str],
        files: Mapping[str, bytes],
        stdin: bytes = b"",
        readable: Sequence[str] = (),
        listable: Sequence[str] = (),
    ) -> Outcome:
        """Write `files` to the scratch folder, and run the interpreter there with `arguments`."""
        interpreter = await self.interpreter()
        env = {
            "PATH": f"{os.path.dirname(interpreter['python'])}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "PYTHONUTF8": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        } | interpreter["env"]
        if self.project:
            listable = [*listable, self.project]
            readable = [*readable, *map(str, Path(self.project).glob("[!.]*"))]
            env["PYTHONPATH"] = os.pathsep.join([self.project, os.path.join(self.project, "src")])
        guard = Confinement((_HERE, *interpreter["readable"], *readable), listable=tuple(listable))
        command = Command(
            [interpreter["python"], *arguments],
            env,
            stdin=stdin,
            limits=self.limits,
            files=files,
            scratch_names=["HOME"],
            guard=guard if self.confined else None,
            patient=True,
        )
        async with _cores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(pool.cores())):
            return await pool.run(command)

    async def interpreter(self) -> dict[str, Any]:
        """Ask the interpreter for its paths and whether it has pytest. The answer is cached."""
        python = self.python or sys.executable
        if python not in _interpreters:
            env = {"HOME": str(Path.home()), "PATH": os.environ.get("PATH", "")}
            try:
                outcome = await pool.run(
                    Command([python, *harness("interpreter")], env, "/", limits=Limits(60, MIB))
                )
                _interpreters[python] = json.loads(outcome.stdout.splitlines()[-1])
            except (Outage, ValueError, IndexError) as error:
                if isinstance(error, Outage) and shutil.which(python):
                    raise
                raise InputError(
                    f"{python} is not a working Python of version 3.9 or later. "
                    "Give --python the path of one, such as .venv/bin/python."
                ) from None
        return _interpreters[python]

    async def require(self) -> None:
        """Raise an error if this machine cannot run programs, or cannot confine them as asked."""
        await self.interpreter()
        try:
            outcome = await self.run(["-c", "pass"], {})
            cause = (
                ""
                if outcome.ok or outcome.exceeded
                else outcome.output.strip()[-300:] or "it failed"
            )
        except Outage as error:
            cause = str(error)
        if cause and self.confined:
            await replace(self, confined=False).require()  # a full disk is not confinement's fault
            fix = _LISTENER_FIX if LISTENER_TAKEN in cause else _REQUIREMENTS
            raise InputError(
                f"Generated programs cannot be confined on this machine. {cause}\n{fix} "
                "--unconfined (or BRANCHWISE_UNCONFINED=1) runs them without it: they can then "
                "read and change your files and use the network, so do that only in a container "
                "or on a machine that you can afford to lose."
            )
        if cause:
            raise Outage(f"Programs cannot be run. {cause}")
