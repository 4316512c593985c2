"""Programs as nodes: draft or repair one, run its tests, and perhaps ask a critic."""

import ast
import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from branchwise.engine.errors import Exhausted
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip
from branchwise.engine.tree import Node
from branchwise.engine.values import canonical, digest
from branchwise.execution.sandbox.python import Sandbox
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.replies import extract_code, parse
from branchwise.models.request import Reply
from branchwise.solve.program.checks import Grading, Marks
from branchwise.solve.program.data import attempt
from branchwise.solve.program.prompts import Questions, read_critique
from branchwise.solve.program.suite import Suite
from branchwise.solve.program.task import Task

CONVINCED = 0.9  # the critic's reward at which a program without tests is accepted, unverified
_SHOWN_FAILURES = 3


class Solve:
    def __init__(
        self,
        run: Run,
        task: Task,
        suite: Suite,
        sandbox: Sandbox,
        questions: Questions,
        clients: Sequence[Client],
        reflects: bool,
        candidates: int,
    ) -> None:
        self.run, self.task, self.suite, self.sandbox = run, task, suite, sandbox
        self.questions, self.clients = questions, clients
        self.stop_reason: str | None = None
        self.passing: list[Node] = []  # all different
        self._reflects = reflects or not suite.size
        self._wanted = candidates if suite.size else 1
        self._seen: dict[str, Node] = {}
        self._judging: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._added(run.tree.nodes)
        run.watch(self._added)

    def _added(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.score is not None and node.twin is None:
                self._seen[fingerprint(node.state)] = node
                if node.goal:
                    self.passing.append(node)
        if len(self.passing) >= self._wanted:
            self.stop_reason = "goal"

    async def plant(self, step: Step, scope: Scope) -> None:
        root = Node(None, canonical(self.task.start))
        if self.task.start:
            root.data = {"kind": "start"}
            await self._judge(root, self.clients[0], scope)
        step.nodes.append(root)

    async def expand(self, step: Step, scope: Scope) -> None:
        parent = self.run.tree[step.choice.parent]
        turn = self.clients[(step.number - 1) % len(self.clients)]
        client = next((c for c in self.clients if c.name == step.choice.action), turn)
        kind, reply = await self._ask(client, scope, parent)
        code = self._code(reply)
        node = Node(parent, canonical(code))
        node.data = {"kind": kind, "model": client.name}
        if code is None:
            node.error = "The reply holds no code." if reply.text.strip() else "The reply is empty."
            if reply.cut_off:
                node.error = "The reply was cut off at its limit of tokens."
            elif reply.filtered:
                node.error = "The model's content filter stopped the call."
        else:
            await self._judge(node, client, scope)
        step.nodes.append(node)

    async def _ask(self, client: Client, scope: Scope, parent: Node) -> tuple[str, Reply]:
        """A draft or a repair. If an attempt is too long to repair, it starts from the root."""
        kind = "repair" if parent.state else "draft"
        question = self.questions.repair(parent) if parent.state else self.questions.fresh()
        try:
            return kind, await client.complete(scope, question, kind)
        except (TooLong, Exhausted):
            if parent.parent is None:
                raise
        return await self._ask(client, scope, self.run.tree[0])

    def _code(self, reply: Reply) -> str | None:
        text = reply.text
        if reply.cut_off:  # only a block that was closed before the cut is whole
            fences = list(re.finditer(r"(?m)^[ \t]*```", text))
            text = text[: fences[len(fences) // 2 * 2 - 1].end()] if len(fences) > 1 else ""
        return extract_code(text, self.questions.names)

    async def _judge(self, node: Node, client: Client, scope: Scope) -> None:
        code, data = node.state, attempt(node)
        name = fingerprint(code)
        async with self._judging[name]:
            if (twin := self._seen.get(name)) is not None:
                node.twin, node.score, node.feedback = twin.id, twin.score, twin.feedback
                node.data = {**attempt(twin), **data}
                return
            # Keyed by the program, so that whichever step has it after a resume finds the receipts.
            scope = Scope(scope.account, scope.step, f"program/{name}")
            check = Grading(self.sandbox, self.task, self.suite, code)
            marks: Marks = await scope.once("tests", None, partial(self.run.workers.measure, check))
            passed, total, sound = marks["passed"], marks["total"], not marks["failures"]
            node.feedback = _feedback(marks)
            data.update({"passed": passed, "total": total, "output": marks["output"]})
            if "cause" in marks:
                data["cause"] = marks["cause"]
            node.score = passed / total if total else 0.0
            node.goal = sound and passed == total > 0
            data["ran"] = sound or bool(total)
            if self._reflects and not node.goal:
                await self._reflect(node, client, scope, sound)

    async def _reflect(self, node: Node, client: Client, scope: Scope, ran: bool) -> None:
        data, request = attempt(node), self.questions.critique(node.state, node.feedback)
        try:
            reward, reflection = await client.structured(scope, request, read_critique, "critic")
        except Exhausted:
            if self.suite.size:  # what the tests have said is worth keeping without the critic
                return
            raise
        except (UnusableReply, TooLong) as error:
            if ran and not self.suite.size:
                node.score, node.error = None, f"The critic gave no verdict: {error}"
            return
        data.update({"reward": reward, "reflection": reflection})
        if self.suite.size:  # worth less than one test, so it only orders equal failures
            data["tiebreak"] = 0.9 * reward / max(1, data["total"])
        elif ran:
            node.score, node.goal = reward, reward >= CONVINCED


def fingerprint(code: str) -> str:
    """Equal for programs that differ only in layout and comments."""
    tree = parse(code)
    with contextlib.suppress(RecursionError, ValueError):
        return digest(code if tree is None else ast.dump(tree))
    return digest(code)


def _feedback(marks: Marks) -> str:
    failures = list(dict.fromkeys(marks["failures"]))
    if marks["total"]:
        lines = [f"It passed {marks['passed']} of {marks['total']} tests."]
    else:
        lines = [] if failures else ["It ran without an error."]
    lines += failures[:_SHOWN_FAILURES]
    output = marks["output"].strip()
    if output and (failures or not marks["total"]) and output[-200:] not in "".join(failures):
        lines.append(f"Its output:\n{clip(output, 600)}")
    return "\n".join(lines)
