"""Calls from a user's code that have lost their run: in another process, or on a bare thread."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

from branchwise.engine.errors import InputError
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Elsewhere, Scope

log = logging.getLogger("branchwise")
_unwarned: dict[RunState, int] = {}  # the searches that are going, each with its thread


@contextlib.contextmanager
def watching(state: RunState) -> Iterator[None]:
    _unwarned[state] = threading.get_ident()
    try:
        yield
    finally:
        _unwarned.pop(state, None)


def paying(scope: Scope | Elsewhere | None, who: str) -> Scope | None:
    """The scope in which `who` is about to spend. None outside any search."""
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
