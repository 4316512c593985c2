"""From whatever a proposer returns to a list of states."""

import reprlib
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from inspect import isawaitable
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.engine.values import canonical
from branchwise.library.calling import is_async

MAX_PROPOSALS = 1_000_000  # from one call, so that an endless generator is an error


def drained(propose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A generator's work happens as it is read, and that belongs where the callback runs."""

    def call(argument: Any) -> Any:
        states = propose(argument)
        return _bounded(states) if hasattr(states, "__next__") else states

    return propose if is_async(propose) else call


def _bounded(states: Iterable[Any]) -> list[Any]:
    return _checked([state for _, state in zip(range(MAX_PROPOSALS + 1), states, strict=False)])


def _checked(states: list[Any]) -> list[Any]:
    if len(states) > MAX_PROPOSALS:
        raise InputError(f"propose gave over {MAX_PROPOSALS:,} states at once. Give fewer.")
    return states


async def listed(states: Any, write: Callable[[Any], str] = canonical) -> list[Any]:
    """A set is put in the order of its states as `write` spells them."""
    while isawaitable(states):
        states = await states
    if states is None:
        return []
    if isinstance(states, AsyncIterable):
        found = []
        async for state in states:
            found.append(state)
            _checked(found)
        return found
    # A pydantic model can be iterated, and gives its fields.
    is_single = isinstance(states, str | bytes | Mapping) or hasattr(states, "model_dump")
    if is_single or not isinstance(states, Iterable):
        raise InputError(
            f"propose must return a list of states, not {reprlib.repr(states)}. "
            "Put a single state in a list."
        )
    is_set = isinstance(states, set | frozenset)
    return sorted(states, key=write) if is_set else _bounded(states)
