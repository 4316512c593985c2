"""`solve`, `improve`, `bench` and `resume`: run a job to its end, then report from its journal."""

import asyncio
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from branchwise import jobs
from branchwise.cli import output
from branchwise.engine.drive import block_on
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import printable
from branchwise.report import terminal
from branchwise.report.progress import say
from branchwise.runs import folders
from branchwise.runs.stored import Stored
from branchwise.settings import sources

_SUCCESS = ("solved", "unverified", "improved", "finished")


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    subject = flags.pop("subject", None)
    if command == "resume":
        launch, work = jobs.resume(folders.find(subject), flags)
    else:
        file = flags.pop("config", None)
        launch, work = jobs.start(
            command,
            "." if subject is None else subject,
            sources.load(jobs.SCHEMAS[command], flags, file),
        )
    code, early = _attempt(work)
    try:
        stored = Stored.read(launch.folder) if launch.folder else None
    except InputError:
        if early is None:
            raise
        stored = None
    if stored is None:  # it never began
        say(f"branchwise: {(early or {}).get('error', 'Interrupted.')}")
        if as_json:
            output.json((early or {}) | {"run_dir": None, "nodes": 0, "best": None})
        return code
    if early:  # a full disk leaves no record of itself
        stored = replace(stored, end=early)
    _report(stored, as_json, getattr(launch.settings, "out", None))
    return code or (0 if stored.status in _SUCCESS else 1)


def _attempt(work: jobs.Work) -> tuple[int, dict[str, str] | None]:
    """The exit code and the end record of a job that ended early."""
    received: list[int] = []

    async def cancellable() -> None:
        def stop(number: int) -> None:
            received.append(number)
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)  # a second one kills, which a run survives
            if task:
                task.cancel()

        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop, number)
        await work()

    try:
        block_on(cancellable())
    except asyncio.CancelledError:
        return 128 + received[0], {"status": "interrupted", "stop_reason": "interrupted"}
    except Outage as error:
        return 3, {"status": "failed", "stop_reason": "error", "error": str(error)}
    return 0, None


def _report(stored: Stored, as_json: bool, out: Path | None) -> None:
    best = stored.best
    code = f"{best.state.rstrip()}\n" if stored.job == "solve" and best and best.state else ""
    ending = terminal.ending(stored)
    if as_json:
        output.json(stored.result())
    elif stored.job == "improve" and stored.status in ("improved", "unchanged"):
        output.lines(ending)
        return
    elif "rows" in stored.end:
        output.lines([*terminal.bench_table(stored.end), f"Chart: {stored.folder / 'chart.svg'}"])
    elif sys.stdout.isatty():
        print(printable(code), end="")
    else:
        sys.stdout.buffer.write(code.encode(errors="replace"))
    sys.stdout.flush()
    for line in ending:
        say(line)
    if out and code and stored.status in _SUCCESS:
        _write(out, code)


def _write(out: Path, code: str) -> None:
    """`out` is often the user's own module, which a full disk must not leave half written."""
    target = out.resolve()
    if target.exists() and not target.is_file():
        target.write_text(code, "utf-8", "replace")
        return
    partial = target.with_name(f".{target.name}.partial")
    try:
        partial.write_text(code, "utf-8", "replace")
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
