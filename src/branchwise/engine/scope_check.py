"""Catch model calls that would escape a search's budget because they have no usable scope.

That happens when a user's callback makes the call from another process or from a thread that it
started.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

from branchwise.engine.errors import InputError
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Elsewhere, Scope

log = logging.getLogger("branchwise")
_unwarned: dict[RunState, int] = {}  # the running searches, each with its thread's id


@contextlib.contextmanager
def search_running(state: RunState) -> Iterator[None]:
    """Mark a search as running, so that `paying` warns about a call without a scope."""
    _unwarned[state] = threading.get_ident()
    try:
        yield
    finally:
        _unwarned.pop(state, None)


def paying(scope: Scope | Elsewhere | None, who: str) -> Scope | None:
    """Return the scope that pays for a call by `who`, or None outside any search.

    Raise `InputError` in another process. Warn once on a thread that has no scope.
    """
    if isinstance(scope, Elsewhere) or (scope and scope.state.pid != os.getpid()):
        raise InputError(
            f"{who} was called from another process, where it would escape the budget. "
            "Call it in `propose`, or search with `workers` in place of `executor`."
        )
    # On a search's own thread, a call without a scope comes from other async code.
    if scope is None and _unwarned and threading.get_ident() not in _unwarned.values():
        _unwarned.clear()
        log.warning(
            "%s was called on a thread that belongs to no callback, while a search is running. "
            "That call is neither budgeted nor recorded. If a callback started the thread, run "
            "its work through contextvars.copy_context().run.", who,
        )  # fmt: skip
    return scope
