"""Decide what each model of `solve --check` is for: attempts, second looks and ties."""

import math
from collections.abc import Mapping
from typing import Any

from branchwise.agents.choice import MAKERS
from branchwise.config.spec import AgentConfig
from branchwise.evaluators.patches.evaluator import NEARLY_REPRODUCED, PatchEvaluator
from branchwise.models.clients import ModelSet, cheapest_first
from branchwise.models.profile import Profile


class Roles:
    def __init__(
        self, agent: AgentConfig, models: ModelSet, profiles: Mapping[str, Profile]
    ) -> None:
        names = cheapest_first(map(models, models.names))
        self._names, self._profiles = names or [""], {name: profiles[name] for name in names}
        capable = [name for name in names if not profiles[name].small]
        is_builtin = not agent.command and agent.name in (None, "builtin")
        # Any other agent may not understand that it is to review, or to go on from its own work.
        self.reviewers = [""] if agent.name in MAKERS else capable if is_builtin else []
        self.arbiter = models(capable[0]) if capable else None

    def context(self, evaluator: PatchEvaluator, candidates: int | None) -> dict[str, Any]:
        """Return what the default strategy needs to know, once there is a baseline."""
        close: float | None = 0.0
        if evaluator.reproduces:
            close = NEARLY_REPRODUCED if self.reviewers else math.inf
        elif any(profile.fills or profile.small for profile in self._profiles.values()):
            close = None
        enough = candidates or (2 if evaluator.reproduces else 1)
        return {"models": self._names, "profiles": self._profiles, "enough": enough, "close": close}
