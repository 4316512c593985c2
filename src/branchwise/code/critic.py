"""A critic's opinion of an attempt."""

from typing import Any

from branchwise.engine.values import as_score
from branchwise.models.request import object_schema

CRITIQUE = object_schema(
    reasoning={"type": "string", "maxLength": 400},
    reward={"type": "number", "minimum": 0, "maximum": 1},
) | {"additionalProperties": False}


def read_critique(value: Any) -> tuple[float, str]:
    reward = as_score(value.get("reward")) if isinstance(value, dict) else None
    if reward is None or not 0 <= reward <= 1:
        raise ValueError("`reward` must be a number from 0 to 1")
    return reward, str(value.get("reasoning") or "")[:2000]


def tiebreak(reward: float, tests: int) -> float:
    """Worth less than one test, so that it only orders equal failures."""
    return 0.9 * reward / max(1, tests)
