"""What stands behind a `Model`: its client, and the account that its next call is charged to."""

import os
import secrets
from collections.abc import Callable
from typing import Any

from branchwise.config.schema import ModelSettings
from branchwise.engine.budget import Budget
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.scope_check import paying
from branchwise.models import clients
from branchwise.models.client import Client


class Caller:
    """`usual` gives the scope of a call that is made outside any callback, if it has one."""

    def __init__(
        self, settings: ModelSettings, name: str, usual: Callable[[], Scope | None] | None = None
    ) -> None:
        self.settings, self.name, self._usual = settings, name, usual
        self._by_process: dict[int, tuple[Client, Scope]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Caller, (self.settings, self.name)  # the key stays in this process

    def _own(self) -> tuple[Client, Scope]:
        """A forked child shares no lock with its parent, and no seed with its siblings."""
        if os.getpid() not in self._by_process:
            alone = Scope(RunState(Budget(), workers=64, seed=secrets.randbits(31)))
            made = clients.client(self.settings, self.name), alone
            self._by_process.setdefault(os.getpid(), made)
        return self._by_process[os.getpid()]

    def client(self) -> Client:
        return self._own()[0]

    def scope(self) -> Scope:
        scope = CURRENT.get() or (self._usual() if self._usual else None)
        return paying(scope, "A Model") or self._own()[1]
