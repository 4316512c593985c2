"""Queue the experiments that no strategy chooses, such as the user's own commits."""

from typing import Any

from branchwise.code.problem import CodeProblem
from branchwise.engine.masking import without_secrets
from branchwise.engine.steps import Choice, StepQueue
from branchwise.engine.text import clip
from branchwise.repo import git

_MAX_COMMITS = 1000  # between a tried commit and the experiment that it builds on


class InOrder:
    """Ask several queues, and take the step of the first that has one."""

    def __init__(self, *sources: StepQueue) -> None:
        self._sources = sources

    async def next(self, can_pay: bool) -> tuple[Choice, dict[str, Any]] | None:
        for source in self._sources:
            if found := await source.next(can_pay):
                return found
        return None


class UserCommits:
    """Give each commit of `steer --try` one step, under the latest experiment that it contains."""

    def __init__(self, problem: CodeProblem) -> None:
        self._run, self._top = problem.run, problem.project.repository.top
        self._begun = {(step.input or {}).get("advice") for step in self._run.queued}

    async def next(self, can_pay: bool) -> tuple[Choice, dict[str, Any]] | None:
        asked = (note for note in self._run.state.notes if note["topic"] == "try")
        if (note := next((n for n in asked if n["advice"] not in self._begun), None)) is None:
            return None
        self._begun.add(note["advice"])  # at once, since several workers may ask
        commit = note["commit"]
        listed = await git.attempt(self._top, "rev-list", f"-{_MAX_COMMITS}", commit, "--")
        scored = (node for node in reversed(self._run.tree.nodes) if node.score is not None)
        nodes = {node.state["commit"]: node.id for node in scored}
        parent = next((nodes[each] for each in listed.output.split() if each in nodes), 0)
        shown = await git.attempt(self._top, "rev-list", "-1", "--format=%B", commit, "--")
        message = shown.output.partition("\n")[2].strip() if shown.ok else ""
        summary = without_secrets(clip(message, 2000)) or f"Your commit {commit[:12]}"
        step_input = {
            "extra": "try",
            "advice": note["advice"],
            "commit": commit,
            "account": summary,
        }
        return Choice(parent, "try"), step_input
