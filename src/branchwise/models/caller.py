"""Give a `Model` its client, and find the scope that its next call is charged to."""

import os
import secrets
from collections.abc import Callable
from typing import Any

from branchwise.config.spec import ModelConfig
from branchwise.engine.budget import Budget
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.scope_check import paying
from branchwise.models import clients
from branchwise.models.client import Client


class Caller:
    """A model's client and scope. `fallback` may give the scope of a call outside any callback."""

    def __init__(
        self, config: ModelConfig, name: str, fallback: Callable[[], Scope | None] | None = None
    ) -> None:
        self.config, self.name, self._fallback = config, name, fallback
        self._by_process: dict[int, tuple[Client, Scope]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Caller, (self.config, self.name)  # the key stays in this process

    def _own(self) -> tuple[Client, Scope]:
        """Return this process's client and scope, so that forks share no lock and no seed."""
        if os.getpid() not in self._by_process:
            alone = Scope(RunState(Budget(), workers=64, seed=secrets.randbits(31)))
            made = clients.client(self.config, self.name), alone
            self._by_process.setdefault(os.getpid(), made)
        return self._by_process[os.getpid()]

    def client(self) -> Client:
        return self._own()[0]

    def scope(self) -> Scope:
        scope = CURRENT.get() or (self._fallback() if self._fallback else None)
        return paying(scope, "A Model") or self._own()[1]
