"""Print results to standard output, and everything else to standard error."""

import io
import json as json_
import logging
import os
import sys
from collections.abc import Iterable

from branchwise.engine.text import printable
from branchwise.report.progress import say


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def set_up() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("branchwise")
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)


def flush_or_discard() -> None:
    """Discard output that has lost its reader, which would make Python exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def lines(text: Iterable[str]) -> None:
    for line in text:
        print(printable(line))


def json(value: object) -> None:
    print(json_.dumps(value))


def refuse(error: Exception, code: int) -> int:
    say(f"branchwise: {error}")
    return code
