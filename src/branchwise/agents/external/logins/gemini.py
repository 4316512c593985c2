"""Gather the login of a confined Gemini CLI."""

import json
import re
import sys
from pathlib import Path

from branchwise.agents.external.logins import clouds
from branchwise.agents.external.logins.base import FOLDER, Login, dotenv, only, read, table

_MANAGED = Path(
    "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
)
_COPY = f"{FOLDER}/.gemini"
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


async def gather(login: Login) -> None:
    home = Path(login.first("GEMINI_CLI_HOME") or Path.home())
    folder = home / ".gemini"
    login.add(read(folder / ".env", dotenv) or read(home / ".env", dotenv), overrides=False)
    login.take_settings(login.named(r"(GEMINI|GOOGLE)_\w+"))
    settings = read(folder / "settings.json", _without_comments)
    managed = Path(login.first("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or _MANAGED / "settings.json")
    auth = table(settings, "security", "auth")
    auth |= table(read(managed, _without_comments), "security", "auth")
    kind = auth.get("selectedType") or _kind_by_variables(login)
    if kind == "oauth-personal":
        _add_google_account(login, folder)
    elif kind == "vertex-ai":
        login.take_keys("GOOGLE_API_KEY")
        login.reach_by("GOOGLE_VERTEX_BASE_URL")
        clouds.vertex(login, has_key=bool(login.first("GOOGLE_API_KEY")))
    else:
        login.take_keys("GEMINI_API_KEY")
        login.reach_by("GOOGLE_GEMINI_BASE_URL", "generativelanguage.googleapis.com")
    has_no_key = kind == "gemini-api-key" and not login.first("GEMINI_API_KEY")
    if has_no_key or login.is_on("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE"):
        login.copy(folder / "gemini-credentials.json", f"{_COPY}/gemini-credentials.json")
    login.take_keys("GEMINI_CLI_CUSTOM_HEADERS")
    login.take_paths("GEMINI_SYSTEM_MD")
    kept = only(settings, "model", "modelConfigs", "billing") | {
        "security": {"auth": auth},
        "context": only(table(settings, "context"), "fileName"),
        "general": table(settings, "general") | {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    login.put(f"{_COPY}/settings.json", kept)
    login.copy(folder / "GEMINI.md", f"{_COPY}/GEMINI.md")
    login.readable += [str(_MANAGED), str(managed)]
    login.variables["GEMINI_CLI_HOME"] = str(login.folder)


def _kind_by_variables(login: Login) -> str:
    if login.is_on("GOOGLE_GENAI_USE_GCA"):
        return "oauth-personal"
    return "vertex-ai" if login.is_on("GOOGLE_GENAI_USE_VERTEXAI") else "gemini-api-key"


def _add_google_account(login: Login, folder: Path) -> None:
    """Copy the whole login. Google's refresh tokens do not rotate, so a copy may use its own."""
    for name in ("oauth_creds.json", "google_accounts.json"):
        if content := read(folder / name):
            login.put(f"{_COPY}/{name}", content)
    login.take_keys("GOOGLE_CLOUD_ACCESS_TOKEN")
    login.reach("oauth2.googleapis.com")
    login.reach_by("CODE_ASSIST_ENDPOINT", "cloudcode-pa.googleapis.com")


def _without_comments(text: str) -> object:
    return json.loads(_STRING_OR_COMMENT.sub(lambda match: match[1] or "", text))
