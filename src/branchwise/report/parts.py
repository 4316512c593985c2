"""Render the parts of the page that show a run's summary. A live page replaces each by its id."""

import base64
from pathlib import Path
from typing import Any

from markupsafe import Markup

from branchwise.engine.text import one_line
from branchwise.report import comparisons
from branchwise.report.activity import activities
from branchwise.report.format import number, share_of_gain
from branchwise.report.rows import fitted
from branchwise.report.summary import Summary
from branchwise.report.templates import macros
from branchwise.runs.queue import is_queue

_TONES = {"Solved": "good", "Self-tested": "good", "Improved": "good", "Failed": "bad"}


def results(summary: Summary) -> dict[str, Markup]:
    """Render the parts that change only with the run's results."""
    run, best, parts = summary.run, summary.best, macros("parts.html")
    patch = summary.view.whole_change(run, best) if best else ""
    tone = _TONES.get(summary.headline, "plain")
    score = number(run.best.score if run.best else None)
    return {
        "verdict": parts.verdict(summary, one_line(run.objective, 160), tone),
        "result": parts.result(summary, score, patch, str(Path.cwd())),
        "tables": _evidence(summary),
        "notes": parts.notes(summary.notes()),
    }


def _evidence(summary: Summary) -> Markup:
    chart = Markup(base64.b64encode(summary.verdict.chart.encode()).decode())
    evidence = summary.view.evidence(summary.run)
    drawn: Markup = macros("evidence.html").evidence(
        summary, evidence, chart, comparisons.rows, share_of_gain
    )
    return drawn


def facts(summary: Summary) -> dict[str, Any]:
    """Gather what the page's script must know of the run's results."""
    best = summary.best
    return {
        "title": fitted(f"{summary.headline} · {summary.run.folder.name}"),
        "best": best.id if best else None,
        "noise": summary.verdict.noise,
        "gone": [fitted(name) for name in summary.view.gone_branches(summary.run)],
    }


def progress(summary: Summary) -> dict[str, Markup]:
    """Render the parts that change as time passes: the cost and the open steps.

    A queue's results do too, since its tasks write journals of their own.
    """
    parts, steps = macros("parts.html"), activities(summary.run, summary.view)
    of_tasks = results(summary) if is_queue(summary.run) else {}
    return of_tasks | {"cost": parts.cost(summary), "steps": parts.steps(steps)}
