"""Make the one commit of a result: choose its files, check it, word it, and pass it to git."""

import logging
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from branchwise.engine.errors import InputError
from branchwise.engine.excerpts import of_output
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, some
from branchwise.jobs.applying.own_tests import OwnTests
from branchwise.jobs.applying.recheck import CannotCheck, Checked, Recheck
from branchwise.jobs.solving import patch_evidence
from branchwise.repo import committing, hooks, messages, summaries
from branchwise.repo.applying import NewCommit
from branchwise.repo.change import Change
from branchwise.repo.git import snapshot
from branchwise.repo.git.repository import Repository
from branchwise.repo.hooks import AFTER, BEFORE, VERIFYING, Hooks, Settings
from branchwise.repo.log_style import LogStyle
from branchwise.report.format import columns
from branchwise.report.public import Public, without_instructions
from branchwise.runs.stored import Stored
from branchwise.runs.view import Description

log = logging.getLogger("branchwise")
DOUBT = "Doubt: "
_FEATURE = re.compile(r"(?i)\W*(add|implement|support|create|feat(ure)?)\b")
_ELSEWHERE = "These results are from the run, where some other files differed from this commit's."
_LOCAL = "The check ran with local changes that git is told to overlook."


class FailsCheck(InputError):
    """The check passed in the run, and fails on the commit."""


@dataclass
class _Draft:
    """What is about to be committed."""

    tree: str
    own: list[str]  # the user's uncommitted files in it
    claims: list[str]
    doubts: list[str] = field(default_factory=list)
    passes: bool = False  # the check is known to pass on it


class _Made(NamedTuple):
    """What the post-commit hook needs of a commit."""

    repository: Repository
    hooks: Hooks
    settings: Settings
    commit: str


