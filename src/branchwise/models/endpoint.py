"""Resolve a model's name to its server's address, its API key and its prices."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from branchwise.engine.errors import InputError, unknown
from branchwise.models.prices import UNLISTED, Pricing, seller_at
from branchwise.models.protocols.wire import Address

DEFAULT_WEIGHTS = "ibm-granite/granite-4.0-350m"


class Provider(NamedTuple):
    url: str  # of its OpenAI-compatible layer; {NAME} stands for an environment variable
    variable: str | None  # the environment variable that holds the key
    seller: str  # its id in the price table
    protocol: str = ""  # the vendor's native API, if it is supported


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "openai", "openai"),
    "anthropic": Provider(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic", "anthropic"
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY", "google", "gemini",
    ),
    "azure": Provider(
        "{AZURE_OPENAI_ENDPOINT}/openai/v1", "AZURE_OPENAI_API_KEY", "azure", "openai"
    ),
    "bedrock": Provider(
        "https://bedrock-mantle.{AWS_REGION}.api.aws/anthropic/v1",
        "AWS_BEARER_TOKEN_BEDROCK", "aws", "bedrock",
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    "ollama": Provider("http://127.0.0.1:11434/v1", None, UNLISTED),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", None, UNLISTED),
}  # fmt: skip


@dataclass(frozen=True)
class Endpoint:
    """Describe where a model is served, and how to call and price it."""

    name: str  # as the user gave it
    model: str  # as the server knows it
    pricing: Pricing
    address: Address = Address()  # noqa: RUF009
    weights: str | None = None  # a hub name or a file, for the embedded server
    protocol: str = ""  # the vendor's native API
    has_custom_url: bool = False  # PROVIDER_BASE_URL is set, so any kind of server may answer
    # The user's --context, --max-reply and --reasoning-effort:
    context: int | None = None
    reply: int | None = None
    effort: str | None = None


def address_of(url: str) -> Address:
    """Parse a server's URL, which may or may not end in /v1 or /chat/completions."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise InputError(
            f"{url!r} is not a server's address. Give one like http://localhost:8000/v1."
        ) from None
    query = parse_qs(parts.query)
    version = query.pop("api-version", [""])[-1]
    if parts.username or parts.password or query or (parts.query and not version):
        raise InputError(
            "A server's address is stored with the run, so it must hold no password, and no query "
            "but api-version. Put the key in a variable, and name that with --api-key-env."
        )
    path = parts.path.rstrip("/")
    if path.endswith("/chat/completions"):
        path = path.removesuffix("/chat/completions")
    elif not (re.search(r"/v\d", path) or (version and path)):
        path += "/v1"
    return Address(f"{parts.scheme}://{parts.netloc}{path}", version=version)


def _key(variable: str | None, name: str) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not (key and key.isascii() and key.isprintable()):
        # A key pasted in place of a variable's name must not be shown.
        shown = variable if variable.isupper() else "the variable that --api-key-env names"
        raise InputError(f"{name} needs a key in {shown}, which is empty or not a key. Set it.")
    return key


def _default_url(provider: str, name: str) -> str:
    if provider == "ollama" and (host := os.environ.get("OLLAMA_HOST")):
        return host if ":" in host else f"{host}:11434"

    def substitute(variable: re.Match[str]) -> str:
        if not (value := os.environ.get(variable[1], "").strip()):
            raise InputError(f"{name} needs {variable[1]}, which is empty. Set it.")
        return re.sub(r"(/openai(/v1)?)?/*$", "", value)

    return re.sub(r"\{(\w+)\}", substitute, PROVIDERS[provider].url)


def resolve(name: str, base_url: str | None = None, api_key_env: str | None = None) -> Endpoint:
    """Return the endpoint for a `--model` name. Raise InputError for a bad name or missing key."""
    provider, _, model = name.partition("/")
    if base_url:
        address = replace(address_of(base_url), key=_key(api_key_env, name))
        # Gateways route by the whole name, so strip only the prefix of a local server.
        if provider in ("ollama", "lmstudio") and model:
            return Endpoint(name, model, Pricing(model, UNLISTED), address)
        return Endpoint(name, name, Pricing(name, seller_at(address.url, name)), address)
    free = Pricing("local", UNLISTED, (0, 0))
    if name.lower().endswith(".gguf") and provider != "local":
        if not Path(name).expanduser().is_file():
            raise InputError(f"The model file {name} does not exist. Check the path.")
        return Endpoint(name, "local", free, weights=str(Path(name).expanduser().absolute()))
    if provider == "local":
        return Endpoint(name, "local", free, weights=model or DEFAULT_WEIGHTS)
    if name.startswith("gpt-"):
        provider, model = "openai", name
    if provider not in PROVIDERS or not model:
        error = unknown("model provider", provider, ["local", *PROVIDERS])
        raise InputError(f"{error} Name a model as provider/name, or give --base-url with it.")
    known, custom = PROVIDERS[provider], os.environ.get(f"{provider.upper()}_BASE_URL")
    address = address_of(custom or _default_url(provider, name))
    address = replace(address, key=_key(api_key_env or known.variable, name))
    protocol = "" if address.version else known.protocol
    pricing = Pricing(model, known.seller)
    return Endpoint(name, model, pricing, address, protocol=protocol, has_custom_url=bool(custom))
