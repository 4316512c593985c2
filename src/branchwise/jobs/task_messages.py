"""Keep the log readable where one command opens a run for each of many tasks, again and again."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from branchwise.engine import budget_notes
from branchwise.engine.text import one_line

log = logging.getLogger("branchwise")
_task_id = ContextVar("task_id", default="")


@contextlib.contextmanager
def of_task(task_id: str) -> Iterator[None]:
    """Mark what is logged in this block as coming from a task."""
    token = _task_id.set(one_line(task_id, 200))
    try:
        yield
    finally:
        _task_id.reset(token)


@contextlib.contextmanager
def condensed() -> Iterator[None]:
    """Show each message once, and of a task's own only the warnings, after its id.

    Messages that are logged with the same `topic` count as one.
    """
    seen: set[tuple[str, str]] = set()

    def is_shown(record: logging.LogRecord) -> bool:
        task_id, text = _task_id.get(), record.getMessage()
        is_detail = task_id and record.levelno < logging.WARNING
        # A task takes the allowance of its turn for the whole budget, which would mislead.
        is_of_budget = record.pathname == budget_notes.__file__
        key = task_id, getattr(record, "topic", text)
        if is_detail or is_of_budget or key in seen:
            return False
        seen.add(key)
        if task_id:
            record.msg, record.args = "%s: %s", (task_id, text)
        return True

    log.addFilter(is_shown)
    try:
        yield
    finally:
        log.removeFilter(is_shown)
