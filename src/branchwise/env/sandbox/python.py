"""Run Python code in the sandbox, with the interpreter that the user chose."""

import asyncio
import importlib.util
import json
import os
import shutil
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError, Outage
from branchwise.env.permissions import Permissions
from branchwise.env.sandbox import choice
from branchwise.env.sandbox.base import Access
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
class PythonSandbox:
    """Run Python in a new scratch folder, under resource limits and optional confinement."""

    python: str | None = None  # None: the one that runs branchwise, on whichever machine
    limits: Limits = LIMITS
    sandbox: str = "auto"  # as in --sandbox, or "none"
    project: str | None = None  # a folder that programs may read, except its dot files
    permissions: Permissions = field(default_factory=Permissions)

    async def run(
        self,
        arguments: Sequence[str],
        files: Mapping[str, bytes],
        stdin: bytes = b"",
        readable: Sequence[str] = (),
        folders: Sequence[str] = (),
    ) -> Outcome:
        """Write `files` to the scratch folder, and run the interpreter there with `arguments`.

        It can read the `readable` paths, and the `folders` without their dot files.
        """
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
        allowed, python = self.permissions, interpreter["python"]
        if self.project:
            folders = [*folders, self.project]
            env["PYTHONPATH"] = os.pathsep.join([self.project, os.path.join(self.project, "src")])
        own = (_HERE, os.path.dirname(python), python, *interpreter["readable"])
        access = Access(
            [*own, *readable, *folders, *allowed.read],
            allowed.write,
            [str(path) for folder in folders for path in Path(folder).glob(".*")],
            network=allowed.network,
        )
        command = Command(
            [python, *arguments],
            env | allowed.given_variables(),
            stdin=stdin,
            limits=self.limits,
            files=files,
            scratch_names=["HOME"],
            patient=True,
        )
        command = (await choice.chosen(self.sandbox)).confined(command, access)
        async with _cores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(pool.cores())):
            return await pool.run(command)

    async def interpreter(self) -> dict[str, Any]:
        """Ask the interpreter for its paths and whether it has pytest. The answer is cached."""
        python = self.python or sys.executable
        if python not in _interpreters:
            env = {n: v for n, v in os.environ.items() if n in ("PATH", "PYENV_VERSION")}
            env["HOME"] = str(Path.home())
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
        outcome = await self.run(["-c", "pass"], {})
        if not (outcome.ok or outcome.exceeded):
            raise Outage(f"Programs cannot be run. {outcome.output.strip()[-300:]}")
