"""Describe how a project's commands are run: their text, variables, shared paths and limits."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from branchwise.engine.excerpts import with_errors
from branchwise.engine.masking import is_credential, without_secrets
from branchwise.engine.text import clip
from branchwise.env.links import Shared
from branchwise.env.permissions import Permissions
from branchwise.env.sandbox import choice
from branchwise.env.sandbox.base import Sandbox, is_under
from branchwise.env.shares import Share
from branchwise.env.toolchains import Toolchain
from branchwise.process.command import MIB
from branchwise.runs.benchmark import Benchmark

MAX_OUTPUT, KEPT_OUTPUT = 64 * MIB, 6000
CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there
NESTED = "BRANCHWISE_NESTED"  # set for each command, which may itself run branchwise


@dataclass(frozen=True)
class Shell:
    """All that a machine needs to run the commands. It is sent to a cluster's workers as it is."""

    base: str  # the starting commit
    checkout: str  # the top of the user's repository
    folder: str = ""  # where commands run, within the repository
    commands: Mapping[str, str] = field(default_factory=dict)  # by their flags' names
    timeout: float = 600
    memory: int | None = None
    sandbox: str = "auto"  # as in --sandbox, or "none"
    confine: bool = True  # If this is off, only the built-in agent's `run` uses the sandbox.
    permissions: Permissions = field(default_factory=Permissions)
    trusts_base: bool = True  # The user wrote the starting code, so it may run with their rights.
    is_sealed: bool = False  # Commands must find nothing of the commits after `base`.
    is_from_issue: bool = False  # No command gets GitHub's token, unless --env names it.
    is_opened_directly: bool = False  # The user's Python gets the worktrees' paths.
    shares: Sequence[Share] = ()
    toolchains: Sequence[Toolchain] = ()
    git_settings: str = ""  # of a scratch home
    # Variables that would lead to the user's checkout, and the workspace's paths that go first.
    redirects: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keys: Sequence[str] = ()  # variables that no command gets, unless --env names them
    pythons: Sequence[str] = ()
    scripts: Sequence[str] = ()  # protected code that the commands name
    needed: Sequence[str] = ()  # files to be written, which the user's tests cannot do without
    committed_secrets: frozenset[str] = frozenset()  # files that only the holdout may read
    runs_pytest: bool = False  # some command does, perhaps through a script
    code: Sequence[str] = ()  # committed lines that stay exact in output, though they hold a secret
    watched: Shared = field(default_factory=Shared)  # the user's own paths that commands can change
    benchmark: Benchmark | None = None  # that a model wrote, and that every workspace is given

    async def chosen_sandbox(self) -> Sandbox:
        """Return this machine's sandbox, or raise `InputError` if it has none that will do."""
        sandbox = await choice.chosen(self.sandbox)
        return sandbox.without_mounts() if self.is_opened_directly else sandbox

    def key_values(self) -> list[str]:
        return [os.environ[name] for name in self.keys if name in os.environ]

    def secrets(self) -> list[str]:
        """Return what to mask in a command's output: the keys, and the credentials it is given."""
        given = self.permissions.given_variables().items()
        return [*self.key_values(), *(value for name, value in given if is_credential(name, value))]

    def writes_through(self, share: Share) -> bool:
        """Say whether the user has asked for a share to be their own copy, not a private one."""
        source = os.path.join(self.checkout, share.path)
        allowed = (path for path in self.permissions.write if is_under(path, self.checkout))
        is_allowed = any(is_under(source, path) for path in allowed)
        is_unconfined = share.is_named and not self.confine
        return share.kind != "environment" and (is_allowed or is_unconfined)


def cleaned(output: str, root: Path, secrets: Sequence[str], code: Sequence[str]) -> str:
    """Mask secrets in a command's output, and make it the same from any workspace."""
    return without_secrets(output.replace(f"{root}/", "").replace(str(root), "."), secrets, code)


def shortened(output: str, has_failed: bool) -> str:
    """Shorten output to be stored. After a failure keep its errors, and otherwise its ends."""
    return (with_errors if has_failed else clip)(output, KEPT_OUTPUT)


def as_kept(output: str, root: Path, secrets: Sequence[str] = (), code: Sequence[str] = ()) -> str:
    """Clean and shorten output, to be stored and shown to models."""
    return clip(cleaned(output, root, secrets, code), KEPT_OUTPUT)
