"""Find the few items of a list that something needs, in few tries."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


async def fewest(
    fixed: list[T], items: list[T], works: Callable[[list[T]], Awaitable[bool]]
) -> list[T]:
    """Reduce `items`, which suffice beside `fixed`, by halving. Earlier ones are preferred."""
    if len(items) == 1:
        return items
    first, second = items[: len(items) // 2], items[len(items) // 2 :]
    for half in (first, second):
        if await works([*fixed, *half]):
            return await fewest(fixed, half, works)
    second = await fewest([*fixed, *first], second, works)
    return [*await fewest([*fixed, *second], first, works), *second]
