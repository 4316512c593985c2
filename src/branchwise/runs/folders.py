"""Where runs are kept, and how they are found by name."""

import re
import secrets
import time
from pathlib import Path

from branchwise.engine.errors import InputError, Outage, unknown
from branchwise.engine.journal.file import FILE_NAME

HOME = Path(".branchwise")
RUNS = HOME / "runs"


def named(name: str) -> Path:
    """The default folder for a run of this name, which git ignores."""
    try:
        RUNS.mkdir(parents=True, exist_ok=True)
        (HOME / ".gitignore").write_text("*\n")
    except OSError as error:
        kind = InputError if isinstance(error, PermissionError | NotADirectoryError) else Outage
        raise kind(f"Cannot keep runs in {RUNS}: {error.strerror}. Give --run-dir.") from None
    return (RUNS / re.sub(r"[^\w-]+", "-", name)).absolute()


def fresh(job: str) -> Path:
    return named(f"{job}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def stored() -> list[Path]:
    """The runs in the default place, the last one written last."""
    journals = sorted(RUNS.glob(f"*/{FILE_NAME}"), key=lambda path: path.stat().st_mtime_ns)
    return [path.parent.absolute() for path in journals]


def find(run: str | Path | None) -> Path:
    """A run by its folder, its journal or its name. None is the latest."""
    if run is not None:
        given = Path(run).parent if Path(run).name == FILE_NAME else Path(run)
        for folder in (given, RUNS / run):
            if (folder / FILE_NAME).is_file():
                return folder.absolute()
    runs = stored()
    if not runs:
        place = RUNS if run is None else run
        raise InputError(f"There is no run in {place}. Give the folder of one, or start one.")
    if run is None:
        return runs[-1]
    error = unknown("run", str(run), [folder.name for folder in runs[-10:]])
    raise InputError(f"{error} `branchwise runs` lists them all.")
