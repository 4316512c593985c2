"""Choose the folder for a new run, and find a stored run by name.

`git clean` and `git stash --all` remove anything that git does not track. So in a git checkout, a
run's folder is inside git's own folder, and `.branchwise/runs` holds only a link to it.
"""

import contextlib
import os
import re
import secrets
import time
from pathlib import Path

from branchwise.engine.errors import InputError, Outage, unknown
from branchwise.engine.journal.file import FILE_NAME

HOME = Path(".branchwise")
RUNS = HOME / "runs"
_IN_GIT = "branchwise-runs"


def named(name: str) -> Path:
    """Return the default folder for a run of this name, or the one that such a run has already."""
    try:
        RUNS.mkdir(parents=True, exist_ok=True)
        (HOME / ".gitignore").write_text("*\n")
    except OSError as error:
        kind = InputError if isinstance(error, PermissionError | NotADirectoryError) else Outage
        raise kind(f"Cannot keep runs in {RUNS}: {error.strerror}. Give --run-dir.") from None
    link = (RUNS / re.sub(r"[^\w-]+", "-", name)).absolute()
    if (home := _home_in_git()) is None or (link.is_dir() and not link.is_symlink()):
        return link
    with contextlib.suppress(OSError):  # some file systems have no links, and `find` needs none
        link.symlink_to(os.path.relpath(home / link.name, link.parent.resolve()))
    return home / link.name


def fresh(job: str) -> Path:
    """Return the default folder for a new run."""
    return named(f"{job}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def forget(folder: Path) -> None:
    """Delete a run that has nothing but its journal."""
    (folder / FILE_NAME).unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
        if (link := RUNS / folder.name).is_symlink() and not link.exists():
            link.unlink()


def _home_in_git() -> Path | None:
    """Find the place in git's folder for the working folder's runs, if we may write there."""
    here = Path.cwd()
    for top in (here, *here.parents):
        with contextlib.suppress(OSError):
            own = top / ".git"
            if own.is_file():  # in a linked worktree or a submodule
                own = top / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
            if (own / "HEAD").exists():
                home = own.resolve() / _IN_GIT / here.relative_to(top)
                return home if os.access(own, os.W_OK) else None
    return None


def homes() -> list[Path]:
    """List the default places for the runs of the working folder."""
    return list(filter(None, [_home_in_git(), RUNS.absolute()]))


def project_of(folder: Path) -> Path | None:
    """Find the project that a run's folder is part of, if that folder is in a default place."""
    if folder.parent.match(str(RUNS)):
        return folder.parents[len(RUNS.parts)]
    return next((p.parents[1] for p in folder.parents if p.match(f".git/{_IN_GIT}")), None)


def stored() -> list[Path]:
    """List the runs in the default places, the most recently written last."""
    journals = {j.parent.name: j for home in homes()[::-1] for j in home.glob(f"*/{FILE_NAME}")}
    return [j.parent for j in sorted(journals.values(), key=lambda j: j.stat().st_mtime_ns)]


def find(run: str | Path | None) -> Path:
    """Find a run by its folder, its journal or its name. None means the latest run."""
    if run is not None:
        given = Path(run).parent if Path(run).name == FILE_NAME else Path(run)
        name = given.name if given.absolute().parent == RUNS.absolute() else run
        for folder in (given, *(home / name for home in homes())):
            if (folder / FILE_NAME).is_file():
                return folder.resolve() if folder.is_symlink() else folder.absolute()
    runs = stored()
    if not runs:
        place = RUNS if run is None else run
        raise InputError(f"There is no run in {place}. Give the folder of one, or start one.")
    if run is None:
        return runs[-1]
    error = unknown("run", str(run), [folder.name for folder in runs[-10:]])
    raise InputError(f"{error} `branchwise runs` lists them all.")
