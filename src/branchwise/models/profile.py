"""What a model can take and do."""

from dataclasses import dataclass

SMALL = 2_000_000_000  # parameters, below which a model loses its way in a long prompt
BYTES_A_TOKEN = 3  # in code; prose has about four
SMALL_CONTEXT_BUDGET, _USUAL_ROOM, _MOST_ROOM = 12_000, 60_000, 240_000


@dataclass(frozen=True)
class Profile:
    """None means unknown."""

    context: int | None = None  # tokens of prompt and reply together
    reply: int | None = None
    tools: bool = True  # until it refuses them
    continues: bool = False  # a reply that we open
    fills: bool = False  # the middle of a text
    fillings: int = 1  # that one reading of a prompt can give
    reasons: bool | None = None
    small: bool = False
    software: str = ""  # of a server of the user's own: llamacpp, vllm, sglang, ollama or lmstudio

    @property
    def cuts_silently(self) -> bool:
        return self.software == "ollama"

    @property
    def context_budget(self) -> int:
        """Characters that a prompt may take. It leaves a third of the context to the reply."""
        context_budget = self.context * BYTES_A_TOKEN * 2 // 3 if self.context else _USUAL_ROOM
        return min(context_budget, SMALL_CONTEXT_BUDGET if self.small else _MOST_ROOM)

    def __str__(self) -> str:
        limits = {"context": self.context, "reply limit": self.reply}
        facts = [f"{name} {tokens:,}" for name, tokens in limits.items() if tokens]
        abilities = {
            "reasons": self.reasons,
            "no tools": not self.tools,
            "continues replies": self.continues,
            "fills in the middle": self.fills,
            "small": self.small,
        }
        return ", ".join([*facts, *(name for name, has in abilities.items() if has)])
