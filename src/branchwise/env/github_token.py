"""Keep GitHub's token from the commands of a task that a stranger may have written.

A confined command never gets it. This is for those that otherwise have the user's variables or may
read the user's files, such as `--setup` and `--agent-command`.
"""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.masking import URL_PASSWORD, is_distinctive
from branchwise.repo import git

_NAME = re.compile(r"(\w+_)?(GH|GITHUB|ACTIONS)_(\w+_)?(TOKEN|PAT)")
_VALUE = re.compile(r"(?i)\b(gh[opsur]|github_pat)_\w{20}|authorization:|x-access-token")
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|PARAMETERS|KEY_\d+|VALUE_\d+)")


@dataclass(frozen=True)
class TokenPlaces:
    """Where this machine keeps a token for GitHub."""

    variables: frozenset[str] = frozenset()
    paths: tuple[str, ...] = ()
    is_in_git_settings: bool = False  # of the user or the system, and not of the repository

    @classmethod
    async def find(cls, checkout: Path) -> "TokenPlaces":
        home = Path.home()
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
        paths = [os.environ.get("GH_CONFIG_DIR") or settings / "gh"]
        paths += [home / ".git-credentials", settings / "git/credentials"]
        with contextlib.suppress(OSError):
            paths += [home / ".netrc"] * (b"github" in (home / ".netrc").read_bytes())
        place = checkout if checkout.is_dir() else Path("/")  # A worker may have no checkout.
        asked = ("config", "--list", "--show-scope", "--show-origin", "-z")
        listed, is_general = await git.entries(place, *asked), False
        for scope, origin, setting in zip(listed[::3], listed[1::3], listed[2::3], strict=True):
            if origin.startswith("file:") and (_holds_one(setting) or URL_PASSWORD.search(setting)):
                paths.append(place / origin.removeprefix("file:"))
                is_general |= scope in ("global", "system")
        present = (os.path.realpath(path) for path in paths if os.path.exists(path))
        return cls(_variables(), tuple(dict.fromkeys(present)), is_general)

    def removed_from(self, variables: Mapping[str, str], is_confined: bool) -> dict[str, str]:
        kept = {name: value for name, value in variables.items() if name not in self.variables}
        if is_confined and self.is_in_git_settings:  # git stops at settings that it cannot read.
            kept |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return kept


def _variables() -> frozenset[str]:
    found = {
        name for name, value in os.environ.items() if _NAME.fullmatch(name) or _holds_one(value)
    }
    of_git = set(filter(_GIT_SETTING.fullmatch, os.environ))  # git refuses a part of these
    return frozenset(found | of_git if found & of_git else found)


def _holds_one(text: str) -> bool:
    known = (value for name, value in os.environ.items() if _NAME.fullmatch(name))
    return bool(_VALUE.search(text)) or any(each in text for each in filter(is_distinctive, known))
