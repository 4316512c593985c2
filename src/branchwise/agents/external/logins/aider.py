"""Gather the keys and the settings of a confined aider, for the providers of its models alone."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from branchwise.agents.external.logins import clouds
from branchwise.agents.external.logins.base import Login, Settings, dotenv, read, texts_in

CONFIG = ".aider.conf.yml"
_MODEL_SETTINGS = ".aider.model.settings.yml"
# By LiteLLM's name for a provider, which also begins the names of its variables.
_HOSTS = {
    "anthropic": "api.anthropic.com",
    "cerebras": "api.cerebras.ai",
    "cohere": "api.cohere.ai",
    "deepseek": "api.deepseek.com",
    "fireworks": "api.fireworks.ai",
    "gemini": "generativelanguage.googleapis.com",
    "groq": "api.groq.com",
    "lm_studio": "http://localhost:1234",
    "mistral": "api.mistral.ai",
    "ollama": "http://localhost:11434",
    "openai": "api.openai.com",
    "openrouter": "openrouter.ai",
    "together": "api.together.xyz",
    "xai": "api.x.ai",
}
_BARE_NAMES = {
    "anthropic": "claude|sonnet|haiku|opus",
    "bedrock": r"(\w+\.)?anthropic\.",
    "cohere": "command",
    "deepseek": "deepseek|r1",
    "gemini": "gemini|flash",
    "openrouter": "quasar|optimus",
    "xai": "grok",
}
_BY_DEFAULT = ("openrouter", "anthropic", "deepseek", "openai", "gemini")  # the first with a key
_CREDENTIALS = re.compile(r"(\w+-)?api-key|set-env|env-file")


async def gather(login: Login, model: str | None, project: Settings, is_served: bool) -> None:
    """`project` has the committed settings. If the model `is_served`, the caller adds its host."""
    home = Path.home()
    own = read(home / CONFIG, yaml.safe_load)
    config = own | project
    for file in ("~/.aider/oauth-keys.env", "~/.env", *_listed(own, "env-file")):
        login.add(read(Path(file).expanduser(), dotenv))
    login.take_settings(login.named(r"AIDER_\w+"))
    for name in login.named(r"AIDER_\w+"):
        config[name.removeprefix("AIDER_").lower().replace("_", "-")] = login.user[name]
    login.add(dict(_variables_in(config)))
    models = [*_listed(config, "weak-model"), *_listed(config, "editor-model")]
    models += [] if is_served else [model or str(config.get("model") or _default_model(login))]
    aliases = dict(_pairs(config, "alias", ":"))
    for provider in dict.fromkeys(_provider_of(aliases.get(name, name)) for name in models):
        await _add_provider(login, provider)
    login.put(CONFIG, {k: value for k, value in own.items() if not _CREDENTIALS.fullmatch(str(k))})
    for name in (_MODEL_SETTINGS, ".aider.model.metadata.json"):
        login.copy(home / name, name)
    described = read(home / _MODEL_SETTINGS, lambda text: {"models": yaml.safe_load(text)})
    login.keep_secret(described)
    login.reach(*(url for key, url in texts_in(described) if key == "api_base"))
    files = ("read", "model-settings-file", "model-metadata-file")
    paths = (os.path.expanduser(path) for key in files for path in _listed(own, key))
    login.readable += filter(os.path.isabs, paths)


async def _add_provider(login: Login, provider: str) -> None:
    prefix = re.escape(provider.upper())
    login.take_settings(login.named(rf"{prefix}_?\w+"))
    login.take_keys(*login.named(rf"{prefix}_?(AI_)?API_KEY|{prefix}_(AUTH|AD)_TOKEN"))
    urls = list(filter(login.first, login.named(rf"{prefix}_(AI_)?(API_BASE|BASE_URL)")))
    for name in urls:
        login.reach_by(name)
    if provider == "bedrock":
        await clouds.bedrock(login)
    elif provider == "vertex":
        clouds.vertex(login)
    elif provider in _HOSTS and not urls:
        login.reach(_HOSTS[provider])


def _provider_of(model: str) -> str:
    prefix, is_named, _ = model.partition("/")
    if is_named:
        return re.sub(r"_(chat|ai|ai_beta|converse)$", "", prefix)
    return next((name for name, start in _BARE_NAMES.items() if re.match(start, model)), "openai")


def _default_model(login: Login) -> str:
    keyed = (name for name in _BY_DEFAULT if login.first(f"{name.upper()}_API_KEY"))
    return f"{next(keyed, 'vertex_ai' if login.first('VERTEXAI_PROJECT') else 'openai')}/"


def _variables_in(config: Settings) -> Iterator[tuple[str, str]]:
    """Yield the variables that aider would set from its settings."""
    yield from _pairs(config, "set-env", "=")
    yield from ((f"{name.upper()}_API_KEY", key) for name, key in _pairs(config, "api-key", "="))
    for key in ("openai-api-key", "anthropic-api-key", "openai-api-base"):
        yield from ((key.upper().replace("-", "_"), value) for value in _listed(config, key))


def _listed(config: Settings, key: str) -> list[str]:
    return [text for _, text in texts_in(config.get(key)) if text]


def _pairs(config: Settings, key: str, separator: str) -> Iterator[tuple[str, str]]:
    for name, _, value in (entry.partition(separator) for entry in _listed(config, key)):
        yield name.strip(), value.strip()
