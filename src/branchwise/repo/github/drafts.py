"""Open a draft pull request, once. GitHub is the only record of it, so a kill loses nothing."""

import logging
from typing import Any
from urllib.parse import quote

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line, printable
from branchwise.repo.git.repository import Repository
from branchwise.repo.github import gh, pushing, remotes
from branchwise.repo.github.addresses import IssueAddress
from branchwise.repo.github.remotes import Route

log = logging.getLogger("branchwise")
MAX_BODY = 65_000  # characters; GitHub refuses more than 65,536
_MAX_TITLE = 256


async def existing_draft(repository: Repository, branch: str, issue: str | None) -> str | None:
    """Return the address of the pull request that we opened for this branch or this issue."""
    address = IssueAddress.parse(issue) if issue else None
    return await _existing(repository, await remotes.route(repository, address), branch, address)


async def open_draft(
    repository: Repository,
    branch: str,
    title: str,
    body: str,
    issue: str | None,
    verify: bool = True,
) -> str:
    """Push a local branch that adds one commit, open a draft for it, and return its address.

    Without `verify`, the user's pre-push hook is skipped.
    """
    address = IssueAddress.parse(issue) if issue else None
    route = await remotes.route(repository, address)
    if found := await _existing(repository, route, branch, address):
        return found
    if (commit := await repository.commit_of(f"refs/heads/{branch}")) is None:
        raise InputError(f"There is no branch named {branch} to push.")
    base = await pushing.base_branch(repository, route, commit)
    await pushing.push(repository, route.head.name, branch, commit, verify)
    link = f"Fixes {address}\n\n" if address else ""
    fields = {
        "title": one_line(title, _MAX_TITLE),
        "body": f"{_marker(address)}\n{link}{printable(body)}"[:MAX_BODY],
        "head": f"{route.head.repo.owner}:{branch}",
        "base": base,
        "draft": True,
    }
    if route.head.repo != route.base.repo:
        # GitHub assumes this, and then refuses it for an organisation's fork.
        fields["maintainer_can_modify"] = route.head.facts["owner"]["type"] == "User"
        if route.head.repo.owner == route.base.repo.owner:
            fields |= {"head": branch, "head_repo": route.head.facts["full_name"]}
    try:
        opened = await gh.post(route.base.repo.host, f"{route.base.repo.path}/pulls", fields)
    except (InputError, Outage) as error:  # The answer may be lost, or a rival may have won.
        if found := await _existing(repository, route, branch, address):
            return found
        raise type(error)(f"{branch} was pushed, but has no pull request. {error}") from None
    return str(opened["html_url"])


def _marker(issue: IssueAddress | None) -> str:
    """Return the first line of our pull requests, where no quoted text can stand."""
    return f"<!-- branchwise: {issue or 'no issue'} -->"


async def _existing(
    repository: Repository, route: Route, branch: str, issue: IssueAddress | None
) -> str | None:
    """Find the pull request of this very commit, even a closed one, or else an open one of ours."""

    def is_ours(pull: Any) -> bool:
        # Anyone can copy the marker, but not to a branch of the repository that we push to.
        source = (pull["head"]["repo"] or {}).get("full_name")
        is_marked = (pull["body"] or "").startswith(_marker(issue))
        return is_marked and pull["state"] == "open" and source == route.head.facts["full_name"]

    host, pulls = route.base.repo.host, f"{route.base.repo.path}/pulls"
    commit = await repository.commit_of(f"refs/heads/{branch}")
    head = quote(f"{route.head.repo.owner}:{branch}", safe="")
    async for pull in gh.each(host, f"{pulls}?state=all&head={head}"):
        if pull["head"]["ref"] == branch and (pull["head"]["sha"] == commit or is_ours(pull)):
            return str(pull["html_url"])
    if issue:
        async for pull in gh.each(host, f"{pulls}?state=open"):
            if is_ours(pull):
                log.warning("The issue has a draft of another result. For a new one, close that.")
                return str(pull["html_url"])
    return None
