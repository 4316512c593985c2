"""Have a fresh conversation write a probe of a would-be winner, and run that on both sides.

If the probe is broken or shows a difference, its author sees the outputs once, and may correct it.
"""

import logging
from dataclasses import dataclass, field
from functools import partial

from branchwise.agents.base import PromptContext, SideTask
from branchwise.code.metric_context import MetricContext
from branchwise.code.problem import CodeProblem
from branchwise.code.proposer import Candidate, Proposer
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.text import one_line
from branchwise.evaluators.behaviour.evaluator import SameBehaviour
from branchwise.evaluators.behaviour.evidence import Probe, Review
from branchwise.evaluators.behaviour.outputs import PROBE_FOLDER, PROBE_SECONDS
from branchwise.models.fitting import TooLong
from branchwise.repo import git

log = logging.getLogger("branchwise")
_REQUEST = "Give the shell command that runs the probe"
_MAX_REPLIES, _CONTEXT_LINES = 5, 15
_MAX_DIFF, _MAX_PROBE = 16_000, 100_000  # characters


@dataclass
class _Draft:
    """A probe as its author last left it, and what running it showed."""

    commit: str
    command: str = ""
    files: dict[str, str] = field(default_factory=dict)
    summary: str = ""
    doubt: str = ""
    linked: str = ""
    probe: Probe | None = None
    fault: str = ""  # why it cannot be used, in words that follow "it"
    difference: str = ""


@dataclass(frozen=True)
class Reviewer:
    problem: CodeProblem
    judge: SameBehaviour
    context: MetricContext
    proposer: Proposer
    name: str  # of the model or the agent
    goal: str

    async def review(self, winner: Node) -> Review:
        log.info("%s is looking for a difference in experiment %d.", self.name, winner.id)
        run, draft = self.problem.run, _Draft(winner.state["commit"])
        scope = run.scope.child(f"probe-{winner.id}")
        await self._write(scope.child("first"), winner, draft)
        if (draft.fault or draft.difference) and not draft.linked:
            try:
                await self._write(scope.child("second"), winner, draft)
            except (Exhausted, Outage, TooLong):
                if not (draft.difference or draft.doubt):
                    raise
        why = f"The reviewer's probe {draft.fault}" if draft.fault else draft.summary
        return Review(
            node=winner.id, searched=run.state.ledger.nodes, summary=draft.summary,
            doubt=draft.doubt, probe=draft.probe, difference=draft.difference, linked=draft.linked,
            why_no_probe="" if draft.probe else one_line(why, 300) or "The reviewer gave none.",
        )  # fmt: skip

    async def _write(self, scope: Scope, winner: Node, draft: _Draft) -> None:
        """Have the reviewer write or correct the probe, and run it unless it is as it was."""
        context = PromptContext(self.goal, "", side_task=await self._task(winner, draft))
        workspace, before = self.problem.environment.open(draft.commit), draft.files
        found = await self.proposer.propose(scope, winner, workspace, context)
        await workspace.close()
        command = found.get("data", {}).get("test_command") or draft.command
        await self._take_in(found, winner, draft)
        if (command, draft.files) != (draft.command, before):
            draft.command = command
            await self._try(scope, winner, draft)

    async def _take_in(self, found: Candidate, winner: Node, draft: _Draft) -> None:
        repository = self.problem.project.repository
        draft.commit, draft.linked = found["commit"] or draft.commit, found.get("linked", "")
        draft.summary = found["error"] or found.get("account") or found["remark"]
        changes = await repository.changes(winner.state["commit"], draft.commit)
        files = {path: new for path, (_, new) in changes.items() if new and new.is_regular}
        texts = {path: await repository.text(file) for path, file in files.items()}
        draft.doubt = one_line(texts.pop(f"{self._folder}doubt.txt", None) or "", 600)
        draft.files = {path: text for path, text in texts.items() if text is not None}

    async def _try(self, scope: Scope, winner: Node, draft: _Draft) -> None:
        draft.probe, draft.fault, draft.difference = None, "", ""
        if not draft.files:
            return
        if not draft.command or sum(map(len, draft.files.values())) > _MAX_PROBE:
            draft.fault = "is too long." if draft.command else "came without a command."
            return
        probe = Probe(command=draft.command, files=draft.files, expected="", unwanted="")
        work = partial(self.judge.compare_afresh, probe, winner.state["commit"])
        finding = await scope.once("probe", probe, work)
        if finding["kind"] == "broken":
            draft.fault = finding["text"]
            return
        draft.difference = finding["text"]
        unwanted = finding["new"] if draft.difference else ""
        draft.probe = probe | {"expected": finding["old"], "unwanted": unwanted}

    async def _task(self, winner: Node, draft: _Draft) -> SideTask:
        project = self.problem.project
        variables = {
            "diff": await self._diff(winner.state["commit"]),
            "scripts": [] if draft.files else await self.context.scripts(project.base),
            "folder": self._folder,
            "relative": PROBE_FOLDER,
            "seconds": f"{min(project.shell.timeout, PROBE_SECONDS):g}",
            "files": draft.files,
            "command": draft.command,
            "fault": draft.fault,
            "difference": draft.difference,
        }
        return SideTask(
            "review", "probe.j2", variables, _REQUEST, folder=self._folder, max_replies=_MAX_REPLIES
        )

    async def _diff(self, commit: str) -> str:
        """Show the change with much of the code around it, if that is short."""
        repository, base = self.problem.project.repository, self.problem.project.base
        wide = await git.raw(
            repository.top, "diff-tree", "-r", "-p", f"-U{_CONTEXT_LINES}", base, commit
        )
        if len(wide) > _MAX_DIFF:
            return await repository.diff(base, commit)
        return masked(wide.decode(errors="replace"), is_code=True)

    @property
    def _folder(self) -> str:
        return self.problem.project.policy.folder + PROBE_FOLDER
