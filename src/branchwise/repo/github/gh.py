"""Run `gh`, which holds the user's login, and turn its failures into our errors."""

import itertools
import json
import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping
from typing import Any

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line
from branchwise.process import pool
from branchwise.process.command import Command, Limits, Outcome
from branchwise.repo.github.addresses import GITHUB

TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_DISPLAY_VARIABLES = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "DEBUG")
_NEEDS_LOGIN = 4  # gh's exit status
_PAGE_SIZE = 100
_SECONDS = 120


class NotFound(InputError):
    """GitHub has no such thing, or hides it from this login."""


async def is_set_up_for(host: str) -> bool:
    """Say whether the user has named this host to `gh`, without asking the host.

    `gh` itself sends a token from a variable to any host that it is told to call.
    """
    if host in (GITHUB, os.environ.get("GH_HOST", "").lower()):
        return True
    stored_only = {name: value for name, value in os.environ.items() if name not in TOKENS}
    return (await _attempt(stored_only, "auth", "token", f"--hostname={host}")).ok


async def run(host: str, *arguments: str, stdin: bytes = b"") -> Any:
    """Run a command that calls this host, and return the JSON that it prints."""
    login = f"Run: gh auth login --hostname {host}"
    if not await is_set_up_for(host):
        raise InputError(f"gh is not set up for {host}, so nothing was sent there. {login}")
    outcome = await _attempt({**os.environ, "GH_HOST": host}, *arguments, stdin=stdin)
    if outcome.ok:
        try:
            return json.loads(outcome.stdout_text)
        except ValueError:
            raise Outage(f"{host} did not answer as GitHub does. Try again later.") from None
    cause = one_line(f"{outcome.stderr_text} {_details(outcome)}", 400) or pool.ending(outcome)
    if outcome.code == _NEEDS_LOGIN or "HTTP 401" in cause:
        raise InputError(f"gh is not logged in to {host}, or its token has expired. {login}")
    if re.search(r"HTTP 4(04|10)|Could not resolve to an? ", cause):
        raise NotFound(f"{host} has no such page, or your login cannot see it: {cause}")
    if re.search(r"HTTP 4\d\d|not accessible|SAML", cause) and not re.search(
        r"(?i)rate limit|HTTP 4(08|29)", cause
    ):
        raise InputError(f"{host} refused: {cause}")
    raise Outage(f"gh got no answer from {host}: {cause} Try again later.")


async def get(host: str, path: str) -> Any:
    return await run(host, "api", path)


async def post(host: str, path: str, fields: Mapping[str, object]) -> Any:
    """Send JSON on standard input, where `gh` reads no text as a file's name or a placeholder."""
    return await run(host, "api", path, "--input=-", stdin=json.dumps(fields).encode())


async def each(host: str, query: str) -> AsyncIterator[Any]:
    """Yield the items of a list, page by page. `query` is a path that already has a parameter."""
    for number in itertools.count(1):
        page = await get(host, f"{query}&per_page={_PAGE_SIZE}&page={number}")
        for item in page:
            yield item
        if len(page) < _PAGE_SIZE:
            return


async def _attempt(variables: Mapping[str, str], *arguments: str, stdin: bytes = b"") -> Outcome:
    if not shutil.which("gh"):
        raise InputError(
            "GitHub's command `gh` is needed, and is not on the PATH. Install it, and run:"
            " gh auth login"
        )
    env = {name: value for name, value in variables.items() if name not in _DISPLAY_VARIABLES}
    env |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_PROMPT_DISABLED": "1", "NO_COLOR": "1"}
    return await pool.run(Command(["gh", *arguments], env, "/", stdin, Limits(seconds=_SECONDS)))


def _details(outcome: Outcome) -> str:
    """Return the reasons in a refusal's body, which `gh` leaves out of its own message."""
    try:
        errors = json.loads(outcome.stdout_text)["errors"]
        return " ".join(error.get("message") or json.dumps(error) for error in errors)
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""
