"""Commits as nodes: an agent edits, and the check judges."""

from dataclasses import replace
from functools import partial
from typing import cast

from branchwise.engine.errors import Outage
from branchwise.engine.masking import masked, without_secrets
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip
from branchwise.engine.tree import Node
from branchwise.engine.values import canonical
from branchwise.models.clients import Roster
from branchwise.policies.repairing import MEND, REFILL
from branchwise.repo import file_notes, trimming
from branchwise.repo.agents.base import Agent
from branchwise.repo.checkout import Checkout
from branchwise.repo.editor import Editor, Work
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.parcels import Parcel
from branchwise.repo.shell import CANNOT_RUN
from branchwise.runs import inbox
from branchwise.solve.patch import start
from branchwise.solve.patch.check import Checking, Trial, not_run
from branchwise.solve.patch.data import MOST_PATCH, Attempt, attempt
from branchwise.solve.patch.marks import Marker, Marks, score
from branchwise.solve.patch.preflight import Preflight
from branchwise.solve.patch.prompts import Critic, assignment
from branchwise.solve.patch.refilling import Code, PatchGround, Scribe
from branchwise.solve.refill.step import Change, Refill


class Patching:
    def __init__(
        self,
        run: Run,
        task: str,
        found: Preflight,
        branches: Branches,
        agent: Agent,
        critic: Critic | None,
        models: Roster,
    ) -> None:
        self._models = models
        self._grounds: dict[int, PatchGround] = {}
        self._run, self._task, self._found, self._branches = run, task, found, branches
        self._repository, self._critic = found.project.repository, critic
        self._workspace = branches.workspace(found.submodules)
        self._editor = Editor(found.rules, agent, self._require_setup)
        self._seen: dict[str, Node] = {}  # by their trees
        self.stop_reason: str | None = None
        self._added(run.tree.nodes)
        run.watch(self._added)
        run.account.cleanup.callback(self._workspace.sweep)

    def _added(self, nodes: list[Node]) -> None:
        for node in nodes:
            if not node.id:
                trial = attempt(node)["trial"]
                written = [*trial["touched"], *trial.get("rewritten", ())]
                left = self._found.rules.products_among(written)
                self._found.rules.disregard([*left, self._found.check.report or ""])
            if node.score is not None:
                self._seen.setdefault(attempt(node)["tree"], node)
            if node.goal:
                self.stop_reason = "goal"

    async def plant(self, step: Step, scope: Scope) -> None:
        base = self._found.base
        trial = await start.measured(self._found, partial(self._in_fresh, base))
        marks = await self._repeated(self._marker(trial), trial, base, "")
        root = await self._node(step, None, base, Attempt(trial=trial))
        await self._marked(root, marks)
        step.nodes.append(root)

    async def expand(self, step: Step, scope: Scope) -> None:
        parent = self._run.tree[step.choice.parent]
        if parent.state["commit"] in self._branches.lost:
            node = Node(parent, parent.text)
            node.error = "The commit that it builds on is gone from the repository."
            return step.nodes.append(node)
        editor, facts = self._editor, Attempt()
        if step.choice.action == MEND or step.choice.action.startswith(REFILL):
            change, failure = await self._search(parent, step.choice.action, scope, facts)
            if change is None:
                node = Node(parent, parent.text)
                node.error, node.data = failure, dict(facts)
                return step.nodes.append(node)
            editor = replace(editor, agent=Scribe(change, editor.agent.lull))
        checkout = self._checkout(parent.state["commit"])
        asked = assignment(self._task, self._run.tree, step, inbox.hints(scope))
        work = await editor.edit(scope, checkout, asked)
        error = await self._objection(work)
        checkout.head = commit = work["commit"] or checkout.head
        facts["account"], marks = without_secrets(work.get("account", "")), None
        facts["files"] = file_notes.combined(file_notes.of(parent), work.get("files"))
        if not error and await self._repository.tree_of(commit) not in self._seen:
            commit, marks = await self._judged(scope, checkout, parent, facts)
        node = await self._node(step, parent, commit, facts)
        data = attempt(node)
        if error:
            node.error = error
        elif twin := self._seen.get(data["tree"]):
            node.twin, node.score, node.feedback = twin.id, twin.score, twin.feedback
            data.update({"passed": attempt(twin)["passed"], "total": attempt(twin)["total"]})
        elif marks:
            await self._marked(node, marks)
        await checkout.close()
        if self._critic and node.score is not None and node.twin is None and not node.goal:
            await self._critic.review(node, step, scope)
        await self._workspace.let_go(step.number)
        step.nodes.append(node)

    async def _search(
        self, parent: Node, action: str, scope: Scope, facts: Attempt
    ) -> tuple[Change | None, str]:
        """A mend or a refill, and the words for there being none. Adds to `facts`."""
        code = await Code.of(self._found, parent.state["commit"])
        if action == MEND:
            return await code.mend(_failure(parent)), "There is nothing to mend."
        if parent.id not in self._grounds:
            await self._require_setup(checkout := self._checkout(code.commit))
            marker = self._marker(attempt(self._run.tree[0])["trial"])
            is_stuck = attempt(parent)["cause"] == "stopped"
            self._grounds[parent.id] = PatchGround(
                self._found, code, checkout, marker, _failure(parent), is_stuck
            )
        for other in self._grounds.keys() - {parent.id}:
            await self._grounds[other].close()
        client = self._models(action.removeprefix(REFILL))
        task = "\n".join([self._task, *inbox.hints(scope)])
        refill = Refill(self._grounds[parent.id], client, scope, task, parent, self._run.tree)
        change = await refill.best()
        facts.update(cast(Attempt, refill.facts))
        return change, refill.failure

    async def _marked(self, node: Node, marks: Marks) -> None:
        node.score, node.goal, node.feedback = score(marks), not marks["cause"], marks["feedback"]
        data = attempt(node)
        data["passed"], data["total"] = marks["passed"], marks["total"]
        data["cause"] = marks["cause"]
        data["output"], data["doubts"] = marks["output"], marks["doubts"]
        if "NameError" in (failure := _failure(node)):
            code = await Code.of(self._found, node.state["commit"])
            data["mendable"] = await code.mend(failure) is not None

    async def _objection(self, work: Work) -> str | None:
        if work.get("linked"):
            raise Outage(f"An agent changed your own {work['linked']}. Restore it, then resume.")
        if not work["commit"]:
            return work["error"] or f"The agent changed nothing.\n{work['remark']}".strip()
        old, new = [await self._repository.files(c) for c in (self._found.base, work["commit"])]
        changed = (path for path, file in old.items() if file != new.get(path))
        for path in (path for path in changed if old[path].mode[:3] == "100"):
            texts = [await self._repository.text(f[path]) if path in f else "" for f in (old, new)]
            if line := self._found.rules.spoilt_test(path, texts[0] or "", texts[1] or ""):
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
        self, scope: Scope, checkout: Checkout, parent: Node, facts: Attempt
    ) -> tuple[str, Marks]:
        """Check an attempt, and return its commit without scratch files. Adds to `facts`."""
        marks = {checkout.head: (whole := await self._checked(scope, checkout))}

        async def is_as_good(scope: Scope, smaller: Checkout) -> bool:
            marks[smaller.head] = own = await self._checked(scope, smaller)
            return score(own) >= score(whole) and own["passed"] >= whole["passed"]

        trimmer = trimming.Trimmer(self._found.rules, self._found.base, scope, checkout)
        commit, facts["account"], facts["files"] = await trimmer.trim(
            parent.state["commit"], facts["account"], facts["files"], is_as_good
        )
        return commit, marks[commit]

    async def _checked(self, scope: Scope, checkout: Checkout) -> Marks:
        async def marks() -> Marks:
            marker = self._marker(attempt(self._run.tree[0])["trial"])
            trial = await self._trial(checkout, checkout.shell.confine)
            await self._suspect_the_machine(trial, marker.start)
            patch = await self._repository.patch(self._found.base, checkout.head)
            return await self._repeated(marker, trial, checkout.head, patch)

        return await scope.once("check", await self._repository.tree_of(checkout.head), marks)

    async def _repeated(self, marker: Marker, trial: Trial, commit: str, patch: str) -> Marks:
        """A pass counts only if a fresh worktree has it too."""
        if (marks := marker(trial, patch))["cause"]:
            return marks
        trial = await self._in_fresh(commit, self._found.check.shell.confine)
        await self._suspect_the_machine(trial, marker.start)
        if not (marks := marker(trial, patch))["cause"]:
            return marks
        told = f"It passed once, but not in a fresh worktree of its commit.\n{marks['feedback']}"
        return marks | {"cause": "unrepeated", "feedback": told}

    def _marker(self, first: Trial) -> Marker:
        rules, needs_report = self._found.rules, start.needs_report(self._found, first)
        return Marker(first, needs_report, lambda p: p in rules.existing and rules.is_protected(p))

    async def _suspect_the_machine(self, trial: Trial, first: Trial) -> None:
        """If the check gets less far than at the start, the starting code is tried again."""

        def is_worse(later: Trial) -> bool:
            cannot_run = later["status"] in CANNOT_RUN and first["status"] not in CANNOT_RUN
            is_silent = later["tests"] is None and first["tests"] is not None
            return cannot_run or is_silent or not later["is_set_up"]

        if is_worse(trial):
            again = await self._in_fresh(self._found.base, self._found.check.shell.confine)
            if is_worse(again) or not trial["is_set_up"]:
                raise _outage(again if is_worse(again) else trial)

    async def _require_setup(self, checkout: Checkout) -> None:
        """It sees only the starting files, so no attempt is to blame if it fails."""
        if failure := await checkout.set_up():
            raise _outage(not_run(failure["error"] or "", failure["output"]))

    def _checkout(self, commit: str) -> Checkout:
        return Checkout(self._workspace, self._found.check.shell, commit)

    async def _in_fresh(self, commit: str, confined: bool) -> Trial:
        trial = await self._trial(checkout := self._checkout(commit), confined)
        await checkout.close()
        return trial

    async def _trial(self, checkout: Checkout, confined: bool) -> Trial:
        check, workers = self._found.check, self._run.workers
        if not workers.remote:
            return await check(checkout, confined)
        first, own = [
            await Parcel.of(self._workspace, c) for c in (self._found.base, checkout.head)
        ]
        return cast(Trial, await workers.measure(Checking(check, first, own, confined)))


def _failure(node: Node) -> str:
    output = attempt(node)["output"]
    return node.feedback if output in node.feedback else f"{output}\n{node.feedback}"


def _outage(trial: Trial) -> Outage:
    return Outage(
        f"The starting code could be checked before, and now cannot. {trial['ending']}\n"
        f"{trial['output']}\nNo attempt is at fault. Mend what has changed here, then resume."
    )
