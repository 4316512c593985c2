"""A run as one HTML file that needs no server and no network."""

import base64
import hashlib
import itertools
import json
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import Record
from branchwise.engine.text import clip, one_line, printable, without_secrets
from branchwise.engine.tree import Node
from branchwise.report import format as words
from branchwise.report import terminal
from branchwise.report.verdict import verdict
from branchwise.runs.stored import Stored

MOST_TEXT = 60_000  # characters of any one text; the journal has the rest
_SCRIPTS = ("vendor/libraries.min.js", "tree.js", "chart.js", "node.js", "main.js")
_TONES = {"solved": "good", "improved": "good", "finished": "good", "failed": "bad"}


def write(run: Stored, path: Path) -> None:
    if path.resolve() == (run.folder / FILE_NAME).resolve():
        raise InputError("--html would overwrite the run's journal. Name another file.")
    page = render(run)
    try:
        path.write_text(page, "utf-8")
    except (FileNotFoundError, IsADirectoryError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def _text(value: object) -> str:
    return printable(clip(str(value or ""), MOST_TEXT))


def render(run: Stored) -> str:
    assets = files("branchwise.report") / "page"
    script = "\n".join(assets.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    headline, grounds = verdict(run)
    causes, best = words.failures(run), run.best
    data = json.dumps(_data(run, [name for name, _ in causes]), separators=(",", ":"))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("branchwise.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: _text(value) if type(value) is str else value,
    )
    page = templates.get_template("report.html").render(
        run=run,
        title=one_line(run.objective, 160),
        headline=headline,
        tone=_TONES.get(run.status, "plain"),
        grounds=grounds,
        stopped=words.why_stopped(run),
        meters=words.cost(run),
        caveat=words.cost_caveat(run),
        commands=words.next_commands(run)[:-1],
        best=best,
        best_score=words.number(best.score if best else None),
        best_text=clip(words.best_result(run), 4000),
        noun=words.NOUNS.get(run.job, "node"),
        causes=causes,
        asides=words.asides(run),
        table=terminal.bench_rows(run.end) if "rows" in run.end else None,
        style=Markup(assets.joinpath("report.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        licences=Markup(assets.joinpath("vendor/LICENSES.txt").read_text("utf-8")),
        data=Markup(data.replace("<", "\\u003c")),
    )
    return without_secrets(page)


def _call(call: Record) -> list[str]:
    usage = Usage(**call["usage"])
    price = f"{usage.input_tokens:,} + {usage.output_tokens:,} tokens, {words.dollars(usage.usd)}"
    title = (
        f"{call['what']} · {call['request']['model']} · {price} ·"
        f" {words.duration(call['ms'] / 1000)}"
    )
    return [_text(title), _text(call["request"]["prompt"]), _text(call["result"]["text"])]


def _data(run: Stored, causes: list[str]) -> dict[str, Any]:
    history, job, best = run.history, run.job, run.best
    nodes, numbered = history.tree.nodes, {name: number for number, name in enumerate(causes)}
    # A call belongs to a step, whose nodes share it. Those of no finished step go to the root.
    calls: defaultdict[int, list[list[str]]] = defaultdict(list)
    steps = {node.step for node in nodes} if history.calls else set()
    for call in history.calls:
        calls[call["step"] if call["step"] in steps else 0].append(_call(call))
    spent = [0, *itertools.accumulate(Usage(**call["usage"]).tokens for call in history.calls)]

    def row(node: Node) -> dict[str, Any]:
        data, parent = node.data or {}, node.parent.id if node.parent else -1
        cause = words.cause(job, node) if node.id else None
        texts = {
            "text": words.content(job, node),
            "label": words.label(job, node),
            "error": node.error,
            "feedback": node.feedback,
            "output": data.get("output"),
            "diff": data.get("diff"),
            "reflection": data.get("reflection"),
            "branch": node.state["branch"] if job == "improve" else None,
        }
        facts = {"parent": parent, "score": node.score, "step": node.step}
        facts["spent"] = spent[history.calls_before[node.step]] if spent[-1] else node.id
        more = {
            "cause": numbered.get(cause or ""),
            "reward": data.get("reward"),
            "goal": node.goal or None,
        }
        shown = {name: _text(text) for name, text in texts.items() if text}
        return facts | shown | {name: value for name, value in more.items() if value is not None}

    samples = (nodes[0].data or {}).get("samples") if nodes else None
    noun = words.NOUNS.get(job, "node")
    return {
        "job": job,
        "noun": noun,
        "maximize": history.tree.maximize,
        "best": best.id if best else None,
        "unit": "tokens" if spent[-1] else f"{noun}s",
        "noise": samples and [min(samples), max(samples)],
        "nodes": list(map(row, nodes)),
        "calls": calls,
    }
