"""Supply a confined agent with a subscription's access token, and never with its refresh token.

A refresh token works once, so a copy that used it would log the user out. The maker's own program
renews the user's real login instead, outside the sandbox and with no model.
"""

import asyncio
import contextlib
import fcntl
import os
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

_RENEW_WITHIN = 240  # seconds. The programs renew a token only in its last five minutes.
_RETRY_SECONDS, _MAX_SECONDS = 30, 90


class Token(NamedTuple):
    content: dict[str, Any]  # of the agent's file of credentials
    expires: float = float("inf")  # in seconds since 1970


@dataclass
class Subscription:
    name: str  # of the file of credentials, in the agent's folder
    read: Callable[[], Awaitable[Token]]
    renewal: Sequence[str]  # a command that renews the user's login if that is due
    variables: Mapping[str, str]
    folder: Path  # of the user's settings
    _next_try: float = 0

    async def current(self) -> dict[str, Any]:
        """Return the agent's credentials, after a renewal if they are about to expire."""
        token = await self.read()
        if token.expires - time.time() < _RENEW_WITHIN and time.monotonic() >= self._next_try:
            await asyncio.to_thread(self._renew)
            token, self._next_try = await self.read(), time.monotonic() + _RETRY_SECONDS
        return token.content

    def _renew(self) -> None:
        """Run one renewal at a time on this machine. If it fails, the agent will say why.

        It has no supervisor, since it must live to store the new token even if we are killed.
        """
        nothing = subprocess.DEVNULL
        with contextlib.suppress(OSError, subprocess.TimeoutExpired), contextlib.ExitStack() as end:
            with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
                end.callback(os.close, lock := os.open(self.folder, os.O_RDONLY))
                fcntl.flock(lock, fcntl.LOCK_EX)
            empty = end.enter_context(tempfile.TemporaryDirectory(prefix="branchwise-"))
            subprocess.run(
                self.renewal, env=self.variables, cwd=empty, timeout=_MAX_SECONDS,
                stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True,
            )  # fmt: skip
