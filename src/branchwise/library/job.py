"""Tell the commands that a library search can only be resumed from Python.

Its callbacks are not stored, so only the program that started it can run it.
"""

from typing import NoReturn

from branchwise.config.schema import SearchSettings
from branchwise.runs.job import from_python
from branchwise.runs.stored import Stored

SCHEMA = SearchSettings


def resume(run: Stored, *_: object) -> NoReturn:
    raise from_python(run)