class Committer:
    def __init__(
        self,
        run: Stored,
        node: Node,
        description: Description,
        doubts: list[str],
        force: bool,
        verify: bool,
    ) -> None:
        """With `force`, a doubt goes into the message. Without `verify`, hooks are skipped."""
        self.run, self.node, self.verify = run.as_won_by(node) or run, node, verify
        self._description, self._doubts, self._force = description, doubts, force
        self._is_checked = run.job == "solve" and description.passes
        self.warnings: list[str] = []  # about the commit, which its message could not hold
        self._made: _Made | None = None

    async def __call__(self, change: Change, parent: str, ref: str | None) -> NewCommit:
        repository, tests = (
            change.repository,
            OwnTests(self.run, change, await self.start(change), parent),
        )
        local = await tests.uncommitted(overlooked=True)
        recheck = Recheck(self.run, change, await tests.work(local))
        try:
            draft = await self._draft(change, tests, recheck)
            draft.claims += [_LOCAL] * bool(local)
            message = await self._message(change, parent, draft)
            commit = await self._commit(change, parent, ref, draft, message)
            await self._review(repository, draft, await repository.tree_of(commit), recheck)
        finally:
            recheck.close()
        if draft.own:
            log.info("The commit relies on your uncommitted %s, and has it.", some(draft.own))
        return NewCommit(commit, parent, draft.tree, await tests.work(draft.own))

    async def start(self, change: Change) -> str:
        """Return the user's own commit that the run began from, beneath any uncommitted work."""
        repository = change.repository
        if not await snapshot.is_one(repository, change.fork):
            return change.fork
        below = await repository.commit_of(f"{change.fork}^")
        return below or await repository.commit(await repository.empty_tree(), [], "Nothing\n")

    async def after_commit(self, ref: str | None = None) -> None:
        """Run the post-commit hook, in the user's checkout or else on the new branch `ref`."""
        if self._made is None or AFTER not in self._made.hooks.names:
            return
        repository, found, settings, commit = self._made
        if ref is None:
            return await committing.after_commit(repository.top, found.folder)
        async with committing.scratch(repository, found) as scratch:
            await scratch.set_up(settings, ref, commit, commit)
            await scratch.install([AFTER])
            await scratch.after_commit()

    async def _draft(self, change: Change, tests: OwnTests, recheck: Recheck) -> _Draft:
        where = "your last commit, or needs uncommitted work"
        tested, claims = await change.repository.tree_of(change.commit), [*self._description.claims]
        own = await tests.named()
        await change.onto(await tests.before(await tests.uncommitted()), where)  # before any check
        try:
            own += await tests.needed(own, recheck) if self._is_checked else []
            tree = await change.onto(await tests.before(own), where)
            if tree == tested or not self._is_checked:
                claims += [_ELSEWHERE] * (tree != tested)
                return _Draft(tree, own, claims, passes=self._is_checked)
            if (checked := await recheck(tree)).passes:
                return _Draft(tree, own, [self._claim(checked), *claims[1:]], passes=True)
            await recheck.require()
        except CannotCheck as error:
            log.warning("The check cannot be repeated on the commit. %s", error)
            tree = await change.onto(await tests.before(own), where)
            return _Draft(tree, own, [*claims, _ELSEWHERE])
        lacking = [path for path in await tests.uncommitted() if path not in own]
        why = f"lacks your uncommitted work in {some(lacking)}" if lacking else "has other files"
        if not self._force:
            raise FailsCheck(
                f"The check passed in the run, and fails on the commit, which {why}.\n"
                f"{of_output(checked.failure, 2000)}\n"
                "Commit what it needs first. To take it anyway, give --force."
            )
        doubt = "The check passed in the run, where some other files differed from this commit's."
        return _Draft(tree, own, [self._claim(checked)], [doubt])

    def _claim(self, checked: Checked) -> str:
        passed = len(checked.passed)
        return patch_evidence.of_check(self.run, checked.passes, passed, passed + checked.failed)

    async def _message(self, change: Change, parent: str, draft: _Draft) -> str:
        repository, public, said = change.repository, Public(self.run), self._description
        kind = "perf" if self.run.job == "improve" else "fix"
        kind = "feat" if kind == "fix" and _FEATURE.match(self.run.title) else kind
        paths = await repository.paths_changed(change.base, change.commit)
        style = await LogStyle.of(repository, parent, paths, kind)
        figures = [*draft.claims, *(f"  {row}" for row in columns(list(said.cases)))]
        paragraphs = [
            f"Cause: {one_line(said.cause, 1000)}" if said.cause else "",
            "\n".join(figures),
            *(DOUBT + one_line(doubt, 1000) for doubt in (*self._doubts, *draft.doubts)),
        ]
        text = messages.message(
            style,
            list(map(public, said.summaries)),
            public(await summaries.of_diff(repository, change.base, change.commit)),
            one_line(public(self.run.title), 300),
            list(map(public, paragraphs)),
        )
        return without_instructions(text)

    async def _commit(
        self, change: Change, parent: str, ref: str | None, draft: _Draft, message: str
    ) -> str:
        repository, settings = change.repository, await hooks.settings(change.repository)
        found = await Hooks.find(repository, settings, [parent, draft.tree])
        changed = {*await repository.paths_changed(parent, draft.tree)} - {*draft.own}
        if altered := sorted(filter(found.are_changed_by, changed | await change.paths())):
            if self.verify:
                raise InputError(
                    f"The change edits {some(altered)}, which your git hooks would run with your"
                    " rights. To commit it with no hook at all, give --no-verify. Or apply it"
                    " without committing, read it, and commit it yourself."
                )
            log.warning("No hook runs, since the change edits %s.", some(altered))
            found = replace(found, names=[])
        found = replace(found, names=[n for n in found.names if self.verify or n not in VERIFYING])
        async with committing.scratch(repository, found) as scratch:
            await scratch.set_up(settings, ref, parent, draft.tree)
            if names := [name for name in found.names if name in BEFORE]:
                await scratch.install(names)
            commit = await scratch.commit(message)
        if await repository.commit_of(f"{commit}^") != parent:
            raise InputError("A hook made commits of its own. To skip it, give --no-verify.")
        self._made = _Made(repository, found, settings, commit)
        return commit

    async def _review(
        self, repository: Repository, draft: _Draft, tree: str, recheck: Recheck
    ) -> None:
        """Tell the user what their hooks have rewritten, and refuse it if it fails the check."""
        if not (rewritten := await repository.paths_changed(draft.tree, tree)):
            return
        text = f"Your hooks rewrote {some(rewritten)}, so this is not exactly what the run tested."
        try:
            if draft.passes and not (checked := await recheck(tree)).passes:
                await recheck.require()
                raise InputError(
                    f"{text} The check now fails.\n{of_output(checked.failure, 2000)}\n"
                    "To skip your hooks, give --no-verify."
                )
            text += " The check still passes." * draft.passes
        except CannotCheck as error:
            text += f" The check cannot be repeated. {error}"
        log.warning("%s", text)
        self.warnings.append(text)
