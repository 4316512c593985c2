"""Parse the addresses of issues and of repositories."""

import re
from dataclasses import dataclass

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line

GITHUB = "github.com"
_HOST = r"[a-z0-9][a-z0-9.-]*"
_NAME = r"(?P<owner>\w[\w-]*)/(?P<name>(?!\.\.?(?:/|$))[\w.-]+?)"
_ISSUE = re.compile(
    rf"<?(?:https?://|(?=(?:www\.)?github\.com/))(?P<host>{_HOST}(?::\d+)?)/{_NAME}"
    r"/(?P<kind>issues|pull)/(?P<number>\d{1,9})(?:/[a-z]*)?(?:[?#]\S*)?>?",
    re.ASCII | re.IGNORECASE,
)
# A port belongs to the API's host only in a web address.
_REMOTE = re.compile(
    rf"(?:https?://(?:[^/]*@)?(?P<web>{_HOST}(?::\d+)?)/"
    rf"|(?:\w[\w+]*://)?(?:[^/@]*@)?(?P<ssh>\w[\w.-]*)(?::\d+/|:/?|/))"
    rf"{_NAME}(?:\.git)?/?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class RepoName:
    """Name a repository on GitHub. It is in lower case, since GitHub ignores the case."""

    host: str
    owner: str
    name: str

    @classmethod
    def of(cls, host: str, owner: str, name: str) -> "RepoName":
        host = re.sub(r"^(?:www|ssh)\.(?=github\.com)|:443$", "", host.lower())
        return cls(host, owner.lower(), name.lower())

    @classmethod
    def in_url(cls, url: str) -> "RepoName | None":
        """Read a web address or a remote's URL. Return None for a path on this machine."""
        if ":" not in url or not (found := _REMOTE.fullmatch(url)):
            return None
        return cls.of(found["web"] or found["ssh"], found["owner"], found["name"])

    @property
    def path(self) -> str:
        """Return its path in the REST API."""
        return f"repos/{self.owner}/{self.name}"

    def __str__(self) -> str:
        return f"{self.host}/{self.owner}/{self.name}"


@dataclass(frozen=True)
class IssueAddress:
    repo: RepoName
    number: int

    @classmethod
    def parse(cls, text: str) -> "IssueAddress":
        if not (found := _match(text)):
            raise InputError(f"{one_line(text)} is not the address of an issue on GitHub.")
        if found["kind"].lower() == "pull":
            raise InputError(f"{one_line(text)} is a pull request. Give the address of an issue.")
        return cls(RepoName.of(found["host"], found["owner"], found["name"]), int(found["number"]))

    def __str__(self) -> str:
        return f"https://{self.repo}/issues/{self.number}"


def is_issue_address(text: str) -> bool:
    """Say whether the whole text is an issue's address.

    A pull request's counts too, so that `read_issue` refuses it, and no model is paid to read it.
    """
    return bool(_match(text))


def _match(text: str) -> re.Match[str] | None:
    return _ISSUE.fullmatch(text.lstrip("\ufeff").strip())
