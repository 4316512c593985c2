"""A library search as a job. Its callbacks are not stored, so only its program can run it."""

from typing import NoReturn

from branchwise.config.schema import SearchSettings
from branchwise.runs.job import from_python
from branchwise.runs.stored import Stored

SCHEMA = SearchSettings


def resume(run: Stored, *_: object) -> NoReturn:
    raise from_python(run)
