"""Search over programs: draft or repair one, run its tests, and optionally ask a critic."""

import ast
import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from branchwise.agents.context.excerpts import mentioned
from branchwise.code.critic import criticize
from branchwise.code.infill import import_fixes
from branchwise.code.infill.programs import ProgramInfillEvaluator, source_of
from branchwise.code.infill.step import Change, InfillSearch
from branchwise.code.program.comparison import Comparison
from branchwise.code.program.prompts import ProgramPrompts
from branchwise.code.program.revision import is_long, revised
from branchwise.edits import Rejected
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip
from branchwise.engine.values import canonical, digest
from branchwise.env.sandbox.python import PythonSandbox
from branchwise.evaluators.program.grading import Grading, Probe, ProgramResults
from branchwise.evaluators.program.suite import Suite
from branchwise.evaluators.program.task import Task
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.replies import before_the_cut, extract_code, parse
from branchwise.models.request import Reply
from branchwise.policies.repairing import FIX, INFILL
from branchwise.runs import inbox
from branchwise.runs.attempt import attempt

_MIN_REWARD = 0.9  # the critic's reward at which a program without tests is accepted, unverified
_SHOWN_FAILURES = 3
_NOT_INHERITED = ("refill", "answers", "weight")  # by a duplicate, of its original's data
_FITS_PER_STEP = 4  # passing fillings that become nodes


