"""Edit code with the built-in agent, which needs only a model.

A model that can call tools explores the worktree. Any other model is shown the files in one prompt,
and replies with edits.
"""

from collections.abc import Sequence
from dataclasses import replace

from branchwise.agents.attempt_cost import Admission
from branchwise.agents.base import PromptContext, Turn
from branchwise.agents.context.instructions import Instructions
from branchwise.agents.prompting import Prompter
from branchwise.agents.terminal import Terminal
from branchwise.agents.with_tools import ToolAttempt
from branchwise.agents.without_tools import ask_once
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.scope import Scope
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.models.client import Client
from branchwise.models.profile import SMALL_CONTEXT_BUDGET, Profile


class Builtin:
    def __init__(
        self,
        project: Project,
        terminal: Terminal,
        clients: Sequence[Client],
        debugger: Client | None = None,
    ) -> None:
        self._project, self._terminal = project, terminal
        self.benchmark_lock = terminal.benchmark_lock
        self._clients, self._debugger = clients, debugger
        self._admission = Admission()
        self._prompter: Prompter | None = None

    async def can_measure(self) -> bool:
        profiles = [await client.stated_profile() for client in self._clients]
        return all(_has_tools(profile) and not profile.small for profile in profiles)

    async def work(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Turn:
        next_up = self._clients[((scope.step.number if scope.step else 1) - 1) % len(self._clients)]
        client = next((c for c in self._clients if c.name == context.model), next_up)
        client = self._debugger if context.error and self._debugger else client
        working_copy = WorkingCopy(scope, workspace, context.policy(self._project.policy))
        profile, project = await client.profile(scope), self._project
        if self._prompter is None:
            found = await Instructions.load(
                project.repository, project.policy, project.base, project.shell.is_sealed
            )
            self._prompter = Prompter(project, found)
        parts, turn = (scope, client, self._prompter, working_copy), None

        async def has_tools() -> bool:
            return _has_tools(profile)

        # This is recorded, since what the run learns of the model may change it before a resume.
        if await scope.once("has tools", client.name, has_tools):
            turn = await ToolAttempt(*parts, context).run(profile, self._terminal, self._admission)
        turn = turn or await ask_once(*parts, replace(context, experiments=None), profile.small)
        may_retry = turn.may_retry and not context.side_task
        return replace(turn, may_retry=may_retry, working_copy=working_copy)


def _has_tools(profile: Profile) -> bool:
    return profile.tools and profile.context_budget > SMALL_CONTEXT_BUDGET
