"""Run `solve`, `improve`, `bench` or `resume` to its end, then report from the journal."""

import asyncio
import signal
import sys
from collections.abc import Awaitable
from typing import Any

from branchwise import jobs
from branchwise.cli import output
from branchwise.engine.errors import Outage
from branchwise.engine.tasks import block_on
from branchwise.engine.text import as_bytes, printable
from branchwise.report import terminal
from branchwise.report.progress import say
from branchwise.report.summary import Summary
from branchwise.runs import folders
from branchwise.runs.stored import Stored

_SUCCESS = ("solved", "self_tested", "unverified", "improved", "finished")


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    subject = flags.pop("subject", None)
    if command == "resume":
        launch, work = jobs.relaunch(folders.find(subject), flags)
    else:
        file = flags.pop("config", None)
        launch, work = jobs.launch(command, subject, flags, file)
    code, early = _attempt(work)
    if launch.preview and as_json:
        output.json(launch.preview.result)
        return 0
    if launch.preview:
        output.lines(launch.preview.lines)
        return 0
    if (stored := jobs.stored_by(launch, early)) is None:
        say(f"branchwise: {(early or {}).get('error', 'Interrupted.')}")
        if as_json:
            output.json(jobs.never_begun(early))
        return code
    _report(stored, as_json)
    return code or (0 if stored.status in _SUCCESS else 1)


def _attempt(work: Awaitable[None]) -> tuple[int, dict[str, str] | None]:
    """Run the job. If it ends early, return its exit code and its end record."""
    received: list[int] = []

    async def cancellable() -> None:
        def stop(number: int) -> None:
            received.append(number)
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)  # a second one kills, which a run survives
            if task:
                task.cancel()

        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
                loop.add_signal_handler(number, stop, number)
        await work

    try:
        block_on(cancellable())
    except asyncio.CancelledError:
        return 128 + received[0], {"status": "interrupted", "stop_reason": "interrupted"}
    except Outage as error:
        return 3, jobs.failed(error)
    return 0, None


def _report(stored: Stored, as_json: bool) -> None:
    summary = Summary(stored, jobs.view_of(stored))
    product, ending = summary.verdict.product, terminal.ending(summary)
    if as_json:
        output.json(summary.view.result(stored))
    elif product is None:
        return output.lines(ending)
    elif sys.stdout.isatty():
        print(printable(product), end="")
    else:
        sys.stdout.buffer.write(as_bytes(product))
    sys.stdout.flush()
    for line in ending:
        say(line)
