"""Keep a login's files in a scratch home for as long as its agent runs.

The model's code can write there too, so no link is followed.
"""

import asyncio
import contextlib
import json
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from branchwise.agents.external.logins.base import FOLDER, Login
from branchwise.agents.external.logins.subscription import Subscription
from branchwise.engine.errors import Outage
from branchwise.repo.disk import make_folder, remove

_POLL_SECONDS = 2  # between looks at the user's login, which any of their sessions may renew


@contextlib.asynccontextmanager
async def installed(login: Login, home: Path) -> AsyncIterator[None]:
    """Write the files into `home`, and afterwards delete them with all that the agent added."""

    def clear() -> None:
        for name in {FOLDER, *(Path(path).parts[0] for path in login.files)}:
            remove(home / name)

    if login.subscription:
        login.put(f"{FOLDER}/{login.subscription.name}", await login.subscription.current())
    with contextlib.ExitStack() as stack:
        stack.callback(clear)
        try:
            home.chmod(0o700)
            clear()
            folder = os.open(make_folder(home, FOLDER), os.O_RDONLY)
            stack.callback(os.close, folder)
            for path, content in login.files.items():
                make_folder(home, Path(path).parent)
                (home / path).write_bytes(content)
                (home / path).chmod(0o600)
        except OSError as error:
            raise Outage(f"Cannot write the agent's login in {home}: {error.strerror}.") from None
        if login.subscription:
            stack.callback(asyncio.create_task(_follow(login, login.subscription, folder)).cancel)
        yield


async def _follow(login: Login, subscription: Subscription, folder: int) -> None:
    """Hand the running agent each new access token. It reads its file again when it needs one."""
    written = login.files[f"{FOLDER}/{subscription.name}"]
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        with contextlib.suppress(Outage, OSError):  # The user's file may be half written.
            credentials = await subscription.current()
            if credentials and (content := json.dumps(credentials).encode()) != written:
                login.keep_secret(credentials)
                _replace(folder, subscription.name, content)
                written = content


def _replace(folder: int, name: str, content: bytes) -> None:
    draft, flags = secrets.token_hex(8), os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
        file.write(content)
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