class Solve:
    """Define the search problem of `solve`, in which each node is a program."""

    def __init__(
        self,
        run: Run,
        task: Task,
        suite: Suite,
        sandbox: PythonSandbox,
        prompts: ProgramPrompts,
        clients: Sequence[Client],
        strategy: str,
        candidates: int,
    ) -> None:
        self.run, self.task, self.suite, self.sandbox = run, task, suite, sandbox
        self.prompts, self.clients = prompts, clients
        self.stop_reason: str | None = None
        self.passing: list[Node] = []  # all different
        self.comparison = Comparison(run, Probe(sandbox, task, suite, "", (), ()))
        self._reflects = strategy == "lats" or not suite.size
        self._wanted = candidates if suite.size else 1
        self._seen: dict[str, Node] = {}
        self._infill_evaluators: dict[int, ProgramInfillEvaluator] = {}
        self._evaluating: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._added(run.tree.nodes)
        run.watch(self._added)

    def _added(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.score is not None and node.duplicate_of is None:
                self._seen[fingerprint(node.state)] = node
                if node.goal:
                    self.passing.append(node)
        if len(self.passing) >= self._wanted and self.comparison.is_settled(self.passing):
            self.stop_reason = "goal"

    async def create_root(self, step: Step, scope: Scope) -> None:
        root = Node(None, canonical(self.task.start))
        if self.task.start:
            root.data = {"kind": "start"}
            await self._evaluate(root, self.clients[0], scope)
        step.nodes.append(root)

    async def expand(self, step: Step, scope: Scope) -> None:
        parent, action = self.run.tree[step.choice.parent], step.choice.action
        turn = self.clients[(step.number - 1) % len(self.clients)]
        client = next((c for c in self.clients if action in (c.name, INFILL + c.name)), turn)
        if action.startswith(INFILL):
            first, *others = await self._infill(parent, client, scope)
            step.nodes.append(first)
            with contextlib.suppress(Exhausted):
                for node in others:
                    scope.charge_node()
                    step.nodes.append(node)
            return
        if action == FIX:
            fix = import_fixes.fix(source_of(parent.state), parent.feedback)
            node = _changed(parent, fix, "There is nothing to fix.", {"kind": "mend"})
        else:
            node = await self._generate(parent, client, scope)
        if not node.error:
            await self._evaluate(node, client, scope)
        step.nodes.append(node)

    async def _infill(self, parent: Node, client: Client, scope: Scope) -> list[Node]:
        """Return a node for each filling that passes, the weightiest first, or else one node."""
        if parent.id not in self._infill_evaluators:
            grading = Grading(self.sandbox, self.task, self.suite, parent.state)
            self._infill_evaluators[parent.id] = ProgramInfillEvaluator(
                parent, grading, self.run.workers
            )
        evaluator = self._infill_evaluators[parent.id]
        task = "\n".join([self.task.task, *inbox.hints(scope)])
        infill = InfillSearch(evaluator, client, scope, task, parent, self.run.tree)
        changes = await infill.gather(_FITS_PER_STEP)
        data = {"kind": "refill", "model": client.name}
        if not changes:
            return [_changed(parent, None, infill.failure, data | infill.node_data)]
        distinct: dict[str, tuple[Node, Change]] = {}
        for change in changes:
            node = _changed(parent, change, "", data)
            if distinct.setdefault(fingerprint(node.state), (node, change))[0] is node:
                await self._evaluate(node, client, scope)
        nodes = [node for node, _ in distinct.values()][:1]
        if fits := [(node, change) for node, change in distinct.values() if node.goal]:
            await self.comparison.examine(fits, parent.state, scope)
            nodes = sorted((node for node, _ in fits), key=lambda node: -attempt(node)["weight"])
        nodes[0].data = {**attempt(nodes[0])} | infill.node_data
        return nodes

    async def _generate(self, parent: Node, client: Client, scope: Scope) -> Node:
        program, reply = await self._ask(client, scope, parent)
        data: dict[str, Any] = {"kind": "repair" if program else "draft", "model": client.name}
        data["shared"] = self.prompts.shared(program) if len(self.run.tree) > 1 else 0.0
        if is_long(program):
            data["mentions"] = mentioned(program, reply.text)
        try:
            code = self._code(program, reply)
            error = None if code else _why_no_code(reply, data.get("mentions"))
        except Rejected as why:
            code, error, data["refused"] = None, str(why), True
        node = Node(parent, canonical(code or None))
        node.data, node.error = data, error
        return node

    async def _ask(self, client: Client, scope: Scope, parent: Node) -> tuple[str, Reply]:
        """Return the program to repair, if any, and the reply.

        If the request is too long or too expensive, start from the root instead.
        """
        program, prompts = parent.state or "", self.prompts.advised(inbox.hints(scope))
        try:
            if not program:
                return program, await client.complete(scope, prompts.fresh(), "draft")
            question = prompts.repair(parent, list(self.run.tree.nodes))
            return program, await client.complete(scope, question, "repair")
        except (TooLong, Exhausted):
            if parent.parent is None:
                raise
        return await self._ask(client, scope, self.run.tree[0])

    def _code(self, program: str, reply: Reply) -> str | None:
        if reply.cut_off and (is_long(program) or "<<< SEARCH" in reply.text):
            return None  # the edits that are missing may be needed
        text = before_the_cut(reply.text) if reply.cut_off else reply.text
        if not program:
            return extract_code(text, self.prompts.names)
        return revised(program, text, self.prompts.names, is_users=bool(self.task.start))

    async def _evaluate(self, node: Node, client: Client, scope: Scope) -> None:
        code, data = node.state, attempt(node)
        name = fingerprint(code)
        async with self._evaluating[name]:
            if (original := self._seen.get(name)) is not None:
                node.duplicate_of = original.id
                node.score, node.feedback = original.score, original.feedback
                inherited = {k: v for k, v in attempt(original).items() if k not in _NOT_INHERITED}
                node.data = inherited | {**data}
                return
            # Keyed by the program, so that whichever step has it after a resume finds the receipts.
            scope = Scope(scope.state, scope.step, f"program/{name}")
            check = Grading(self.sandbox, self.task, self.suite, code)
            results: ProgramResults = await scope.once(
                "tests", None, partial(self.run.workers.measure, check)
            )
            passed, total, is_clean = results["passed"], results["total"], not results["failures"]
            node.feedback = _feedback(results)
            data.update({"passed": passed, "total": total, "output": results["output"]})
            if "cause" in results:
                data["cause"] = results["cause"]
            node.score = passed / total if total else 0.0
            node.goal = is_clean and passed == total > 0
            data["ran"] = is_clean or bool(total)
            if "NameError" in node.feedback and import_fixes.fix(source_of(code), node.feedback):
                data["mendable"] = True
            if self._reflects and not node.goal:
                await self._reflect(node, client, scope, is_clean)

    async def _reflect(self, node: Node, client: Client, scope: Scope, ran: bool) -> None:
        try:
            reward = await criticize(
                node, client, scope, self.prompts.critique(node), bool(self.suite.size)
            )
        except Exhausted:
            if self.suite.size:  # the test results are worth keeping without the critic
                return
            raise
        except (UnusableReply, TooLong) as error:
            if ran and not self.suite.size:
                node.score, node.error = None, f"The critic gave no verdict: {error}"
            return
        if ran and not self.suite.size:
            node.score, node.goal = reward, reward >= _MIN_REWARD


def _changed(parent: Node, change: Change | None, failure: str, data: dict[str, Any]) -> Node:
    node = Node(parent, canonical(change and change.content.decode()))
    node.data = data | ({"account": change.summary} if change else {})
    node.error = None if change else failure
    return node


def _why_no_code(reply: Reply, mentions: list[str] | None) -> str:
    if reply.cut_off:
        return "The reply was cut off at its limit of tokens."
    if reply.filtered:
        return "The model's content filter stopped the call."
    if reply.garbled:
        return f"The server could not read the reply: {reply.garbled}"
    if mentions:
        return f"The reply holds no code. It asks to see {', '.join(mentions)}."
    return "The reply holds no code." if reply.text.strip() else "The reply is empty."


def fingerprint(code: str) -> str:
    """Hash a program, ignoring its layout and comments."""
    tree = parse(code)
    with contextlib.suppress(RecursionError, ValueError):
        return digest(code if tree is None else ast.dump(tree))
    return digest(code)


def _feedback(results: ProgramResults) -> str:
    failures = list(dict.fromkeys(results["failures"]))
    if results["total"]:
        lines = [f"It passed {results['passed']} of {results['total']} tests."]
    else:
        lines = [] if failures else ["It ran without an error."]
    lines += failures[:_SHOWN_FAILURES]
    output = results["output"].strip()
    if output and (failures or not results["total"]) and output[-200:] not in "".join(failures):
        lines.append(f"Its output:\n{clip(output, 600)}")
    return "\n".join(lines)
