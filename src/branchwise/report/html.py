"""Render a run as one HTML page, which works as a file with no server and no network."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from markupsafe import Markup

from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.masking import MASK
from branchwise.report import parts
from branchwise.report.format import reference
from branchwise.report.rows import Rows, fitted
from branchwise.report.summary import Summary
from branchwise.report.templates import macros, templates

_PAGE = files("branchwise.report") / "page"
_MAX_CAUSES = 200


def write(summary: Summary, path: Path) -> None:
    if path.resolve() == (summary.run.folder / FILE_NAME).resolve():
        raise InputError("--html would overwrite the run's journal. Name another file.")
    rows = Rows(summary.run.history, summary.view)
    page = render(summary, rows, findings(summary, rows))
    try:
        path.write_text(page, "utf-8")
    except (FileNotFoundError, IsADirectoryError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def render(summary: Summary, rows: Rows, results: dict[str, Any], live: object = None) -> str:
    """Render the whole page.

    `results` comes from `findings`. On a served page, `live` is the cursor from which the page asks
    for updates.
    """
    view = summary.view
    libraries, mask = _asset("vendor/libraries.min.js"), f"const MASK = {json.dumps(MASK)};"
    script = "\n".join([mask, libraries, *_assets(".js", last="main.js")])
    data = {
        "noun": view.noun,
        "titles": {"state": view.state_title, "feedback": view.feedback_title},
        "measured": view.measured,
        "maximize": summary.run.history.tree.maximize,
        "directions": [(fitted(name), way) for name, way in view.directions(summary.run).items()],
        "reference": fitted(reference(summary.run.folder)),
        "live": live,
        "news": {"nodes": rows.nodes, "calls": rows.calls, "facts": results["facts"]},
    }
    template = templates().get_template("report.html")
    return template.render(
        summary=summary,
        parts=results["parts"] | parts.progress(summary),
        live=live is not None,
        style=Markup("\n".join(_assets(".css"))),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        licences=Markup(_asset("vendor/LICENSES.txt")),
        data=Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")),
    )


def findings(summary: Summary, rows: Rows) -> dict[str, Any]:
    """Render what changes only with the run's results: HTML parts, and data for the script."""
    causes = rows.causes.groups()
    named = [{"name": fitted(each.name), "kinds": each.kinds} for each in causes[:_MAX_CAUSES]]
    facts = {"causes": named, "isRunning": summary.run.status == "running"}
    listed = macros("causes.html").causes(causes, _MAX_CAUSES)
    return {
        "parts": parts.results(summary) | {"causes": listed},
        "facts": parts.facts(summary) | facts,
    }


def _asset(name: str) -> str:
    return _PAGE.joinpath(name).read_text("utf-8")


def _assets(suffix: str, last: str = "") -> list[str]:
    """Read the page's own files of one kind, in the order of their names."""
    names = (file.name for file in _PAGE.iterdir() if file.name.endswith(suffix))
    return [_asset(name) for name in sorted(names, key=lambda name: (name == last, name))]
