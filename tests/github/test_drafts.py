import asyncio
from pathlib import Path

import pytest
from support import git, repository, write

from branchwise.engine.errors import InputError, Outage
from branchwise.repo.git.repository import Repository
from branchwise.repo.github import existing_draft, open_draft

pytestmark = pytest.mark.slow


@pytest.fixture
def origin(github):
    repository({"a.txt": "a\n"})
    return github.repo("team/project").take(".")


def branch(name="fix", parent="HEAD"):
    git("branch", name, git("commit-tree", "HEAD^{tree}", "-p", parent, "-m", name))
    return git("rev-parse", name)


def call(function, *arguments):
    async def work():
        return await function(await Repository.find(Path.cwd()), *arguments)

    return asyncio.run(work())


def draft(name="fix", issue=None, title="Fix it", body="Why."):
    return call(open_draft, name, title, body, issue)


def test_only_the_branch_is_pushed_and_only_one_draft_is_opened(github, origin):
    issue, start, commit = github.issue("team/project", "Bug", ""), origin.branches(), branch()
    git("tag", "-am", "private", "private")
    git("config", "push.followTags", "true")
    assert call(existing_draft, "fix", issue) is None
    url = draft(issue=issue, title="@a.txt {owner}\n--help", body="x" * 70_000)
    branch("again")
    assert url == draft(issue=issue) == draft("again", issue) == call(existing_draft, "new", issue)
    (pull,) = github.pulls
    assert pull["draft"] and pull["base"]["ref"] == "main" and f"\nFixes {issue}\n" in pull["body"]
    assert pull["title"] == "@a.txt {owner} --help"
    assert origin.branches() == start | {"fix": commit} and not git("tag", folder=origin.bare)

    pull["state"] = "closed"
    assert draft(issue=issue) == url != draft("again", issue)


def test_a_failure_before_or_after_the_request_leaves_one_draft(github, origin):
    branch()
    github.faults["POST"] = 503, {"message": "Unavailable"}
    with pytest.raises(Outage, match="fix was pushed"):
        draft()
    github.faults, github.loses_answers = {}, True
    assert [draft()] == [pull["html_url"] for pull in github.pulls]


def test_other_work_is_neither_published_nor_overwritten(github, origin):
    git("push", "-q", "origin", "HEAD:refs/heads/theirs")
    before = origin.branches()
    branch("theirs")
    with pytest.raises(InputError, match="already has a different branch"):
        draft("theirs")
    git("switch", "-qc", "feature")
    git("commit", "-qm", "Private work", "--allow-empty")
    branch()
    with pytest.raises(InputError, match=r"also publish 1 commit .* Private work"):
        draft()
    assert origin.branches() == before and not github.pulls
    git("push", "-q", "origin", "feature")
    draft()
    assert github.pulls[0]["base"]["ref"] == "feature"


def test_the_pre_push_hook_can_refuse(github, origin):
    branch()
    write({".git/hooks/pre-push": "#!/bin/sh\necho Not today; exit 1\n"})
    Path(".git/hooks/pre-push").chmod(0o755)
    with pytest.raises(InputError, match="Not today"):
        draft()
    assert call(open_draft, "fix", "Fix it", "", None, False) == github.pulls[0]["html_url"]


@pytest.mark.parametrize("remotes", [("upstream", "origin"), ("origin", "mine"), (None, "origin")])
def test_a_fork_gets_the_branch_and_its_parent_the_draft(github, origin, remotes):
    fork, origin.may_push = github.repo("me/fork", parent=origin), False
    git("remote", "remove", "origin")
    for name, repo in zip(remotes, (origin, fork), strict=True):
        if name:
            git("remote", "add", name, f"git@github.com:{repo.name}.git")
    later = git("commit-tree", "main^{tree}", "-p", "main", "-m", "Later", folder=origin.bare)
    git("branch", "-f", "main", later, folder=origin.bare)
    branch()
    issue = None if remotes[0] else github.issue("team/project", "Bug", "")
    assert draft(issue=issue).startswith(origin.url)
    assert "fix" in fork.branches() and "fix" not in origin.branches()


def test_a_push_url_may_name_the_fork(github, origin):
    fork, _ = github.repo("me/fork", parent=origin), branch()
    git("remote", "set-url", "--push", "origin", fork.url)
    assert draft().startswith(origin.url) and "fix" in fork.branches()


def test_a_stranger_s_copy_of_the_marker_is_not_our_draft(github, origin):
    issue = github.issue("team/project", "Bug", "")
    branch()
    draft(issue=issue)
    github.pulls[0]["head"] |= {"label": "stranger:fix", "repo": {"full_name": "stranger/project"}}
    assert call(existing_draft, "fix", issue) is None
