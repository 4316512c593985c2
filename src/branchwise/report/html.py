"""Render a run as one HTML page, which works as a file with no server and no network."""

import base64
import functools
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.masking import MASK, masked
from branchwise.engine.text import one_line, printable
from branchwise.report.activity import activities
from branchwise.report.format import number, reference
from branchwise.report.rows import Rows, fitted
from branchwise.report.summary import Summary

_SCRIPTS = (
    "vendor/libraries.min.js", "elements.js", "run.js", "parts.js", "tree.js", "chart.js",
    "scatter.js", "node.js", "search.js", "live.js", "main.js",
)  # fmt: skip
_TONES = {"solved": "good", "self_tested": "good", "improved": "good", "failed": "bad"}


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
    script = "\n".join([f"const MASK = {json.dumps(MASK)};", *map(_asset, _SCRIPTS)])
    data = {
        "noun": view.noun,
        "titles": {"state": view.state_title, "feedback": view.feedback_title},
        "measured": view.measured,
        "maximize": summary.run.history.tree.maximize,
        "reference": fitted(reference(summary.run.folder)),
        "live": live,
        "news": {"nodes": rows.nodes, "calls": rows.calls, "facts": results["facts"]},
    }
    template = _templates().get_template("report.html")
    return template.render(
        summary=summary,
        parts=results["parts"] | progress(summary),
        live=live is not None,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        licences=Markup(_asset("vendor/LICENSES.txt")),
        data=Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")),
    )


def findings(summary: Summary, rows: Rows) -> dict[str, Any]:
    """Render what changes only with the run's results: HTML parts, and data for the script."""
    run, verdict, macros = summary.run, summary.verdict, _macros()
    best, causes = run.best, rows.causes.groups()
    patch = summary.view.whole_change(run, best) if best else ""
    tone = None if summary.is_turned_down else _TONES.get(run.status)
    chart = base64.b64encode(verdict.chart.encode()).decode()
    parts = {
        "verdict": macros.verdict(summary, one_line(run.objective, 160), tone),
        "result": macros.result(summary, best, number(best.score if best else None), patch),
        "tables": macros.tables(verdict, Markup(chart)),
        "causes": macros.causes(causes),
        "notes": macros.notes(summary.notes()),
    }
    facts = {
        "title": fitted(f"{summary.headline} · {run.folder.name}"),
        "best": best.id if best else None,
        "noise": verdict.noise,
        "causes": [group.kinds for group in causes],
    }
    return {"parts": parts, "facts": facts}


def progress(summary: Summary) -> dict[str, Markup]:
    """Render the parts that change as time passes: the cost and the open steps."""
    macros, steps = _macros(), activities(summary.run, summary.view)
    return {"cost": macros.cost(summary), "steps": macros.steps(steps)}


def _asset(name: str) -> str:
    return (files("branchwise.report") / "page").joinpath(name).read_text("utf-8")


def _macros() -> Any:
    return _templates().get_template("parts.html").module


@functools.cache
def _templates() -> jinja2.Environment:
    """Load the templates. Every value that is not `Markup` is masked, then escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("branchwise.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: masked(printable(fitted(value))) if type(value) is str else value,
    )
    # As JSON, since a browser changes the line endings in HTML.
    templates.filters["exact"] = lambda text, is_code: escape(json.dumps(masked(text, is_code)))
    templates.filters["shown"] = lambda text, is_code: escape(printable(fitted(text, is_code)))
    return templates
