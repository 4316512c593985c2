"""Turn `unittest.main()` and `pytest.main()` into no-ops, since the harness runs the tests."""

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


def stub_main(runners: list[str], names: dict[str, Any]) -> None:
    """Replace each runner's `main`, also in `names`, where the test file may have imported it."""
    for runner in map(importlib.import_module, runners):
        stub = _NoTests if runner is unittest else lambda *arguments, **options: 0
        names.update({name: stub for name, value in names.items() if value is runner.main})
        vars(runner)["main"] = stub
