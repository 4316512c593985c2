"""Render the parts of the page that show a run's summary. A live page replaces each by its id."""

import base64
from typing import Any

from markupsafe import Markup

from branchwise.engine.text import one_line
from branchwise.report.activity import activities
from branchwise.report.format import number
from branchwise.report.rows import fitted
from branchwise.report.summary import Summary
from branchwise.report.templates import macros

_TONES = {"solved": "good", "self_tested": "good", "improved": "good", "failed": "bad"}


def results(summary: Summary) -> dict[str, Markup]:
    """Render the parts that change only with the run's results."""
    run, verdict, parts = summary.run, summary.verdict, macros("parts.html")
    best = run.best
    patch = summary.view.whole_change(run, best) if best else ""
    tone = None if summary.is_turned_down else _TONES.get(run.status)
    chart = base64.b64encode(verdict.chart.encode()).decode()
    return {
        "verdict": parts.verdict(summary, one_line(run.objective, 160), tone),
        "result": parts.result(summary, best, number(best.score if best else None), patch),
        "tables": parts.tables(verdict, Markup(chart)),
        "notes": parts.notes(summary.notes()),
    }


def facts(summary: Summary) -> dict[str, Any]:
    """Gather what the page's script must know of the run's results."""
    best = summary.run.best
    return {
        "title": fitted(f"{summary.headline} · {summary.run.folder.name}"),
        "best": best.id if best else None,
        "noise": summary.verdict.noise,
    }


def progress(summary: Summary) -> dict[str, Markup]:
    """Render the parts that change as time passes: the cost and the open steps."""
    parts, steps = macros("parts.html"), activities(summary.run, summary.view)
    return {"cost": parts.cost(summary), "steps": parts.steps(steps)}
