"""Carry a run of `improve` out, from the baseline to the end of the search."""

from functools import partial

from branchwise.agents.base import Agent
from branchwise.agents.builtin import Builtin
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.conversations import is_conversation
from branchwise.code.experiments import ConversationProposer, finish_open_experiments
from branchwise.code.finishing import Finishing
from branchwise.code.merges import Merges
from branchwise.code.metric_context import MetricContext
from branchwise.code.metric_steps import MetricSteps
from branchwise.code.planners import adaptive
from branchwise.code.problem import CodeProblem, LinkedFileChanged
from branchwise.code.proposer import StepPlan
from branchwise.code.queues import InOrder, UserCommits
from branchwise.config import strategies
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.drive import create_root, drive, in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.env.project import Project
from branchwise.evaluators.behaviour.evaluator import SameBehaviour
from branchwise.evaluators.metric import numbered_cases
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.significance import is_steady
from branchwise.jobs.improving.ending import Ending
from branchwise.jobs.improving.patience import stop_without_progress
from branchwise.jobs.improving.strategies.base import goal_of
from branchwise.jobs.improving.strategies.bridge import Bridge
from branchwise.jobs.improving.strategies.plugin import PluginHost
from branchwise.jobs.improving.strategies.types import ContextData
from branchwise.jobs.policies import policy_for
from branchwise.models import clients
from branchwise.repo.git.branches import Branches
from branchwise.runs.attempt import attempt, last_linked
from branchwise.runs.inbox import Inbox


class Search:
    """Put the parts of the problem together, and take it from the baseline to the end record."""

    def __init__(
        self,
        spec: RunSpec[ImproveTask],
        project: Project,
        branches: Branches,
        evaluator: MetricEvaluator,
        agent: Agent,
        models: clients.ModelSet,
        plugin_host: PluginHost | None,
        inbox: Inbox,
    ) -> None:
        run, environment = evaluator.meter.run, evaluator.meter.environment
        self._run, self._evaluator, self._models = run, evaluator, models
        self._plugin_host, self._repeats, self._inbox = plugin_host, spec.task.repeats, inbox
        identity, bounds = run.plan.identity, evaluator.standards.constraints.in_words()
        self._task = ContextData(identity["objective"], bounds)
        self._goal, make_input = goal_of(self._task), None
        if not plugin_host:
            self._params = strategies.checked("improve", identity["strategy"], identity["params"])
            make_input = partial(adaptive.step_input, models, self._goal, self._params)
        proposer = AgentProposer(agent, project.policy, environment)
        self._context = MetricContext(
            run, project, proposer.summaries, bounds, evaluator.profiler.describe
        )
        self._steps = MetricSteps(self._context, branches, proposer, make_input)
        annotators = [self._steps.annotate, evaluator.rejected.annotate]
        judge = SameBehaviour(evaluator, project)
        self._problem = CodeProblem(
            run, project, branches, environment, judge, self._plan_step, annotators
        )
        self._user_commits = UserCommits(self._problem)
        profile = partial(evaluator.profiler.describe, with_source=False)
        self._conversations = ConversationProposer(
            self._problem, proposer, self._user_commits, profile,
            is_replayed=isinstance(agent, Builtin),
        )  # fmt: skip
        finishing = Finishing(self._problem, evaluator, judge)
        self._ending = Ending(
            self._problem, judge, finishing, self._context, proposer, models, self._goal, inbox
        )
        if spec.task.patience:
            stop_without_progress(self._problem, spec.task.patience)

    async def carry_out(self) -> None:
        run, problem, evaluator = self._run, self._problem, self._evaluator
        try:
            async with in_time(run):
                await (self._recheck() if run.tree.nodes else create_root(run, problem))
        except Exhausted as stop:
            if not run.tree.nodes:
                return run.end("unchanged", stop.reason)
        evaluator.plan_confirmation(self._repeats)
        await self._ending.prepare()
        stop_reason = await self._inbox.poll_during(self._search(), evaluator.rejected.enforce)
        await self._ending.carry_out(stop_reason)

    async def _plan_step(self, step: Step, scope: Scope, parent: Node) -> StepPlan:
        if is_conversation(self._run, step):
            return await self._steps.plan_conversation(self._conversations, step, scope)
        return await self._steps.plan(step, scope, parent)

    async def _search(self) -> str:
        run, problem, models = self._run, self._problem, self._models
        name, workers = run.plan.identity["strategy"], run.plan.workers
        user_commits = self._user_commits
        if self._plugin_host:
            bridge = Bridge(problem, self._context, models, workers)
            return await self._plugin_host.search(bridge, self._task, user_commits)
        constraints = self._evaluator.standards.constraints
        merges = Merges(problem, constraints, self._goal, self._params.code_debug_tries)
        policy = policy_for(
            "improve", name, run.plan.identity["params"],
            problem=problem, context=self._context, models=models, goal=self._goal, workers=workers,
        )  # fmt: skip
        queue = user_commits if name == "linear_search" else InOrder(user_commits, merges)
        try:
            async with in_time(run):
                await finish_open_experiments(problem)
        except Exhausted as stop:
            return stop.reason
        return await drive(run, problem, policy, queue)

    async def _recheck(self) -> None:
        """Before a resume pays for anything, make sure that the baseline still scores as it did."""
        run, meter = self._run, self._evaluator.meter
        await numbered_cases.learn_names(meter)
        if not ((linked := last_linked(run.tree.nodes)) or run.open):
            run.state.ledger.check()
        if linked or not self._problem.stop_reason:
            samples = attempt(run.tree[0])["samples"]
            score = (await meter.require_baseline())["score"] or 0.0
            if linked and is_steady(samples) and not is_steady([score, *samples]):
                raise LinkedFileChanged(linked)
