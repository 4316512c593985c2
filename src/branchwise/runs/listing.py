"""List the stored runs for `branchwise runs`. A cache avoids reading unchanged journals again."""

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
    view_of: Callable[[Stored], View], on_error: Callable[[str], None]
) -> list[tuple[dict[str, Any], str]]:
    """Return each run's result and a short description, the most recently written first."""
    cached, entries = {}, {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        cached = {key: (dict(r), about) for key, r, about in json.loads(_CACHE.read_bytes())}
    for folder in reversed(folders.stored()):
        try:
            file = (folder / FILE_NAME).stat()
            key = f"{__version__} {folder} {file.st_size} {file.st_ctime_ns} {is_running(folder)}"
            entries[key] = cached.get(key) or _read(Stored.read(folder), view_of)
        except (InputError, OSError) as error:
            on_error(str(error))
    if entries.keys() != cached.keys():
        with contextlib.suppress(OSError):  # the cache is optional
            files.write(_CACHE, json.dumps([[key, *entry] for key, entry in entries.items()]))
    return list(entries.values())


def _read(run: Stored, view_of: Callable[[Stored], View]) -> tuple[dict[str, Any], str]:
    first = {"name": run.folder.name, "created": run.history.header["created"]}
    return first | view_of(run).result(run), one_line(run.objective, 30)
