"""From a model's name to its server, its key and its price."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from branchwise.engine.errors import InputError, unknown

DEFAULT_WEIGHTS = "ibm-granite/granite-4.0-350m"
# The default address, the key's variable, and the provider's name in the price table.
PROVIDERS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY", "openai"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic"),
    "gemini": (
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "google",
    ),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    "ollama": ("http://127.0.0.1:11434/v1", None, "none"),
    "lmstudio": ("http://127.0.0.1:1234/v1", None, "none"),
}


@dataclass(frozen=True)
class Endpoint:
    name: str  # as the user gave it
    model: str  # as the server knows it
    url: str = ""  # up to /chat/completions
    key: str = field(default="", repr=False)
    weights: str | None = None  # a hub name or a file, for the embedded server
    seller: str | None = None
    price: tuple[float, float] | None = None  # dollars for a million tokens in, and out

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        if self.price is not None:
            return (input_tokens * self.price[0] + output_tokens * self.price[1]) / 1e6
        if self.seller == "none":
            return None
        import genai_prices

        usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        for model in dict.fromkeys([self.model, self.model.partition("/")[2] or self.model]):
            try:
                found = genai_prices.calc_price(usage, model, provider_id=self.seller)
            except LookupError:
                continue
            return float(found.total_price)
        return None

    def require_price(self) -> None:
        if self.cost(1, 1) is None:
            raise InputError(
                f"A dollar budget needs a price, and none is known for {self.name}. Give it with "
                "--price IN,OUT in dollars per million tokens (in Python, Model(price=(IN, OUT))), "
                "or use a budget of tokens."
            )


def api_root(url: str) -> str:
    """Accepts an address with or without /v1 or /chat/completions."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise InputError(
            f"{url!r} is not a server's address. Give one like http://localhost:8000/v1."
        ) from None
    if parts.username or parts.password or parts.query:
        raise InputError(
            "A server's address is stored with the run, so it must hold no password or query. "
            "Put the key in a variable, and name that with --api-key-env."
        )
    path = parts.path.rstrip("/")
    if path.endswith("/chat/completions"):
        path = path.removesuffix("/chat/completions")
    elif not any(part[:1] == "v" and part[1:2].isdigit() for part in path.split("/")):
        path += "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"


def _key(variable: str | None, name: str) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not (key and key.isascii() and key.isprintable()):
        # A key pasted in place of a variable's name must not be shown.
        shown = variable if variable.isupper() else "the variable that --api-key-env names"
        raise InputError(f"{name} needs a key in {shown}, which is empty or not a key. Set it.")
    return key


def resolve(name: str, base_url: str | None = None, api_key_env: str | None = None) -> Endpoint:
    provider, _, model = name.partition("/")
    if base_url:
        # Gateways route by the whole name, so only the prefix of a local server is ours.
        sent = model if provider in ("ollama", "lmstudio") and model else name
        seller = None if sent == name else "none"
        return Endpoint(name, sent, api_root(base_url), _key(api_key_env, name), None, seller)
    if name.lower().endswith(".gguf") and provider != "local":
        if not Path(name).expanduser().is_file():
            raise InputError(f"The model file {name} does not exist. Check the path.")
        path = str(Path(name).expanduser().absolute())
        return Endpoint(name, "local", weights=path, price=(0, 0))
    if provider == "local":
        return Endpoint(name, "local", weights=model or DEFAULT_WEIGHTS, price=(0, 0))
    if name.startswith("gpt-"):
        provider, model = "openai", name
    if provider not in PROVIDERS or not model:
        error = unknown("model provider", provider, ["local", *PROVIDERS])
        raise InputError(f"{error} Name a model as provider/name, or give --base-url with it.")
    url, variable, seller = PROVIDERS[provider]
    url = os.environ.get(f"{provider.upper()}_BASE_URL") or url
    if provider == "ollama" and "OLLAMA_BASE_URL" not in os.environ:
        host = os.environ.get("OLLAMA_HOST")
        url = (host if ":" in host else f"{host}:11434") if host else url
    key = _key(api_key_env or variable, name)
    return Endpoint(name, model, api_root(url), key, None, seller)
