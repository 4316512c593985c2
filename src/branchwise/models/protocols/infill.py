"""Request infills (fill-in-the-middle completions) from llama.cpp or Ollama."""

from dataclasses import dataclass
from typing import Any

from branchwise.models.protocols import wire
from branchwise.models.protocols.quirks import Quirks
from branchwise.models.protocols.wire import Address, Answer, amount
from branchwise.models.request import Request

_SPECIAL_TOKENS = 24  # tokens that llama.cpp may add around the prefix and the suffix
# The likeliest infill is often the original line, so sample widely.
_SAMPLING: dict[str, Any] = {"top_k": 40, "top_p": 1.0, "min_p": 0.02}


@dataclass(frozen=True)
class Infill:
    address: Address
    model: str
    software: str
    deadline: float

    async def send(self, request: Request, limit: int, quirks: Quirks) -> Answer:
        """Request `request.count` infills, which share `limit` tokens between them."""
        options = _SAMPLING | {"temperature": request.temperature, "seed": request.seed}
        options |= {"stop": [request.stop] if request.stop else []}
        ask = self._ollama if self.software == "ollama" else self._llama_cpp
        return await ask(request, max(1, limit // request.count), options)

    async def count(self, request: Request) -> int | None:
        if self.software != "llamacpp":
            return None
        text = {"content": request.messages[0].text + (request.suffix or "")}
        tokens = await wire.count_tokens(self.address.root, text)
        return None if tokens is None else tokens + _SPECIAL_TOKENS

    async def _llama_cpp(self, request: Request, limit: int, options: dict[str, Any]) -> Answer:
        body = {
            "model": self.model, "input_prefix": request.messages[0].text,
            "input_suffix": request.suffix, "n_cmpl": request.count, "n_predict": limit,
        }  # fmt: skip
        results = await wire.exchange_many(
            self.address.root, "/infill", body | options, self.deadline
        )
        counts = [amount(result, "tokens_predicted") for result in results]
        texts = [result.get("content") for result in results if result.get("stop_type") != "limit"]
        return _answer(
            texts, limit * request.count, amount(results, "tokens_evaluated"),
            None if None in counts else sum(filter(None, counts)),
            amount(results, "timings", "cache_n"),
        )  # fmt: skip

    async def _ollama(self, request: Request, limit: int, options: dict[str, Any]) -> Answer:
        body = {
            "model": self.model, "prompt": request.messages[0].text, "suffix": request.suffix,
            "stream": False, "options": options | {"num_predict": limit},
        }  # fmt: skip
        result = await wire.exchange(self.address.root, "/api/generate", body, self.deadline)
        texts = [] if result.get("done_reason") == "length" else [result.get("response")]
        return _answer(
            texts, limit, amount(result, "prompt_eval_count"), amount(result, "eval_count"), 0
        )


def _answer(
    texts: list[Any], limit: int, read: int | None, written: int | None, cached: int | None
) -> Answer:
    fillings = [text.encode(errors="replace").decode() for text in texts if isinstance(text, str)]
    text = "\n".join(fillings)
    return Answer(text, False, limit, read or None, written, None, cached or 0, fillings=fillings)
