"""Gather the login of a confined Claude Code."""

import contextlib
import getpass
import hashlib
import json
import re
import shlex
import sys
import unicodedata
from functools import partial
from pathlib import Path

from branchwise.agents.external.logins import clouds
from branchwise.agents.external.logins.base import (
    FOLDER,
    Login,
    Settings,
    only,
    read,
    scalars,
    table,
)
from branchwise.agents.external.logins.subscription import Subscription, Token
from branchwise.engine.values import as_score

_MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_STORE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
_COMMAND = re.compile(r".*(Helper|Refresh|Export)")  # a setting that names a program of the user's
_ACCOUNT = ("oauthAccount", "userID", "hasCompletedOnboarding")
_RENEWAL = (
    "claude", "-p", "/usage", "--tools=", "--setting-sources=", "--strict-mcp-config",
    "--no-session-persistence",
)  # fmt: skip


async def gather(login: Login) -> None:
    moved = login.first("CLAUDE_CONFIG_DIR")
    folder = Path(moved or "~/.claude").expanduser()
    state = read((folder if moved else Path.home()) / ".claude.json")
    settings = read(folder / "settings.json")
    for source in (state, settings, read(_MANAGED / "managed-settings.json")):
        login.add(table(source, "env"))
        login.take_settings(table(source, "env"))
    kept = {name: value for name, value in scalars(settings).items() if not _COMMAND.match(name)}
    kept |= only(settings, "modelOverrides")
    account = only(state, *_ACCOUNT)
    if not await _through_cloud(login):
        login.reach_by("ANTHROPIC_BASE_URL", "api.anthropic.com")
        login.take_keys(*_KEYS)
        if helper := settings.get("apiKeyHelper"):
            kept["apiKeyHelper"] = await _with_answer_of(login, str(helper))
        elif not login.first(*_KEYS):
            account |= await _stored_login(login, folder, state)
    login.take_keys("ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE")
    login.take_paths("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY")
    login.put(f"{FOLDER}/settings.json", kept)
    login.put(f"{FOLDER}/.claude.json", account)
    for file in (folder / "CLAUDE.md", *folder.glob("rules/**/*.md")):
        login.copy(file, f"{FOLDER}/{file.relative_to(folder)}")
    login.readable.append(str(_MANAGED))
    login.variables |= dict.fromkeys(("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR"), str(login.folder))
    login.absent += [_STORE, "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"]  # The second brings prompts back.


async def _through_cloud(login: Login) -> bool:
    """Add the cloud that the user has switched on, if there is one."""
    if any(login.is_on(f"CLAUDE_CODE_USE_{n}") for n in ("BEDROCK", "MANTLE", "ANTHROPIC_AWS")):
        login.take_keys("ANTHROPIC_AWS_API_KEY")
        has_key = bool(login.first("ANTHROPIC_AWS_API_KEY")) or _skips_auth(login)
        await clouds.bedrock(login, has_key=has_key)
    elif login.is_on("CLAUDE_CODE_USE_VERTEX"):
        clouds.vertex(login, has_key=_skips_auth(login))
    elif login.is_on("CLAUDE_CODE_USE_FOUNDRY"):
        login.take_keys("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN")
        if resource := login.first("ANTHROPIC_FOUNDRY_RESOURCE"):
            login.reach(f"{resource}.services.ai.azure.com")
    else:
        return False
    for name in login.named(r"ANTHROPIC_\w+_BASE_URL"):
        login.reach_by(name)
    if _skips_auth(login):  # A gateway stands before the cloud.
        login.take_keys("ANTHROPIC_AUTH_TOKEN")
    return True


def _skips_auth(login: Login) -> bool:
    return any(map(login.is_on, login.named(r"CLAUDE_CODE_SKIP_\w+_AUTH")))


async def _with_answer_of(login: Login, helper: str) -> str:
    """Run the user's key helper, which needs their rights. Return one that repeats its answer."""
    key = await login.ask("/bin/sh", "-c", helper)
    login.keep_secret({"key": key})
    login.files[f"{FOLDER}/key"] = key.encode()
    return f"cat {shlex.quote(str(login.folder / 'key'))}"


async def _stored_login(login: Login, folder: Path, state: Settings) -> Settings:
    """Add a subscription. Return the key that a login to the Console has stored."""
    store = Path(login.user.get(_STORE, folder) or "~/.claude").expanduser()
    token = partial(_token, login, store)
    if (await token()).content:
        login.subscription = Subscription(".credentials.json", token, _RENEWAL, login.user, store)
    key = state.get("primaryApiKey") or await _from_keychain(login, "Claude Code")
    return {"primaryApiKey": key} if key else {}


async def _token(login: Login, store: Path) -> Token:
    stored: Settings = {}
    with contextlib.suppress(ValueError):
        stored = table(json.loads(await _from_keychain(login, "Claude Code-credentials")))
    if not (oauth := table(stored or read(store / ".credentials.json"), "claudeAiOauth")):
        return Token({})
    expires = (as_score(oauth.get("expiresAt")) or float("inf")) / 1000
    return Token({"claudeAiOauth": oauth | {"refreshToken": None}}, expires)


async def _from_keychain(login: Login, service: str) -> str:
    if sys.platform != "darwin":
        return ""
    if moved := login.user.get(_STORE, login.first("CLAUDE_CONFIG_DIR")):
        service += (
            "-" + hashlib.sha256(unicodedata.normalize("NFC", moved).encode()).hexdigest()[:8]
        )
    account = login.first("USER") or getpass.getuser()
    return await login.ask("security", "find-generic-password", "-a", account, "-s", service, "-w")
