"""Convert whatever a user's proposer returns into a list of states."""

import reprlib
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from inspect import isawaitable
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.engine.values import canonical
from branchwise.library.dispatch import is_async

MAX_PROPOSALS = 1_000_000  # from one call, so that an endless generator is an error


def drained(propose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a proposer so that a generator is consumed where the callback runs."""

    def call(argument: Any) -> Any:
        states = propose(argument)
        return _bounded(states) if hasattr(states, "__next__") else states

    return propose if is_async(propose) else call


def _bounded(states: Iterable[Any]) -> list[Any]:
    return _checked([state for _, state in zip(range(MAX_PROPOSALS + 1), states, strict=False)])


def _checked(states: list[Any]) -> list[Any]:
    if len(states) > MAX_PROPOSALS:
        raise InputError(f"propose gave over {MAX_PROPOSALS:,} states at once. Return fewer.")
    return states


async def listed(states: Any, write: Callable[[Any], str] = canonical) -> list[Any]:
    """Await or iterate a proposer's result. Sort a set by `write`, to fix its order."""
    while isawaitable(states):
        states = await states
    if states is None:
        return []
    if isinstance(states, AsyncIterable):
        collected = []
        async for state in states:
            collected.append(state)
            _checked(collected)
        return collected
    # A pydantic model can be iterated, and gives its fields.
    is_single = isinstance(states, str | bytes | Mapping) or hasattr(states, "model_dump")
    if is_single or not isinstance(states, Iterable):
        raise InputError(
            f"propose must return a list of states, not {reprlib.repr(states)}. "
            "Put a single state in a list."
        )
    is_set = isinstance(states, set | frozenset)
    return sorted(states, key=write) if is_set else _bounded(states)
