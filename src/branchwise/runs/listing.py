"""The results of the runs in this folder. A journal is read again only once it has changed."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from branchwise.config import files
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME, is_running
from branchwise.engine.text import one_line
from branchwise.runs import folders
from branchwise.runs.stored import Stored
from branchwise.runs.view import View
from branchwise.version import __version__

_CACHE = folders.HOME / "listing.json"


def listing(
    view_of: Callable[[Stored], View], complain: Callable[[str], None]
) -> list[tuple[dict[str, Any], str]]:
    """Each run's result, and what the run is about. The last one written comes first."""
    known, found = {}, {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        known = {key: (dict(r), about) for key, r, about in json.loads(_CACHE.read_bytes())}
    for folder in reversed(folders.stored()):
        try:
            file = (folder / FILE_NAME).stat()
            key = f"{__version__} {folder} {file.st_size} {file.st_ctime_ns} {is_running(folder)}"
            found[key] = known.get(key) or _read(Stored.read(folder), view_of)
        except (InputError, OSError) as error:
            complain(str(error))
    if found.keys() != known.keys():
        with contextlib.suppress(OSError):  # it only saves time
            files.write(_CACHE, json.dumps([[key, *entry] for key, entry in found.items()]))
    return list(found.values())


def _read(run: Stored, view_of: Callable[[Stored], View]) -> tuple[dict[str, Any], str]:
    first = {"name": run.folder.name, "created": run.history.header["created"]}
    return first | view_of(run).result(run), one_line(run.objective, 30)
