"""Tell in a run's reports that a model wrote its benchmark, and where to read that."""

import logging
from pathlib import Path
from typing import Any

from branchwise.engine.errors import Outage
from branchwise.engine.journal.records import Facts
from branchwise.engine.text import clip, one_line
from branchwise.runs.benchmark import FOLDER_NAME, Benchmark
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")
_MAX_SHOWN = 8000  # characters of all its files


def show(benchmark: Benchmark, run_folder: Path, is_new: bool) -> None:
    """Copy the files to the run's folder for the user to read, and print a new benchmark."""
    place = run_folder / FOLDER_NAME
    try:
        for path, text in {**benchmark.files, **benchmark.held_out}.items():
            file = place / path.removeprefix(benchmark.folder)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
            file.chmod(0o755 if text.startswith("#!") else 0o644)
    except OSError as error:
        raise Outage(f"Cannot write in {place}: {error.strerror}.") from None
    for path, text in benchmark.files.items() if is_new else ():
        log.info("%s:\n%s", path, clip(text.rstrip(), _MAX_SHOWN // len(benchmark.files)))
    for name, line in benchmark.commands.items():
        log.info("%s: %s", name.capitalize(), line)
    log.info("%s No experiment can change it. There is a copy in %s", _authorship(benchmark), place)


def identity(run: Stored) -> Facts:
    """Return the run's identity, with the commands that a model wrote in place of the user's."""
    if benchmark := Benchmark.of(run.history):
        return run.identity | dict(benchmark.commands)
    return run.identity | ({"metric": "Not written yet"} if _is_to_be_written(run) else {})


def reasons(run: Stored) -> list[str]:
    if not (benchmark := Benchmark.of(run.history)):
        return ["The benchmark has not been written yet."] if _is_to_be_written(run) else []
    place, here = run.folder / FOLDER_NAME, Path.cwd()
    place = place.relative_to(here) if place.is_relative_to(here) else place
    return [f"{_authorship(benchmark)} Check that it measures what you care about: {place}"]


def for_commit(run: Stored) -> list[str]:
    benchmark = Benchmark.of(run.history)
    return [f"{_authorship(benchmark)} It is not part of this commit."] if benchmark else []


def result(run: Stored) -> dict[str, Any]:
    """Return the field of `--json`, which a run with the user's own metric lacks."""
    if not (benchmark := Benchmark.of(run.history)):
        return {}
    paths = [*benchmark.files, *benchmark.held_out]
    facts = {
        "written_by": "model",
        "metric": benchmark.commands["metric"],
        "holdout": benchmark.commands.get("holdout"),
        "folder": str(run.folder / FOLDER_NAME),
        "files": [path.removeprefix(benchmark.folder) for path in paths],
    }
    return {"benchmark": facts}


def _authorship(benchmark: Benchmark) -> str:
    what = "the benchmark and its holdout" if "holdout" in benchmark.commands else "the benchmark"
    where = f", in the run {one_line(benchmark.written_in)}" if benchmark.written_in else ""
    return f"A model wrote {what}{where}."


def _is_to_be_written(run: Stored) -> bool:
    return "subject" in run.history.header["config"] and not run.identity.get("metric")
