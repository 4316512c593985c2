"""A run as one HTML file that needs no server and no network."""

import base64
import hashlib
import itertools
import json
from collections import defaultdict
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.records import Call
from branchwise.engine.text import clip, one_line, printable, without_secrets
from branchwise.engine.tree import Node
from branchwise.engine.values import as_text
from branchwise.report.format import dollars, duration, failures, number
from branchwise.report.summary import Summary

MOST_TEXT = 60_000  # characters of any one text; the journal has the rest
_SCRIPTS = ("vendor/libraries.min.js", "tree.js", "chart.js", "node.js", "main.js")
_TONES = {"solved": "good", "improved": "good", "finished": "good", "failed": "bad"}


def write(summary: Summary, path: Path) -> None:
    if path.resolve() == (summary.run.folder / FILE_NAME).resolve():
        raise InputError("--html would overwrite the run's journal. Name another file.")
    page = render(summary)
    try:
        path.write_text(page, "utf-8")
    except (FileNotFoundError, IsADirectoryError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def _text(value: object) -> str:
    return printable(clip(str(value or ""), MOST_TEXT))


def render(summary: Summary) -> str:
    assets = files("branchwise.report") / "page"
    script = "\n".join(assets.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    run, best, causes = summary.run, summary.run.best, failures(summary.run, summary.view)
    data = json.dumps(_data(summary, [name for name, _ in causes]), separators=(",", ":"))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("branchwise.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: _text(value) if type(value) is str else value,
    )
    page = templates.get_template("report.html").render(
        summary=summary,
        run=run,
        title=one_line(run.objective, 160),
        tone=_TONES.get(run.status, "plain"),
        best=best,
        best_score=number(best.score if best else None),
        best_text=clip(summary.verdict.answer, 4000),
        causes=causes,
        style=Markup(assets.joinpath("report.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        licences=Markup(assets.joinpath("vendor/LICENSES.txt").read_text("utf-8")),
        data=Markup(data.replace("<", "\\u003c")),
    )
    return without_secrets(page)


def _call(call: Call) -> list[str]:
    usage = Usage(**call["usage"])
    price = f"{usage.input_tokens:,} + {usage.output_tokens:,} tokens, {dollars(usage.usd)}"
    title = f"{call['what']} · {call['request']['model']} · {price} · {duration(call['ms'] / 1000)}"
    return [_text(title), _text(call["request"]["prompt"]), _text(call["result"]["text"])]


def _data(summary: Summary, causes: list[str]) -> dict[str, Any]:
    history, view, best = summary.run.history, summary.view, summary.run.best
    nodes, numbered = history.tree.nodes, {name: place for place, name in enumerate(causes)}
    # A call belongs to a step, whose nodes share it. Those of no finished step go to the root.
    calls: defaultdict[int, list[list[str]]] = defaultdict(list)
    steps = {node.step for node in nodes} if history.calls else set()
    for call in history.calls:
        step = call["step"] or 0
        calls[step if step in steps else 0].append(_call(call))
    spent = [0, *itertools.accumulate(Usage(**call["usage"]).tokens for call in history.calls)]

    def row(node: Node) -> dict[str, Any]:
        shown = asdict(view.node(node)) | {"error": node.error, "feedback": as_text(node.feedback)}
        cause, reward = shown.pop("cause"), shown.pop("reward")
        facts = {"parent": node.parent.id if node.parent else -1, "score": node.score}
        facts["spent"] = spent[history.calls_before[node.step]] if spent[-1] else node.id
        more = {"step": node.step, "reward": reward, "goal": node.goal or None}
        more["breaks"] = None if node.feasible else True
        more["cause"] = numbered.get(cause or "") if node.id else None
        texts = {name: _text(text) for name, text in shown.items() if text}
        return facts | texts | {name: value for name, value in more.items() if value is not None}

    return {
        "noun": view.noun,
        "titles": {"state": view.state_title, "feedback": view.feedback_title},
        "measured": view.measured,
        "maximize": history.tree.maximize,
        "best": best.id if best else None,
        "unit": "tokens" if spent[-1] else f"{view.noun}s",
        "noise": summary.verdict.noise,
        "nodes": list(map(row, nodes)),
        "calls": calls,
    }
