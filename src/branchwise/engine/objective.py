"""What a score is worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Evaluation:
    """A score, with feedback that is kept on the node for later proposals to read."""

    score: float
    feedback: str = ""
