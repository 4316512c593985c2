"""List the stored runs for `branchwise runs`. A cache avoids reading unchanged journals again."""

import contextlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from branchwise.config import files
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME, is_running
from branchwise.engine.text import one_line
from branchwise.runs import folders, messages
from branchwise.runs.stored import Stored
from branchwise.runs.view import View
from branchwise.version import __version__

_CACHE = folders.HOME / "listing.json"


class Listed(NamedTuple):
    """Hold what the table shows of a run, besides its result."""

    headline: str
    best: float | None  # the score of its best result
    usage: dict[str, Any]  # a `Usage`, as it is stored
    about: str


def listing(
    view_of: Callable[[Stored], View], on_error: Callable[[str], None]
) -> list[tuple[dict[str, Any], Listed]]:
    """Return each run's result and its row of the table, the most recently written first."""
    cached, entries = {}, {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        rows = json.loads(_CACHE.read_bytes())
        cached = {key: (dict(result), Listed(**row)) for key, result, row in rows}
    for folder in reversed(folders.stored()):
        try:
            file = (folder / FILE_NAME).stat()
            state = file.st_size, file.st_ctime_ns, is_running(folder), messages.waiting(folder)
            key = f"{__version__} {folder} {state}"
            entries[key] = cached.get(key) or _read(Stored.read(folder), view_of)
        except (InputError, OSError) as error:
            on_error(str(error))
    if entries.keys() != cached.keys():
        with contextlib.suppress(OSError):  # the cache is optional
            rows = [[key, result, row._asdict()] for key, (result, row) in entries.items()]
            files.write(_CACHE, json.dumps(rows))
    return list(entries.values())


def _read(run: Stored, view_of: Callable[[Stored], View]) -> tuple[dict[str, Any], Listed]:
    first = {"name": run.folder.name, "created": run.history.header["created"]}
    view = view_of(run)
    best, usage = view.best_result(run), view.usage(run).record()
    row = Listed(
        view.headline(run), best.score if best else None, usage, one_line(run.objective, 30)
    )
    return first | view.result(run), row
