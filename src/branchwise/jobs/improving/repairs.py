"""Give a change that a probe has ruled out back to the agent.

A repair is one more try of its experiment, as after any failure, so it costs no node of the budget.
"""

import logging

from branchwise.code.problem import CodeProblem
from branchwise.engine.drive import carry_out, in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.steps import Choice, Step
from branchwise.evaluators.behaviour.evidence import Review, reviews

log = logging.getLogger("branchwise")
_MAX_REPAIRS = 2  # until the search makes another experiment


class Repairs:
    def __init__(self, problem: CodeProblem, goal: str) -> None:
        self._problem, self._run, self._goal = problem, problem.run, goal
        # A resumed search goes on with the open steps, and no process may perform one twice.
        self._performed = set() if problem.stop_reason else set(self._run.open)

    @property
    def is_under_way(self) -> bool:
        return any("repairs" in (step.input or {}) for step in self._run.open.values())

    def is_due(self) -> bool:
        return self._due() is not None

    async def carry_out(self) -> None:
        """Have the latest difference repaired, as far as the budget allows."""
        if (review := self._due()) is None:
            return
        run, step = self._run, self._step_for(review)
        log.info("Experiment %d goes back to the agent, with the probe.", review["node"])
        step = step or run.begin(
            Choice(review["node"], "repair"), await self._input(review), is_free=True
        )
        self._performed.add(step.number)
        try:
            async with in_time(run):
                await carry_out(run, self._problem, step)
        except Exhausted:
            log.info("The budget has no room for the repair. A resume with more goes on with it.")

    def _due(self) -> Review | None:
        if not (found := [review for review in reviews(self._run.state) if review["difference"]]):
            return None
        if sum(each["searched"] == found[-1]["searched"] for each in found) > _MAX_REPAIRS:
            return None
        step = self._step_for(found[-1])
        is_due = step is None or step.number in self._run.open.keys() - self._performed
        return found[-1] if is_due else None

    def _step_for(self, review: Review) -> Step | None:
        steps = (s for s in self._run.queued if (s.input or {}).get("repairs") == review["node"])
        return next(steps, None)

    async def _input(self, review: Review) -> dict[str, object]:
        project, node = self._problem.project, self._run.tree[review["node"]]
        diff = await project.repository.diff(project.base, node.state["commit"])
        return {
            "extra": "repair",
            "repairs": node.id,
            "account": f"Repair experiment {node.id}",
            "goal": self._goal,
            "idea": project.prompts("restore", diff=diff),
            "error": project.prompts("difference", review=review),
            "tries": 1,
        }
