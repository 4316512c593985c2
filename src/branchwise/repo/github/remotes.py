"""Choose the repository that a branch is pushed to, and the one that gets its pull request."""

import os
import re
import shutil
from dataclasses import dataclass
from typing import Any, NamedTuple

from branchwise.engine.errors import InputError
from branchwise.process import pool
from branchwise.process.command import Command, Limits
from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.github import gh
from branchwise.repo.github.addresses import GITHUB, IssueAddress, RepoName


@dataclass(frozen=True)
class Remote:
    name: str  # as git knows it; a URL for a repository that is no remote of the checkout
    repo: RepoName
    facts: Any  # what GitHub says of it

    @classmethod
    async def of(cls, name: str, repo: RepoName) -> "Remote":
        """Look a repository up. One that was renamed gets its present name."""
        facts = await gh.get(repo.host, repo.path)
        return cls(name, RepoName.of(repo.host, *facts["full_name"].split("/")), facts)

    @property
    def may_push(self) -> bool:
        return bool(self.facts.get("permissions", {}).get("push"))


class Route(NamedTuple):
    head: Remote
    base: Remote
    base_branches: list[str]  # those that the pull request may be for, the likeliest first


async def route(repository: Repository, issue: IssueAddress | None) -> Route:
    """Follow the user's settings for git and `gh`, then the issue, then the usual names."""
    listed = await git.entries(repository.top, "config", "--list", "-z")
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in listed)}
    branch = await git.git(repository.top, "branch", "--show-current")
    tracked = settings.get(f"branch.{branch}.remote")
    pushed = settings.get(f"branch.{branch}.pushremote") or settings.get("remote.pushdefault")

    names = (await git.git(repository.top, "remote")).split()
    names = [name for name in dict.fromkeys([pushed, "origin", tracked, *names]) if name in names]
    remotes = await _on_github(repository, names, settings, issue)
    head = next((r for r in remotes if r.name == pushed or r.may_push), remotes[0])
    base = await _base(head, remotes, settings, issue)

    merged = settings.get(f"branch.{branch}.merge", "").removeprefix("refs/heads/")
    likely = [settings.get(f"branch.{branch}.gh-merge-base"), merged, branch]
    return Route(head, base, [*filter(None, likely), base.facts["default_branch"]])


async def _on_github(
    repository: Repository, names: list[str], settings: dict[str, str], issue: IssueAddress | None
) -> list[Remote]:
    """Look up the remotes that are on GitHub, in order. There is at least one."""
    repos: dict[str, RepoName] = {}
    folders, missing = [], None
    for name in names:
        # `insteadOf` may expand a short name, or may lead from GitHub to a mirror.
        urls = [await git.git(repository.top, "remote", "get-url", "--", name)]
        urls.append(settings.get(f"remote.{name}.url", ""))
        folders += [name] if re.match(r"[/.]|file:", urls[0]) else []
        repo = await _known(urls[0]) or await _known(urls[1])
        push_url = settings.get(f"remote.{name}.pushurl", "")  # which may be a fork's
        if (fork := await _known(push_url)) and fork != repo:
            repos[push_url] = fork
        if repo:
            repos[name] = repo
    if not repos and folders and (named := _named() or (issue and issue.repo)):
        repos[folders[0]] = named
    remotes = []
    for name, repo in repos.items():
        try:
            remotes.append(await Remote.of(name, repo))
        except gh.NotFound:  # such as a colleague's fork that has since been deleted
            missing = missing or f"{repo} does not exist, or your login cannot see it."
    if not remotes:
        cause = missing or "No remote of this repository is on a host that gh is set up for."
        raise InputError(f"{cause} Check `git remote -v` and `gh auth status`.")
    return remotes


async def _known(url: str) -> RepoName | None:
    """Return the repository that a URL names, if `gh` is set up for its host."""
    repo = RepoName.in_url(url)
    if repo is None or await gh.is_set_up_for(repo.host):
        return repo
    if url.startswith("http") or not shutil.which("ssh"):
        return None
    # This only prints the settings for the host, which may be an alias.
    asked = Command(["ssh", "-G", repo.host], dict(os.environ), "/", limits=Limits(seconds=30))
    real = re.search(r"(?m)^hostname (\S+)", (await pool.run(asked)).stdout_text)
    repo = RepoName.of(real[1], repo.owner, repo.name) if real else repo
    return repo if await gh.is_set_up_for(repo.host) else None


def _named() -> RepoName | None:
    """Read `gh`'s variable for the repository, which is [HOST/]OWNER/NAME or a URL."""
    name = os.environ.get("GH_REPO", "")
    host = f"{os.environ.get('GH_HOST') or GITHUB}/" if name.count("/") == 1 else ""
    return RepoName.in_url(name if "://" in name else f"https://{host}{name}")


async def _base(
    head: Remote, remotes: list[Remote], settings: dict[str, str], issue: IssueAddress | None
) -> Remote:
    """Choose among the repositories that `head` can send a pull request to.

    A fork's parent gets it only if a setting, a remote or the issue points there.
    """
    related = {r.repo: r for r in reversed(remotes) if _root(r) == _root(head)}
    for facts in filter(None, map(head.facts.get, ("parent", "source"))):
        repo = RepoName.of(head.repo.host, *facts["full_name"].split("/"))
        is_ssh = not settings.get(f"remote.{head.name}.url", "").startswith("http")
        related.setdefault(repo, Remote(facts["ssh_url" if is_ssh else "clone_url"], repo, facts))
    wanted = [_named()]
    for remote in remotes:  # `gh repo set-default` writes "base", or another repository's name
        owner, is_other, name = settings.get(f"remote.{remote.name}.gh-resolved", "").partition("/")
        if owner:
            wanted.append(RepoName.of(remote.repo.host, owner, name) if is_other else remote.repo)
    wanted.append(issue.repo if issue else None)
    wanted += [r.repo for name in ("upstream", "origin") for r in remotes if r.name == name]
    return next((related[repo] for repo in wanted if repo and repo in related), head)


def _root(remote: Remote) -> RepoName:
    """Name the repository that this one was forked from at first, or itself."""
    source = remote.facts.get("source") or remote.facts
    return RepoName.of(remote.repo.host, *source["full_name"].split("/"))
