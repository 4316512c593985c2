"""Assign the embedded server's slots to calls, so that each prompt is read only once.

llama.cpp shares no KV cache between slots. So a call waits while another reads the prefix that it
needs, and then gets a copy of that slot's state. A state can be copied only after its reply has
ended.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from branchwise.models.protocols import wire
from branchwise.models.protocols.wire import Address, Refusal
from branchwise.models.request import Request
from branchwise.models.token_estimate import common_prefix, prompt_bytes

SLOTS = 4  # calls that are decoded together
STATE_FILES = 4  # slot states that are kept in files
_MIN_COPY = 100  # bytes of prompt; a shorter prefix is cheaper to read again than to copy
_TIMEOUT = 60  # seconds
_POLL_INTERVAL = 1  # seconds
_RUNAWAY = 200  # tokens of a reply, after which other calls stop waiting for it


@dataclass(eq=False)
class _State:
    """Identify a slot, or a file with a saved slot state, and the prompt that it holds."""

    number: int
    prompt: bytes = b""


class Slots:
    """Lease slots, and copy cached prompts between them. Use it only on the model loop."""

    def __init__(self, address: Address, state_files: Sequence[int]) -> None:
        self._address = address.root
        self._free = [_State(number) for number in range(SLOTS)]
        self._saved = [_State(number) for number in state_files]  # least recently used first
        self._reading: dict[object, bytes] = {}  # prompts being read, by call
        self._changed, self._queue = asyncio.Event(), asyncio.Lock()

    @contextlib.asynccontextmanager
    async def lease(self, request: Request) -> AsyncIterator[int]:
        """Yield a slot with the longest cached prefix, and hold one more per extra infill."""
        prompt = prompt_bytes(request)
        # Only the shared prefix of an infill is ever read again.
        reusable = prompt if request.suffix is None else prompt[: request.shared]
        while self._is_being_read(prompt):
            await self._changed.wait()
        is_new = len(reusable) > self._saved_length(reusable) + _MIN_COPY
        call = object()
        with contextlib.ExitStack() as stack:
            stack.callback(self._release_waiters, call)
            if is_new:
                self._reading[call] = reusable
            slot, *_ = taken = await self._take(prompt, request.count)
            stack.callback(self._free.extend, taken)
            await self._restore(slot, prompt)
            for each in taken:
                each.prompt = b""
            if is_new:
                stack.callback(asyncio.create_task(self._watch(call, slot)).cancel)
            yield slot.number
            slot.prompt = prompt
            if is_new:
                await self._save(slot)

    def _saved_length(self, prompt: bytes) -> int:
        return max((common_prefix(saved.prompt, prompt) for saved in self._saved), default=0)

    def _is_being_read(self, prompt: bytes) -> bool:
        known = self._saved_length(prompt) + _MIN_COPY
        return any(common_prefix(other, prompt) > known for other in self._reading.values())

    async def _watch(self, call: object, slot: _State) -> None:
        """Release the waiting calls if this reply runs long. Rereading the prompt is cheaper."""
        counts = set[int]()  # the first count may still be that of the slot's previous reply
        with contextlib.suppress(Refusal, LookupError):
            while len(counts) < 2:
                await asyncio.sleep(_POLL_INTERVAL)
                states = await wire.exchange_many(self._address, "/slots", None, _TIMEOUT)
                for progress in states[slot.number].get("next_token", []):
                    if progress["n_decoded"] > _RUNAWAY:
                        counts.add(progress["n_decoded"])
            self._release_waiters(call)

    def _release_waiters(self, call: object) -> None:
        self._reading.pop(call, None)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _take(self, prompt: bytes, count: int) -> list[_State]:
        """Take free slots in order of arrival, so that a call for many slots is not starved."""
        async with self._queue:
            while len(self._free) < count:
                await self._changed.wait()
        self._free.sort(key=lambda slot: -common_prefix(slot.prompt, prompt))
        taken, self._free[:] = self._free[:count], self._free[count:]
        return taken

    async def _restore(self, slot: _State, prompt: bytes) -> None:
        if self._saved_length(prompt) > common_prefix(slot.prompt, prompt) + _MIN_COPY:
            saved = max(self._saved, key=lambda saved: common_prefix(saved.prompt, prompt))
            self._saved.sort(key=lambda other: other is saved)
            await self._copy("restore", slot, saved)

    async def _save(self, slot: _State) -> None:
        self._saved.append(saved := self._saved.pop(0))
        saved.prompt = b""
        if await self._copy("save", slot, saved):
            saved.prompt = slot.prompt

    async def _copy(self, action: str, slot: _State, saved: _State) -> bool:
        """Save or restore a slot. A failure, as on a full disk, only costs rereading the prompt."""
        path, body = f"/slots/{slot.number}?action={action}", {"filename": str(saved.number)}
        try:
            await wire.exchange(self._address, path, body, _TIMEOUT)
        except Refusal:
            return False
        return True
