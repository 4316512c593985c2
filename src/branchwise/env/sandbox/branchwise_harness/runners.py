"""The harness runs a file's tests, so the file's own call to run them all must run none."""

from __future__ import annotations

import importlib
import io
import unittest
from types import ModuleType
from typing import Any


class _NoTests(unittest.TestProgram):
    def __init__(self, *arguments: object, **options: object) -> None:
        quiet = unittest.TextTestRunner(io.StringIO())
        super().__init__(ModuleType("none"), argv=[""], testRunner=quiet, exit=False)

    def __bool__(self) -> bool:
        return False  # as an exit status, it is a success


def disarm(runners: list[str], names: dict[str, Any]) -> None:
    """`names` are those of a file that may have imported a runner's `main` already."""
    for runner in map(importlib.import_module, runners):
        idle = _NoTests if runner is unittest else lambda *arguments, **options: 0
        names.update({name: idle for name, value in names.items() if value is runner.main})
        vars(runner)["main"] = idle
