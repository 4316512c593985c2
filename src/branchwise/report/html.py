"""A run as one HTML page. As a file, it needs no server and no network."""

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
_TONES = {"solved": "good", "improved": "good", "failed": "bad"}


def write(summary: Summary, path: Path) -> None:
    if path.resolve() == (summary.run.folder / FILE_NAME).resolve():
        raise InputError("--html would overwrite the run's journal. Name another file.")
    rows = Rows(summary.run.history, summary.view)
    page = render(summary, rows, findings(summary, rows))
    try:
        path.write_text(page, "utf-8")
    except (FileNotFoundError, IsADirectoryError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def render(summary: Summary, rows: Rows, found: dict[str, Any], live: object = None) -> str:
    """`found` are the `findings`. `live` is what a served page needs to ask for news."""
    view, script = (
        summary.view,
        "\n".join([f"const MASK = {json.dumps(MASK)};", *map(_asset, _SCRIPTS)]),
    )
    data = {
        "noun": view.noun,
        "titles": {"state": view.state_title, "feedback": view.feedback_title},
        "measured": view.measured,
        "maximize": summary.run.history.tree.maximize,
        "reference": fitted(reference(summary.run.folder)),
        "live": live,
        "news": {"nodes": rows.nodes, "calls": rows.calls, "facts": found["facts"]},
    }
    template = _templates().get_template("report.html")
    return template.render(
        summary=summary,
        parts=found["parts"] | progress(summary),
        live=live is not None,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        licences=Markup(_asset("vendor/LICENSES.txt")),
        data=Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")),
    )


def findings(summary: Summary, rows: Rows) -> dict[str, Any]:
    """What the mere passing of time does not change: parts as HTML, and facts for the script."""
    run, verdict, macros = summary.run, summary.verdict, _macros()
    best, causes = run.best, rows.causes.groups()
    patch = summary.view.whole_change(run, best) if best else ""
    chart = base64.b64encode(verdict.chart.encode()).decode()
    parts = {
        "verdict": macros.verdict(summary, one_line(run.objective, 160), _TONES.get(run.status)),
        "result": macros.result(summary, best, number(best.score if best else None), patch),
        "tables": macros.tables(verdict, Markup(chart)),
        "causes": macros.causes(causes),
        "notes": macros.notes(summary.asides()),
    }
    facts = {
        "title": fitted(f"{summary.headline} · {run.folder.name}"),
        "best": best.id if best else None,
        "noise": verdict.noise,
        "causes": [group.kinds for group in causes],
    }
    return {"parts": parts, "facts": facts}


def progress(summary: Summary) -> dict[str, Markup]:
    """The other parts."""
    macros, steps = _macros(), activities(summary.run, summary.view)
    return {"cost": macros.cost(summary), "steps": macros.steps(steps)}


def _asset(name: str) -> str:
    return (files("branchwise.report") / "page").joinpath(name).read_text("utf-8")


def _macros() -> Any:
    return _templates().get_template("parts.html").module


@functools.cache
def _templates() -> jinja2.Environment:
    """Whatever is no `Markup` is masked before it is escaped."""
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
