"""Gather the login of a confined Codex."""

import base64
import contextlib
import json
import os
import shutil
import tomllib
from functools import partial
from pathlib import Path

from branchwise.agents.external.logins import clouds
from branchwise.agents.external.logins.base import (
    FOLDER,
    Login,
    Settings,
    dotenv,
    only,
    read,
    scalars,
    table,
)
from branchwise.agents.external.logins.subscription import Subscription, Token
from branchwise.engine.errors import Outage

_MANAGED = Path("/etc/codex")
_KEYS = ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN")
_TABLES = ("features", "tools", "project_doc_fallback_filenames", "project_root_markers")
_DROPPED = ("profile", "default_permissions", "sqlite_home", "log_dir")
_PLAN_HOSTS = ("chatgpt.com", "*.chatgpt.com")  # An account may be routed to a region.
_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}


def home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


async def gather(login: Login) -> None:
    folder = Path(login.first("CODEX_HOME") or home()).absolute()
    login.add(read(folder / ".env", dotenv))
    files = (_MANAGED / "config.toml", folder / "config.toml", _MANAGED / "managed_config.toml")
    config: Settings = {}
    for layer in (read(file, tomllib.loads) for file in files):
        providers = table(config, "model_providers") | table(layer, "model_providers")
        config |= layer | {"model_providers": providers}
    config |= table(config, "profiles", str(config.get("profile")))
    name = str(config.get("model_provider", "openai"))
    provider = table(config, "model_providers", name)
    if await _add_provider(login, name, provider):
        await _add_openai(login, config, folder, provider.get("base_url"))
    kept = {key: value for key, value in scalars(config).items() if key not in _DROPPED}
    for key in (key for key in kept if key.endswith(("_file", "_json"))):
        kept[key] = str(folder / os.path.expanduser(str(kept[key])))
        login.readable.append(kept[key])
    kept |= only(config, *_TABLES) | {"cli_auth_credentials_store": "file"}
    kept |= {"model_providers": {name: provider}} if provider else {}
    login.keep_secret(provider)
    login.files[f"{FOLDER}/config.toml"] = "\n".join(_assignments(kept)).encode()
    for instructions in ("AGENTS.md", "AGENTS.override.md"):
        login.copy(folder / instructions, f"{FOLDER}/{instructions}")
    login.take_paths("CODEX_CA_CERTIFICATE")
    package = Path(shutil.which("codex") or "/").resolve().parent.parent
    login.readable += map(str, [_MANAGED, *package.glob("codex-*")])  # its own rg, for instance
    login.variables["CODEX_HOME"] = str(login.folder)
    login.absent.append("CODEX_SQLITE_HOME")


async def _add_provider(login: Login, name: str, provider: Settings) -> bool:
    """Add what the chosen provider needs. Say whether it also needs the login to OpenAI."""
    login.take_keys(*map(str, table(provider, "env_http_headers").values()))
    login.take_keys(str(provider.get("env_key", "")))
    login.reach(*only(provider, "base_url").values())
    if name.startswith("amazon-bedrock"):
        aws = table(provider, "aws")
        await clouds.bedrock(login, str(aws.pop("profile", "")), str(aws.get("region", "")))
    elif name in _LOCAL_PORTS and not provider:
        port = login.first("CODEX_OSS_PORT") or _LOCAL_PORTS[name]
        login.reach_by("CODEX_OSS_BASE_URL", f"http://localhost:{port}")
    elif helper := table(provider, "auth"):  # a program of the user's, which needs their rights
        token = await login.ask(*map(str, [helper.get("command"), *helper.get("args", ())]))
        provider["experimental_bearer_token"] = token
        del provider["auth"]
    return name == "openai" or bool(provider.get("requires_openai_auth"))


async def _add_openai(login: Login, config: Settings, folder: Path, url: object) -> None:
    login.take_keys(*_KEYS)
    has_plan = bool(login.first("CODEX_ACCESS_TOKEN"))
    if not login.first(*_KEYS):
        token = partial(_token, folder / "auth.json")
        if stored := (await token()).content:
            renewal = ("codex", "debug", "models")
            login.subscription = Subscription("auth.json", token, renewal, login.user, folder)
        elif config.get("cli_auth_credentials_store") in ("keyring", "auto"):
            raise Outage(
                "Codex's login is not in a file, and the sandbox has no keyring. Set"
                f' cli_auth_credentials_store = "file" in {folder}/config.toml and run `codex'
                " login`, or set CODEX_API_KEY. Then resume."
            )
        has_plan = bool(stored.get("tokens"))
    plan_hosts = [*only(config, "chatgpt_base_url").values()] or _PLAN_HOSTS
    login.reach(*(plan_hosts if has_plan else ()))
    if not url:
        default = _PLAN_HOSTS if has_plan else ["api.openai.com"]
        login.reach(*(only(config, "openai_base_url").values() or default))
        login.reach_by("OPENAI_BASE_URL")


async def _token(file: Path) -> Token:
    stored = read(file)
    if not (tokens := table(stored, "tokens")):
        return Token(stored)
    token = Token(stored | {"tokens": tokens | {"refresh_token": ""}})
    with contextlib.suppress(ValueError, LookupError, TypeError):
        claims = base64.urlsafe_b64decode(str(tokens["access_token"]).split(".")[1] + "==")
        return token._replace(expires=float(json.loads(claims)["exp"]))
    return token


def _assignments(settings: Settings) -> list[str]:
    return [f"{_as_toml(key)} = {_as_toml(value)}" for key, value in settings.items()]


def _as_toml(value: object) -> str:
    """Write a value on one line. TOML spells strings, numbers and booleans as JSON does."""
    if isinstance(value, dict):
        return f"{{{', '.join(_assignments(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)
