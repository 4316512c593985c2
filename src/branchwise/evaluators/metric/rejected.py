"""Keep the changes that the user has turned down out of an `improve` run.

An experiment that has such a change loses its score, and becomes a failed node. Policies, merges,
stop conditions and the choice of a winner all pass failed nodes over, so none needs its own check.
"""

from collections.abc import Collection

from branchwise.engine.node import Node, from_record, to_record
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.text import one_line
from branchwise.env.project import Project
from branchwise.repo.overlap import Overlap, overlap
from branchwise.runs.attempt import Attempt, Withdrawal, attempt, is_withdrawn
from branchwise.runs.rejections import Rejection, rejections


class RejectedChanges:
    def __init__(self, run: Run, project: Project) -> None:
        self._run, self._project = run, project

    async def objection(self, commit: str, ancestors: Collection[Node] = ()) -> str | None:
        """Explain why a commit cannot count, if it has a rejected change."""
        for rejection in rejections(self._run.state.notes):
            if await self._has(rejection, commit, ancestors):
                return _error(rejection)
        return None

    async def annotate(self, node: Node, scope: Scope) -> None:
        """Fail a new node that has a rejected change, since one may arrive while it is measured."""
        if not node.parent or node.score is None:
            return
        if error := await self.objection(node.state["commit"], self._run.tree.lineage(node)):
            _fail(self._run, node, error)

    async def enforce(self) -> bool:
        """Fail the stored nodes that have a newly rejected change. Say whether there was one."""
        tree, known = self._run.tree, rejections(self._run.state.notes)
        new = [each for each in known if not is_withdrawn(tree[each.node])]
        for rejection in new:
            rejected = tree[rejection.node]
            for node in tree:
                is_in_question = node.id and node.score is not None and node is not rejected
                commit = node.state["commit"]
                if is_in_question and await self._has(rejection, commit, tree.lineage(node)):
                    withdraw(self._run, node, _error(rejection))
            # This comes last, so that a resume finishes the work after a kill.
            withdraw(self._run, rejected, _error(rejection, is_original=True))
        return bool(new)

    async def _has(self, rejection: Rejection, commit: str, ancestors: Collection[Node]) -> bool:
        """Say whether a commit has the whole change or, if it descends from that, a part of it."""
        rejected, repository = self._run.tree[rejection.node], self._project.repository
        change, is_descendant = rejected.state["commit"], rejected in ancestors
        if lost := await repository.lacking({change, commit}):
            if is_descendant or commit in lost:
                return is_descendant
            return await repository.tree_of(commit) == attempt(rejected).get("tree")
        shared = await overlap(repository, self._project.base, change, commit)
        return shared >= (Overlap.PART if is_descendant else Overlap.WHOLE)


def withdraw(run: Run, node: Node, error: str, data: Attempt | None = None) -> None:
    """Take a stored node's score away, and record that."""
    failed = from_record(node.parent, to_record(node), node.reader)
    _fail(run, failed, error)
    failed.data = {**attempt(failed), **(data or {})}
    run.replace_outcome(node, failed)


def _fail(run: Run, node: Node, error: str) -> None:
    withdrawal = Withdrawal(score=node.score, size=len(run.tree))
    node.data = {**attempt(node), "withdrawn": withdrawal, "output": ""}
    node.score, node.error, node.metrics, node.cases = None, error, None, None


def _error(rejection: Rejection, is_original: bool = False) -> str:
    what = "The user turned it down"
    if not is_original:
        what = f"It has the change of experiment {rejection.node}, which the user turned down"
    return f"{what}: {one_line(rejection.text, 1000)}"
