"""The embedded server's slots, handed out so that each prompt is read only once.

llama.cpp shares nothing between slots. So a call waits while another reads what it needs, and
then gets a copy of that slot's state. A state can be copied only once its reply has ended.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from branchwise.models.protocols import wire
from branchwise.models.protocols.wire import Address, Refusal
from branchwise.models.request import Request
from branchwise.models.token_estimate import shared, spelt

SLOTS, SHELVES = 4, 4  # calls decoded together, and states kept beside theirs
_WORTH_COPYING = 100  # bytes of prompt
_COPYING, _BETWEEN_LOOKS = 60, 1  # seconds
_RUNAWAY = 200  # tokens of a reply, after which nobody waits for its end


@dataclass(eq=False)
class _Place:
    """A slot, or a shelf: a file that holds the state of a slot."""

    number: int
    prompt: bytes = b""


class Slots:
    """Use it only on the models' own event loop."""

    def __init__(self, address: Address, shelves: Sequence[int]) -> None:
        self._address = address.root
        self._free = [_Place(number) for number in range(SLOTS)]
        self._shelves = [_Place(number) for number in shelves]  # the last used comes last
        self._reading: dict[object, bytes] = {}  # by the call that reads it
        self._changed, self._queue = asyncio.Event(), asyncio.Lock()

    @contextlib.asynccontextmanager
    async def lease(self, request: Request) -> AsyncIterator[int]:
        """A slot that has as much of the prompt as has been read. Further replies take others."""
        prompt = spelt(request)
        # What follows a hole is read anew for each, so it is not worth keeping.
        lasting = prompt if request.suffix is None else prompt[: request.shared]
        while self._is_being_read(prompt):
            await self._changed.wait()
        is_new = len(lasting) > self._shelved(lasting) + _WORTH_COPYING
        call = object()
        with contextlib.ExitStack() as stack:
            stack.callback(self._let_others_go, call)
            if is_new:
                self._reading[call] = lasting
            slot, *_ = taken = await self._take(prompt, request.count)
            stack.callback(self._free.extend, taken)
            await self._restore(slot, prompt)
            for place in taken:
                place.prompt = b""
            if is_new:
                stack.callback(asyncio.create_task(self._watch(call, slot)).cancel)
            yield slot.number
            slot.prompt = prompt
            if is_new:
                await self._save(slot)

    def _shelved(self, prompt: bytes) -> int:
        return max((shared(shelf.prompt, prompt) for shelf in self._shelves), default=0)

    def _is_being_read(self, prompt: bytes) -> bool:
        known = self._shelved(prompt) + _WORTH_COPYING
        return any(shared(other, prompt) > known for other in self._reading.values())

    async def _watch(self, call: object, slot: _Place) -> None:
        """Reading a prompt again costs less than waiting for a reply that runs away."""
        counts = set[int]()  # at first, the server still gives that of the slot's last reply
        with contextlib.suppress(Refusal, LookupError):
            while len(counts) < 2:
                await asyncio.sleep(_BETWEEN_LOOKS)
                states = await wire.exchange_many(self._address, "/slots", None, _COPYING)
                for progress in states[slot.number].get("next_token", []):
                    if progress["n_decoded"] > _RUNAWAY:
                        counts.add(progress["n_decoded"])
            self._let_others_go(call)

    def _let_others_go(self, call: object) -> None:
        self._reading.pop(call, None)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _take(self, prompt: bytes, count: int) -> list[_Place]:
        """In order of asking, so that a call for many slots is not passed over for ever."""
        async with self._queue:
            while len(self._free) < count:
                await self._changed.wait()
        self._free.sort(key=lambda slot: -shared(slot.prompt, prompt))
        taken, self._free[:] = self._free[:count], self._free[count:]
        return taken

    async def _restore(self, slot: _Place, prompt: bytes) -> None:
        if self._shelved(prompt) > shared(slot.prompt, prompt) + _WORTH_COPYING:
            shelf = max(self._shelves, key=lambda shelf: shared(shelf.prompt, prompt))
            self._shelves.sort(key=lambda other: other is shelf)
            await self._copy("restore", slot, shelf)

    async def _save(self, slot: _Place) -> None:
        self._shelves.append(shelf := self._shelves.pop(0))
        shelf.prompt = b""
        if await self._copy("save", slot, shelf):
            shelf.prompt = slot.prompt

    async def _copy(self, action: str, slot: _Place, shelf: _Place) -> bool:
        """If it fails, as on a full disk, the server only has to read the prompt again."""
        path, body = f"/slots/{slot.number}?action={action}", {"filename": str(shelf.number)}
        try:
            await wire.exchange(self._address, path, body, _COPYING)
        except Refusal:
            return False
        return True
