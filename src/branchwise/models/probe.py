"""Ask a server which software it runs and what its model can do."""

import re
from typing import Any

from branchwise.models.profile import SMALL_MODEL, Profile
from branchwise.models.protocols.wire import Address, Refusal, amount, exchange, field

_DEADLINE = 10
_OLLAMA_CONTEXT = 4096  # its default
_INFILL_TOKENS = ("<|fim_middle|>", "<fim_middle>", "<｜fim▁end｜>", "<MID>")  # noqa: RUF001


async def probe(address: Address, model: str, is_ollama: bool, load_timeout: float) -> Profile:
    """Return the model's profile, waiting up to `load_timeout` seconds for the model to load.

    Raises `Refusal` only if the server is unreachable or still starting.
    """
    listed = await _query(address, "/models", None, min(load_timeout, _DEADLINE))
    entry = _entry(listed.get("data"), model)
    owner = field(entry or listed.get("data"), "owned_by")
    if owner == "llamacpp":  # llama.cpp accepts any model name
        return await _llama_cpp(address.root, entry or listed["data"])
    if owner in ("vllm", "sglang"):
        return Profile(amount(entry, "max_model_len"), software=owner)
    if owner == "organization_owner":
        described = _entry((await _query(address.root, "/api/v0/models")).get("data"), model)
        return Profile(amount(described, "loaded_context_length"), software="lmstudio")
    contexts = (amount(entry, n) for n in ("max_model_len", "context_length", "context_window"))
    if context := next(filter(None, contexts), None):
        parameters = field(entry, "supported_parameters")
        tools = not isinstance(parameters, list) or "tools" in parameters
        return Profile(context, amount(entry, "top_provider", "max_completion_tokens"), tools)
    if is_ollama or (listed and "models" in await _query(address.root, "/api/ps")):
        return await _ollama(address.root, model, load_timeout)
    return Profile()


async def _query(
    address: Address, path: str, body: dict[str, Any] | None = None, deadline: float = _DEADLINE
) -> dict[str, Any]:
    """Request a path. Return an empty object if the server does not offer it."""
    try:
        return await exchange(address, path, body, deadline)
    except Refusal as refusal:
        is_starting = refusal.status == 503 and "loading" in refusal.cause.lower()
        if is_starting or not (refusal.status or refusal.served):
            raise
        return {}


def _entry(entries: Any, model: str, name: str = "id") -> Any:
    """Find a model in a server's list of models."""
    listed = entries if isinstance(entries, list) else []
    names = (model.lower(), f"{model.lower()}:latest")
    return next((entry for entry in listed if str(field(entry, name)).lower() in names), None)


async def _llama_cpp(root: Address, entry: Any) -> Profile:
    info = await _query(root, "/props")
    tokenized = [await _query(root, "/tokenize", {"content": token}) for token in _INFILL_TOKENS]
    return Profile(
        amount(info, "default_generation_settings", "n_ctx") or amount(entry, "meta", "n_ctx"),
        tools=field(info, "chat_template_caps", "supports_tools") is not False,
        continues=True,
        fills=any(len(each.get("tokens") or ()) == 1 for each in tokenized),
        fillings=amount(info, "total_slots") or 1,
        reasons=None if "think" in str(info.get("chat_template", "think")) else False,
        small=(amount(entry, "meta", "n_params") or SMALL_MODEL) < SMALL_MODEL,
        software="llamacpp",
    )


async def _ollama(root: Address, model: str, load_timeout: float) -> Profile:
    async def loaded_context() -> int | None:
        running = (await _query(root, "/api/ps")).get("models")
        return amount(_entry(running, model, "name"), "context_length")

    details = await _query(root, "/api/show", {"model": model})
    info, capabilities = details.get("model_info"), details.get("capabilities")
    capabilities = capabilities if isinstance(capabilities, list) else None
    trained = amount(info, f"{field(info, 'general.architecture')}.context_length")
    context = trained if details.get("remote_host") else await loaded_context()
    if details and not context:
        # Ollama chooses the context when it loads the model. A call without a prompt loads it.
        await _query(root, "/api/generate", {"model": model, "stream": False}, load_timeout)
        context = await loaded_context()
    stated = re.search(r"num_ctx\s+(\d+)", str(details.get("parameters")))
    return Profile(
        context or (int(stated[1]) if stated else min(trained or _OLLAMA_CONTEXT, _OLLAMA_CONTEXT)),
        tools=capabilities is None or "tools" in capabilities,
        fills=capabilities is not None and "insert" in capabilities,
        reasons=None if capabilities is None else "thinking" in capabilities,
        small=(amount(info, "general.parameter_count") or SMALL_MODEL) < SMALL_MODEL,
        software="ollama",
    )
