"""Put a result's commit on the user's branch or on a new one, and open a draft for that."""

import contextlib

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line
from branchwise.jobs.applying.committer import DOUBT, Committer, FailsCheck
from branchwise.repo import git, github
from branchwise.repo.applying import apply, described
from branchwise.repo.change import Change, Conflict
from branchwise.repo.git.branches import locate
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import within
from branchwise.report import markdown
from branchwise.report.summary import Summary
from branchwise.runs.queue import base_of_task


async def on_head(committer: Committer) -> str:
    summary = await apply(committer.run, committer.node, committer)
    await committer.after_commit()
    return summary


async def on_branch(committer: Committer, name: str) -> str:
    repository = await locate(committer.run)
    commit, is_new = await _branch(repository, committer, name, is_for_push=False)
    if not is_new:
        return f"The branch {name} has that change already."
    return f"Committed on {name} {await described(repository, commit)}."


async def as_draft(committer: Committer, name: str | None, summary: Summary) -> str:
    """Return the address of the draft, which an earlier call may have opened."""
    repository, issue = await locate(committer.run), committer.run.identity.get("issue")
    name = name or f"branchwise/pr-{committer.node.state['commit'][:10]}"
    if found := await github.existing_draft(repository, await _valid(repository, name), issue):
        return found
    commit, _ = await _branch(repository, committer, name, is_for_push=True)
    title, *paragraphs = (await repository.message(commit)).split("\n\n")
    doubts = [
        " ".join(text.split()).removeprefix(DOUBT) for text in paragraphs if text.startswith(DOUBT)
    ]
    body = markdown.report(summary, committer.node, doubts + committer.warnings)
    return await github.open_draft(repository, name, title, body, issue, committer.verify)


async def _valid(repository: Repository, name: str) -> str:
    asked = await git.attempt(repository.top, "check-ref-format", f"refs/heads/{name}")
    if not asked.ok or name.startswith(("-", "refs/")) or name in ("HEAD", "@"):
        raise InputError(f"{one_line(name)!r} is no valid name for a branch. Choose another.")
    return name


async def _branch(
    repository: Repository, committer: Committer, name: str, is_for_push: bool
) -> tuple[str, bool]:
    """Return the result's commit on this branch, and whether it was made just now.

    The branch's reflog says which result it was made for, since hooks may have rewritten that.
    """
    ref = f"refs/heads/{await _valid(repository, name)}"
    reason = f"branchwise apply of {committer.node.state['commit']}"
    if await repository.commit_of(ref):
        shape = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs")
        for line in (await git.git(repository.top, "log", *shape, ref, "--")).splitlines():
            commit, _, why = line.partition(" ")
            if why == reason and await repository.common_base(commit, ref) == commit:
                return commit, False
    names = await git.git(repository.top, "for-each-ref", "--format=%(refname)", "refs/heads")
    for taken in (each for each in names.splitlines() if within(ref, each) or within(each, ref)):
        raise InputError(
            f"Nothing was changed, since there is a branch {taken.removeprefix('refs/heads/')}"
            " already. Choose another name with --branch."
        )
    try:
        change = await Change.of(repository, committer.run, committer.node)
        commit = await _commit(change, committer, ref, is_for_push)
        await git.git(
            repository.top, "update-ref", "--create-reflog", "-m", reason, ref, commit, ""
        )
    except (InputError, Outage) as error:
        raise type(error)(f"Nothing was changed. {error}") from None
    await committer.after_commit(ref)
    return commit, True


async def _commit(change: Change, committer: Committer, ref: str, is_for_push: bool) -> str:
    """Commit on the first of the possible parents on which the change merges and passes."""
    *others, last = await _parents(change, committer, is_for_push)
    for parent in others:
        with contextlib.suppress(Conflict, FailsCheck):
            return (await committer(change, parent, ref)).id
    return (await committer(change, last, ref)).id


async def _parents(change: Change, committer: Committer, is_for_push: bool) -> list[str]:
    """Prefer HEAD if it has only moved on from where the run began, and else that place itself."""
    repository, start = change.repository, await committer.start(change)
    head = await repository.head()
    if not await repository.files(start):  # The run began before the first commit.
        return [head]
    is_later = start != head and await repository.common_base(start, head) == start
    if (
        not is_later
        or base_of_task(committer.run)
        or await change.is_in(await repository.tree_of(head))
    ):
        return [start]
    asked = ("for-each-ref", "--count=1", "--contains", head, "refs/remotes")
    is_private = is_for_push and not await git.git(repository.top, *asked)
    return [start, head] if is_private else [head, start]
