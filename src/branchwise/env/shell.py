"""Describe how a project's commands are run: their text, variables, shared paths and limits."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from branchwise.engine.masking import without_secrets
from branchwise.engine.text import clip
from branchwise.env.links import Shared
from branchwise.process.command import MIB
from branchwise.repo import git

MAX_OUTPUT, KEPT_OUTPUT = 64 * MIB, 6000
CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there
NESTED = "BRANCHWISE_NESTED"  # set for each command, which may itself run branchwise


@dataclass(frozen=True)
class Shell:
    """All that a machine needs to run the commands. It is sent to a cluster's workers as it is."""

    base: str  # the starting commit, whose files alone the setup may see
    commands: Mapping[str, str] = field(default_factory=dict)  # by their flags' names
    timeout: float = 600
    confine: bool = False
    folder: str = ""  # where commands run, within the repository
    links: Mapping[str, str] = field(default_factory=dict)  # from a path in the workspace
    # Variables that would lead to the user's checkout, and the workspace's paths that go first.
    redirects: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keys: Sequence[str] = ()  # variables that no command gets
    pythons: Sequence[str] = ()
    scripts: Sequence[str] = ()  # protected code that the commands name
    needed: Sequence[str] = ()  # files to be written, which the user's tests cannot do without
    runs_pytest: bool = False  # some command does, perhaps through a script
    code: Sequence[str] = ()  # committed lines that stay exact in output, though they hold a secret
    shared: Shared = field(default_factory=Shared)

    def environment(self, root: Path) -> dict[str, str]:
        """Return the user's variables, redirected from their checkout to the workspace `root`."""
        env = git.environment() | {"PWD": str(root / self.folder)}
        for name, paths in self.redirects.items():
            inherited = [env[name]] if name.endswith("PATH") and env.get(name) else []
            env[name] = os.pathsep.join([*(str(root / path) for path in paths), *inherited])
        return env


def cleaned(output: str, root: Path, secrets: Sequence[str], code: Sequence[str]) -> str:
    """Mask secrets in a command's output, and make it the same from any workspace."""
    return without_secrets(output.replace(f"{root}/", "").replace(str(root), "."), secrets, code)


def as_kept(output: str, root: Path, secrets: Sequence[str] = (), code: Sequence[str] = ()) -> str:
    """Clean and shorten output, to be stored and shown to models."""
    return clip(cleaned(output, root, secrets, code), KEPT_OUTPUT)
