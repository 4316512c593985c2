"""Filling in the middle of a text, as llama.cpp and Ollama offer it."""

from dataclasses import dataclass
from typing import Any

from branchwise.models.protocols import wire
from branchwise.models.protocols.wire import Address, Answer, amount
from branchwise.models.request import Request

_MARKS = 24  # tokens that llama.cpp may put around the two halves
_COUNTING = 30  # seconds
# The likeliest filling is often the line that was there, so the others must get their chance.
_SAMPLING: dict[str, Any] = {"top_k": 40, "top_p": 1.0, "min_p": 0.02}


@dataclass(frozen=True)
class Infill:
    address: Address
    model: str
    software: str
    deadline: float

    async def send(self, request: Request, limit: int, limit_name: str) -> Answer:
        """`limit` is for all the fillings together."""
        options = _SAMPLING | {"temperature": request.temperature, "seed": request.seed}
        options |= {"stop": [request.stop] if request.stop else []}
        ask = self._ollama if self.software == "ollama" else self._llama_cpp
        return await ask(request, max(1, limit // request.count), options)

    async def count(self, request: Request) -> int | None:
        if self.software != "llamacpp":
            return None
        text = {"content": request.messages[0].text + (request.suffix or "")}
        answer = await wire.exchange(self.address.root, "/tokenize", text, _COUNTING)
        tokens = answer.get("tokens")
        return len(tokens) + _MARKS if isinstance(tokens, list) else None

    async def _llama_cpp(self, request: Request, limit: int, options: dict[str, Any]) -> Answer:
        body = {
            "model": self.model, "input_prefix": request.messages[0].text,
            "input_suffix": request.suffix, "n_cmpl": request.count, "n_predict": limit,
        }  # fmt: skip
        results = await wire.exchange_many(
            self.address.root, "/infill", body | options, self.deadline
        )
        counts = [amount(result, "tokens_predicted") for result in results]
        whole = [result.get("content") for result in results if result.get("stop_type") != "limit"]
        return _answer(
            whole, limit * request.count, amount(results, "tokens_evaluated"),
            None if None in counts else sum(filter(None, counts)),
            amount(results, "timings", "cache_n"),
        )  # fmt: skip

    async def _ollama(self, request: Request, limit: int, options: dict[str, Any]) -> Answer:
        body = {
            "model": self.model, "prompt": request.messages[0].text, "suffix": request.suffix,
            "stream": False, "options": options | {"num_predict": limit},
        }  # fmt: skip
        result = await wire.exchange(self.address.root, "/api/generate", body, self.deadline)
        whole = [] if result.get("done_reason") == "length" else [result.get("response")]
        return _answer(
            whole, limit, amount(result, "prompt_eval_count"), amount(result, "eval_count"), 0
        )


def _answer(
    whole: list[Any], limit: int, read: int | None, wrote: int | None, cached: int | None
) -> Answer:
    fillings = [text.encode(errors="replace").decode() for text in whole if isinstance(text, str)]
    text = "\n".join(fillings)
    return Answer(text, False, limit, read or None, wrote, None, cached or 0, fillings=fillings)
