"""Run `branchwise show`, which reports on a stored or a live run."""

import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from branchwise.cli import output
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.node import describe
from branchwise.jobs import view_of
from branchwise.report import markdown, terminal
from branchwise.report.progress import node_line, say
from branchwise.report.summary import Summary
from branchwise.runs import folders
from branchwise.runs.queue import one_task
from branchwise.runs.stored import Stored


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    folder = folders.find(flags.get("subject"))
    if (task := flags.pop("task", None)) is not None:
        folder = one_task(Stored.read(folder), task).folder
    if "markdown" in flags and as_json:
        raise InputError("--markdown and --json do not go together. Leave one of them out.")
    if "web" in flags:
        return _serve(folder, flags | ({"json": True} if as_json else {}))
    if "port" in flags:
        raise InputError("--port is for the live page. Add --web.")
    screen = None if "all" in flags else shutil.get_terminal_size((120, 50))
    history = History(calls="node" in flags or "html" in flags)
    if "follow" in flags:
        _follow(folder, history, screen)
    stored = Stored.read(folder, history)
    view = view_of(stored)
    if "html" in flags:
        from branchwise.report import html

        html.write(Summary(stored, view), Path(flags["html"]))
        say(f"Wrote {flags['html']}.")
    if "markdown" in flags:
        _markdown(Summary(stored, view), flags.get("node"))
    elif "node" in flags:
        _node(stored, flags["node"], as_json)
    elif as_json:
        output.json(view.result(stored) | {"tree": stored.history.tree.records()})
    elif "html" not in flags:
        output.lines(terminal.overview(Summary(stored, view), screen))
    return 0


def _serve(folder: Path, flags: dict[str, Any]) -> int:
    if others := sorted(flags.keys() - {"subject", "web", "port"}):
        raise InputError(f"--web and --{others[0]} do not go together. Leave one of them out.")
    port = flags.get("port", "0")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise InputError(f"--port must be from 1 to 65535, or 0 for a free one, not {port!r}.")
    from branchwise.report.live import Live
    from branchwise.report.server import Server

    with Server(int(port), lambda: Live(folder, view_of)) as server:
        print(server.address, flush=True)
        say(f"Open that address to watch {folder.name}. Ctrl-C ends the page, and not the run.")
        server.serve_forever()
    return 0


def _markdown(summary: Summary, number: str | None) -> None:
    node = None if number is None else summary.run.node(number)
    if node and "base" not in summary.run.identity:
        raise InputError("--markdown takes --node only for a run on a repository.")
    output.lines([markdown.report(summary, node).rstrip("\n")])


def _node(stored: Stored, number: str, as_json: bool) -> None:
    node = stored.node(number)
    if as_json:
        output.json(describe(node) | {"details": node.data or {}})
    else:
        output.lines(terminal.node_page(stored, view_of(stored), node))


def _follow(folder: Path, history: History, screen: os.terminal_size | None) -> None:
    """Watch the run until it ends: redraw the overview on a terminal, or print each new node."""
    seen, clear = 0, "\x1b[H\x1b[2J" if sys.stdout.isatty() else ""
    while True:
        started = time.monotonic()
        stored = Stored.read(folder, history)
        view = view_of(stored)
        print(clear, end="")
        if stored.status != "running":
            return
        if clear:
            output.lines(terminal.overview(Summary(stored, view), screen))
        else:
            for node in stored.history.tree.nodes[seen:]:
                say(node_line(view, node))
        seen = len(stored.history.tree)
        time.sleep(max(0.5, 4 * (time.monotonic() - started)))  # leave the CPU to a large run
