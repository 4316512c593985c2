"""Have a fresh conversation try to write a test that the task demands and a green patch fails.

The review is paid from the budget, but does not count as an attempt. If no patch passes its test,
the result stands with a doubt, since the test may be the one that is wrong.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from branchwise.agents.base import PromptContext, SideTask
from branchwise.code.proposer import Proposer
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.env.base import Environment
from branchwise.evaluators.patches.selection import Patch, Review, Selection
from branchwise.repo.git.branches import Branches
from branchwise.repo.split import Split, split

log = logging.getLogger("branchwise")


def review_of(patch: str) -> SideTask:
    request = "If you write a test, give the shell command that runs just that test"
    return SideTask("review", "second_look.j2", {"patch": patch}, request, subject=patch)


@dataclass(frozen=True)
class SecondLook:
    selection: Selection
    environment: Environment
    branches: Branches
    reviewer: Proposer
    models: Sequence[str]  # that are capable of it, cheapest first. "" is a maker's agent.
    task: str

    def model_for(self, node: Node) -> str:
        """Name the model that made the attempt, or else the cheapest that is capable."""
        actions = (each.action for each in reversed(node.path()))
        return next((action for action in actions if action in self.models), self.models[0])

    async def at(self, patch: Patch, commit: str) -> Review:
        """Review a patch, whose fix and tests `commit` holds. Any test that is kept fails on it."""
        run, project, node = self.selection.run, self.selection.project, patch.node
        log.info("Taking a second look at attempt %d.", node.id)
        text = masked(await project.repository.patch(project.base, commit), is_code=True)
        model, task = self.model_for(node), review_of(text)
        context = PromptContext(self.task, "", model=model, side_task=task, has_fallback=True)
        workspace = self.environment.open(commit)
        found = await self.reviewer.propose(
            run.scope.child(f"review-{node.id}"), node, workspace, context
        )
        await workspace.close()
        review = Review(node=node.id, test="", linked=found.get("linked", ""), is_whole=True)
        if not (written := found["commit"]):
            return review | {"is_whole": bool(found.get("account")) and not found["error"]}
        command = found.get("data", {}).get("test_command", "")
        tests_in = partial(split, project.repository, project.policy, project.base)
        tests = (await tests_in(written, command)).tests
        if tests == (await tests_in(commit, command)).tests:
            return review
        await self.branches.create(f"{self.branches.prefix}/review-{node.id}", written, run.tree)
        new_tests = self.selection.new_tests
        test = await new_tests.examine(Split(patch.fix, tests), patch.fingerprint, command)
        return review | {"test": test["key"]} if test["finds_fault"] else review
