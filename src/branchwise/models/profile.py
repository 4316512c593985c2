"""Describe a model's limits and capabilities."""

from dataclasses import dataclass

SMALL_MODEL = 2_000_000_000  # a model with fewer parameters handles long prompts badly
BYTES_PER_TOKEN = 3  # in code; prose has about four
# Context budgets, in characters:
SMALL_CONTEXT_BUDGET = 12_000
_DEFAULT_CONTEXT_BUDGET = 60_000
_MAX_CONTEXT_BUDGET = 240_000
_CONVERSATION_FACTOR = 2  # a conversation may be this much longer, since most of it is cached


@dataclass(frozen=True)
class Profile:
    """Hold a model's limits and capabilities. None means unknown."""

    context: int | None = None  # tokens of prompt and reply together
    reply: int | None = None  # the highest reply limit that it accepts
    tools: bool = True  # assumed until the server rejects them
    continues: bool = False  # it can continue a prefilled reply
    fills: bool = False  # it supports infill (fill in the middle)
    fillings: int = 1  # how many infills one request can return
    reasons: bool | None = None
    small: bool = False
    software: str = ""  # if self-hosted: llamacpp, vllm, sglang, ollama or lmstudio

    @property
    def truncates_silently(self) -> bool:
        return self.software == "ollama"

    @property
    def context_budget(self) -> int:
        """Return how many characters a prompt may have, leaving a third of the context free."""
        return min(self._size(1), SMALL_CONTEXT_BUDGET) if self.small else self._size(1)

    @property
    def conversation_budget(self) -> int:
        """Return how many characters a conversation may have before it is summarised."""
        return self._size(_CONVERSATION_FACTOR)

    def _size(self, factor: int) -> int:
        if not self.context:
            return factor * _DEFAULT_CONTEXT_BUDGET
        return min(self.context * BYTES_PER_TOKEN * 2 // 3, factor * _MAX_CONTEXT_BUDGET)

    def __str__(self) -> str:
        limits = {"context": self.context, "reply limit": self.reply}
        sizes = [f"{name} {tokens:,}" for name, tokens in limits.items() if tokens]
        abilities = {
            "reasons": self.reasons,
            "no tools": not self.tools,
            "continues replies": self.continues,
            "fills in the middle": self.fills,
            "small": self.small,
        }
        return ", ".join([*sizes, *(name for name, has in abilities.items() if has)])
