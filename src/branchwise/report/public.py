"""Make the text of users, issues and models fit to publish, in a commit or on GitHub.

It loses its secrets and this machine's paths, and whatever GitHub would take as an instruction.
"""

import os
import re
from pathlib import Path

from branchwise.engine.masking import MASK, TOKEN_FORMATS, URL_PASSWORD, is_credential, masked
from branchwise.engine.text import printable
from branchwise.runs.stored import Stored

_PRIVATE_KEY = re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z)")
_ASSIGNMENT = re.compile(r"""\b([A-Z][A-Z0-9_]{0,80})=("[^"]*"|'[^']*'|[^\s`]+)""")
_ABSOLUTE = re.compile(
    r"(?:(?<![\w./~…)}\]-])|(?<=file://)|(?<=\s-[A-Z]))/([\w.-]+)(?:/[\w.@+~-]+)*/(?=[\w.@+~-])"
)
_USUAL_ROOTS = {"home", "root", "Users", "tmp", "var", "private", "opt", "mnt", "usr"}
# GitHub's keywords, and the few more that GitLab has.
_CLOSING = re.compile(
    r"(?i)((?:clos|fix|resolv|implement)(?:e[sd]?|s|ing)?[\s:*_`\\]+)(?:issues?\s+)?"
    r"(?:(?:https?://[^\s/]+/)?([\w.-]+/[\w.-]+)(?:#|(?:/-)?/(?:issues|pull)/)|#|GH-)(\d+)"
)
_SKIPS_CI = re.compile(r"(?i)\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]")


class Public:
    """Rewrite the texts of one run."""

    def __init__(self, run: Stored) -> None:
        folders = {run.folder, run.folder.resolve(), Path(os.path.relpath(run.folder))}
        names = {f"{folder}/": "RUN/" for folder in folders if len(folder.parts) > 1}
        names |= {str(folder): "RUN" for folder in folders if folder.is_absolute()}
        for place, name in ((Path.home(), "~"), (Path(run.identity.get("repository", "/")), ".")):
            if len(place.parts) > 1:
                names |= {f"{place}/": "" if name == "." else "~/", str(place): name}
        self._names = names
        places = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        self._places = re.compile(rf"(?<![\w.-])(?:{places})(?:(?<=/)|(?![\w-]))")

    def __call__(self, text: str) -> str:
        text = without_credentials(printable(masked(text)))
        text = self._places.sub(lambda place: self._names[place[0]], text)
        return without_instructions(_ABSOLUTE.sub(_shortened, text))


def without_credentials(text: str) -> str:
    """Also mask what only looks like a secret, since the run's variables may not be set here."""
    text = TOKEN_FORMATS.sub(MASK, _PRIVATE_KEY.sub(MASK, text))
    text = URL_PASSWORD.sub(lambda url: f"{url[0][: url.start(1) - url.start()]}{MASK}@", text)

    def hidden(found: re.Match[str]) -> str:
        is_secret = not MASK.startswith(found[2]) and is_credential(found[1], found[2])
        return f"{found[1]}={MASK}" if is_secret else found[0]

    return _ASSIGNMENT.sub(hidden, text)


def _shortened(folders: re.Match[str]) -> str:
    """Leave out the folders of a local path. A route such as /api/users is no such path."""
    root = folders[1]
    is_local = root in _USUAL_ROOTS or (root != "dev" and os.path.isdir(f"/{root}"))
    return "…/" if is_local else folders[0]


def without_instructions(text: str) -> str:
    """Reword what would close an issue or skip CI.

    That goes for code too, since a squashed merge makes a commit's message of a pull request.
    """

    def in_words(found: re.Match[str]) -> str:
        return f"{found[1]}issue {found[3]}" + (f" of {found[2]}" if found[2] else "")

    return _SKIPS_CI.sub(r"(\1)", _CLOSING.sub(in_words, text))
