"""Asking a server what it is, and what its model can do."""

import re
from typing import Any

from branchwise.models.profile import SMALL, Profile
from branchwise.models.protocols.wire import Address, Refusal, amount, exchange, field

_DEADLINE = 10
_OLLAMA_CONTEXT = 4096  # unless it says otherwise
_MIDDLE_MARKS = ("<|fim_middle|>", "<fim_middle>", "<｜fim▁end｜>", "<MID>")  # noqa: RUF001


async def survey(address: Address, model: str, is_ollama: bool, patience: float) -> Profile:
    """Raises a `Refusal` only if it is worth asking again. A model may take `patience` to load."""
    listed = await _asked(address, "/models", None, min(patience, _DEADLINE))
    entry = _entry(listed.get("data"), model)
    owner = field(entry or listed.get("data"), "owned_by")
    if owner == "llamacpp":  # which answers to any name
        return await _llama_cpp(address.root, entry or listed["data"])
    if owner in ("vllm", "sglang"):
        return Profile(amount(entry, "max_model_len"), software=owner)
    if owner == "organization_owner":
        described = _entry((await _asked(address.root, "/api/v0/models")).get("data"), model)
        return Profile(amount(described, "loaded_context_length"), software="lmstudio")
    contexts = (amount(entry, n) for n in ("max_model_len", "context_length", "context_window"))
    if context := next(filter(None, contexts), None):
        parameters = field(entry, "supported_parameters")
        tools = not isinstance(parameters, list) or "tools" in parameters
        return Profile(context, amount(entry, "top_provider", "max_completion_tokens"), tools)
    if is_ollama or (listed and "models" in await _asked(address.root, "/api/ps")):
        return await _ollama(address.root, model, patience)
    return Profile()


async def _asked(
    address: Address, path: str, body: dict[str, Any] | None = None, deadline: float = _DEADLINE
) -> dict[str, Any]:
    """Empty if the server has no such thing."""
    try:
        return await exchange(address, path, body, deadline)
    except Refusal as refusal:
        is_starting = refusal.status == 503 and "loading" in refusal.cause.lower()
        if is_starting or not (refusal.status or refusal.served):
            raise
        return {}


def _entry(entries: Any, model: str, name: str = "id") -> Any:
    listed = entries if isinstance(entries, list) else []
    names = (model.lower(), f"{model.lower()}:latest")
    return next((entry for entry in listed if str(field(entry, name)).lower() in names), None)


async def _llama_cpp(root: Address, entry: Any) -> Profile:
    facts = await _asked(root, "/props")
    marks = [await _asked(root, "/tokenize", {"content": mark}) for mark in _MIDDLE_MARKS]
    return Profile(
        amount(facts, "default_generation_settings", "n_ctx") or amount(entry, "meta", "n_ctx"),
        tools=field(facts, "chat_template_caps", "supports_tools") is not False,
        continues=True,
        fills=any(len(mark.get("tokens") or ()) == 1 for mark in marks),
        fillings=amount(facts, "total_slots") or 1,
        reasons=None if "think" in str(facts.get("chat_template", "think")) else False,
        small=(amount(entry, "meta", "n_params") or SMALL) < SMALL,
        software="llamacpp",
    )


async def _ollama(root: Address, model: str, patience: float) -> Profile:
    async def loaded_context() -> int | None:
        running = (await _asked(root, "/api/ps")).get("models")
        return amount(_entry(running, model, "name"), "context_length")

    shown = await _asked(root, "/api/show", {"model": model})
    facts, abilities = shown.get("model_info"), shown.get("capabilities")
    trained = amount(facts, f"{field(facts, 'general.architecture')}.context_length")
    context = trained if shown.get("remote_host") else await loaded_context()
    if shown and not context:  # it is chosen as the model loads, which a call without a prompt does
        await _asked(root, "/api/generate", {"model": model, "stream": False}, patience)
        context = await loaded_context()
    stated = re.search(r"num_ctx\s+(\d+)", str(shown.get("parameters")))
    known = isinstance(abilities, list)
    return Profile(
        context or (int(stated[1]) if stated else min(trained or _OLLAMA_CONTEXT, _OLLAMA_CONTEXT)),
        tools=not known or "tools" in shown["capabilities"],
        fills=known and "insert" in shown["capabilities"],
        reasons="thinking" in shown["capabilities"] if known else None,
        small=(amount(facts, "general.parameter_count") or SMALL) < SMALL,
        software="ollama",
    )
