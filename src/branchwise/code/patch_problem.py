"""Commits as nodes: an agent edits, and the check judges."""

from dataclasses import replace
from functools import partial
from typing import cast

from branchwise.agents.base import Agent
from branchwise.code import trimming
from branchwise.code.editor import Editor, Work
from branchwise.code.infill.patches import Code, PatchInfillEvaluator, Scribe
from branchwise.code.infill.step import Change, Infill
from branchwise.code.patch_context import Critic, context
from branchwise.engine.errors import Outage
from branchwise.engine.masking import masked, without_secrets
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip
from branchwise.engine.values import canonical
from branchwise.env.shell import CANNOT_RUN
from branchwise.env.workspace import Workspace
from branchwise.evaluators.tests import baseline
from branchwise.evaluators.tests.check import Checking, TestRun, not_run
from branchwise.evaluators.tests.scoring import Scorer, TestResults, score
from branchwise.jobs.solving.patch_preflight import Preflight
from branchwise.models.clients import ModelSet
from branchwise.policies.repairing import FIX, INFILL
from branchwise.repo import file_notes
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.packs import GitPack
from branchwise.runs import inbox
from branchwise.runs.attempt import MOST_PATCH, Attempt, attempt


class Patching:
    def __init__(
        self,
        run: Run,
        task: str,
        found: Preflight,
        branches: Branches,
        agent: Agent,
        critic: Critic | None,
        models: ModelSet,
    ) -> None:
        self._models = models
        self._infill_evaluators: dict[int, PatchInfillEvaluator] = {}
        self._run, self._task, self._found, self._branches = run, task, found, branches
        self._repository, self._critic = found.project.repository, critic
        self._worktrees = branches.worktrees(found.submodules)
        self._editor = Editor(found.policy, agent, self._require_setup)
        self._seen: dict[str, Node] = {}  # by their trees
        self.stop_reason: str | None = None
        self._added(run.tree.nodes)
        run.watch(self._added)
        run.state.cleanup.callback(self._worktrees.sweep)

    def _added(self, nodes: list[Node]) -> None:
        for node in nodes:
            if not node.id:
                test_run = attempt(node)["trial"]
                written = [*test_run["touched"], *test_run.get("rewritten", ())]
                left = self._found.policy.products_among(written)
                self._found.policy.disregard([*left, self._found.check.report or ""])
            if node.score is not None:
                self._seen.setdefault(attempt(node)["tree"], node)
            if node.goal:
                self.stop_reason = "goal"

    async def create_root(self, step: Step, scope: Scope) -> None:
        base = self._found.base
        test_run = await baseline.measured(self._found, partial(self._in_fresh, base))
        results = await self._repeated(self._scorer(test_run), test_run, base, "")
        root = await self._node(step, None, base, Attempt(trial=test_run))
        await self._scored(root, results)
        step.nodes.append(root)

    async def expand(self, step: Step, scope: Scope) -> None:
        parent = self._run.tree[step.choice.parent]
        if parent.state["commit"] in self._branches.lost:
            node = Node(parent, parent.text)
            node.error = "The commit that it builds on is gone from the repository."
            return step.nodes.append(node)
        editor, facts = self._editor, Attempt()
        if step.choice.action == FIX or step.choice.action.startswith(INFILL):
            change, failure = await self._search(parent, step.choice.action, scope, facts)
            if change is None:
                node = Node(parent, parent.text)
                node.error, node.data = failure, dict(facts)
                return step.nodes.append(node)
            editor = replace(editor, agent=Scribe(change, editor.agent.benchmark_lock))
        workspace = self._workspace(parent.state["commit"])
        asked = context(self._task, self._run.tree, step, inbox.hints(scope))
        work = await editor.edit(scope, workspace, asked)
        error = await self._objection(work)
        workspace.head = commit = work["commit"] or workspace.head
        facts["account"], results = without_secrets(work.get("account", "")), None
        facts["files"] = file_notes.combined(file_notes.of(parent), work.get("files"))
        if not error and await self._repository.tree_of(commit) not in self._seen:
            commit, results = await self._judged(scope, workspace, parent, facts)
        node = await self._node(step, parent, commit, facts)
        data = attempt(node)
        if error:
            node.error = error
        elif duplicate_of := self._seen.get(data["tree"]):
            node.duplicate_of, node.score, node.feedback = (
                duplicate_of.id,
                duplicate_of.score,
                duplicate_of.feedback,
            )
            data.update(
                {"passed": attempt(duplicate_of)["passed"], "total": attempt(duplicate_of)["total"]}
            )
        elif results:
            await self._scored(node, results)
        await workspace.close()
        if self._critic and node.score is not None and node.duplicate_of is None and not node.goal:
            await self._critic.review(node, step, scope)
        await self._worktrees.let_go(step.number)
        step.nodes.append(node)

    async def _search(
        self, parent: Node, action: str, scope: Scope, facts: Attempt
    ) -> tuple[Change | None, str]:
        """A mend or a refill, and the words for there being none. Adds to `facts`."""
        code = await Code.of(self._found, parent.state["commit"])
        if action == FIX:
            return await code.fix(_failure(parent)), "There is nothing to mend."
        if parent.id not in self._infill_evaluators:
            await self._require_setup(workspace := self._workspace(code.commit))
            scorer = self._scorer(attempt(self._run.tree[0])["trial"])
            is_stuck = attempt(parent)["cause"] == "stopped"
            self._infill_evaluators[parent.id] = PatchInfillEvaluator(
                self._found, code, workspace, scorer, _failure(parent), is_stuck
            )
        for other in self._infill_evaluators.keys() - {parent.id}:
            await self._infill_evaluators[other].close()
        client = self._models(action.removeprefix(INFILL))
        task = "\n".join([self._task, *inbox.hints(scope)])
        infill = Infill(
            self._infill_evaluators[parent.id], client, scope, task, parent, self._run.tree
        )
        change = await infill.best()
        facts.update(cast(Attempt, infill.facts))
        return change, infill.failure

    async def _scored(self, node: Node, results: TestResults) -> None:
        node.score, node.goal, node.feedback = (
            score(results),
            not results["cause"],
            results["feedback"],
        )
        data = attempt(node)
        data["passed"], data["total"] = results["passed"], results["total"]
        data["cause"] = results["cause"]
        data["output"], data["doubts"] = results["output"], results["doubts"]
        if "NameError" in (failure := _failure(node)):
            code = await Code.of(self._found, node.state["commit"])
            data["mendable"] = await code.fix(failure) is not None

    async def _objection(self, work: Work) -> str | None:
        if work.get("linked"):
            raise Outage(f"An agent changed your own {work['linked']}. Restore it, then resume.")
        if not work["commit"]:
            return work["error"] or f"The agent changed nothing.\n{work['remark']}".strip()
        old, new = [await self._repository.files(c) for c in (self._found.base, work["commit"])]
        changed = (path for path, file in old.items() if file != new.get(path))
        for path in (path for path in changed if old[path].mode[:3] == "100"):
            texts = [await self._repository.text(f[path]) if path in f else "" for f in (old, new)]
            if line := self._found.policy.spoilt_test(path, texts[0] or "", texts[1] or ""):
                return f"It changed a test in {path}, the one at `{line}`. Tests must not change."
        return None

    async def _node(self, step: Step, parent: Node | None, commit: str, facts: Attempt) -> Node:
        repository, branches = self._repository, self._branches
        branch = await branches.create(f"{branches.prefix}/{step.number}", commit, self._run.tree)
        node = Node(parent, canonical({"branch": branch, "commit": commit}))
        before = parent.state["commit"] if parent else commit
        patch = await repository.patch(branches.base, commit)
        node.data = {
            **facts,
            "tree": await repository.tree_of(commit),
            "diff": await repository.diff(before, commit),
            "patch": clip(masked(patch, is_code=True), MOST_PATCH),
        }
        return node

    async def _judged(
        self, scope: Scope, workspace: Workspace, parent: Node, facts: Attempt
    ) -> tuple[str, TestResults]:
        """Check an attempt, and return its commit without scratch files. Adds to `facts`."""
        results = {workspace.head: (whole := await self._checked(scope, workspace))}

        async def is_as_good(scope: Scope, smaller: Workspace) -> bool:
            results[smaller.head] = own = await self._checked(scope, smaller)
            return score(own) >= score(whole) and own["passed"] >= whole["passed"]

        trimmer = trimming.Trimmer(self._found.policy, self._found.base, scope, workspace)
        commit, facts["account"], facts["files"] = await trimmer.trim(
            parent.state["commit"], facts["account"], facts["files"], is_as_good
        )
        return commit, results[commit]

    async def _checked(self, scope: Scope, workspace: Workspace) -> TestResults:
        async def results() -> TestResults:
            scorer = self._scorer(attempt(self._run.tree[0])["trial"])
            test_run = await self._test_run(workspace, workspace.shell.confine)
            await self._suspect_the_machine(test_run, scorer.start)
            patch = await self._repository.patch(self._found.base, workspace.head)
            return await self._repeated(scorer, test_run, workspace.head, patch)

        return await scope.once("check", await self._repository.tree_of(workspace.head), results)

    async def _repeated(
        self, scorer: Scorer, test_run: TestRun, commit: str, patch: str
    ) -> TestResults:
        """A pass counts only if a fresh worktree has it too."""
        if (results := scorer(test_run, patch))["cause"]:
            return results
        test_run = await self._in_fresh(commit, self._found.check.shell.confine)
        await self._suspect_the_machine(test_run, scorer.start)
        if not (results := scorer(test_run, patch))["cause"]:
            return results
        told = f"It passed once, but not in a fresh worktree of its commit.\n{results['feedback']}"
        return results | {"cause": "unrepeated", "feedback": told}

    def _scorer(self, first: TestRun) -> Scorer:
        policy, needs_report = self._found.policy, baseline.needs_report(self._found, first)
        return Scorer(
            first, needs_report, lambda p: p in policy.existing and policy.is_protected(p)
        )

    async def _suspect_the_machine(self, test_run: TestRun, first: TestRun) -> None:
        """If the check gets less far than at the start, the starting code is tried again."""

        def is_worse(later: TestRun) -> bool:
            cannot_run = later["status"] in CANNOT_RUN and first["status"] not in CANNOT_RUN
            is_silent = later["tests"] is None and first["tests"] is not None
            return cannot_run or is_silent or not later["is_set_up"]

        if is_worse(test_run):
            again = await self._in_fresh(self._found.base, self._found.check.shell.confine)
            if is_worse(again) or not test_run["is_set_up"]:
                raise _outage(again if is_worse(again) else test_run)

    async def _require_setup(self, workspace: Workspace) -> None:
        """It sees only the starting files, so no attempt is to blame if it fails."""
        if failure := await workspace.set_up():
            raise _outage(not_run(failure["error"] or "", failure["output"]))

    def _workspace(self, commit: str) -> Workspace:
        return Workspace(self._worktrees, self._found.check.shell, commit)

    async def _in_fresh(self, commit: str, confined: bool) -> TestRun:
        test_run = await self._test_run(workspace := self._workspace(commit), confined)
        await workspace.close()
        return test_run

    async def _test_run(self, workspace: Workspace, confined: bool) -> TestRun:
        check, workers = self._found.check, self._run.workers
        if not workers.remote:
            return await check(workspace, confined)
        first, own = [
            await GitPack.of(self._worktrees, c) for c in (self._found.base, workspace.head)
        ]
        return cast(TestRun, await workers.measure(Checking(check, first, own, confined)))


def _failure(node: Node) -> str:
    output = attempt(node)["output"]
    return node.feedback if output in node.feedback else f"{output}\n{node.feedback}"


def _outage(test_run: TestRun) -> Outage:
    return Outage(
        f"The starting code could be checked before, and now cannot. {test_run['ending']}\n"
        f"{test_run['output']}\nNo attempt is at fault. Mend what has changed here, then resume."
    )
