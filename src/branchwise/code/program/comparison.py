"""Run passing programs on further inputs, and decide which to return and when to stop looking."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from branchwise.code.infill.step import Change
from branchwise.code.program import agreement, overfitting
from branchwise.code.program.agreement import Voter
from branchwise.code.program.inputs import varied_calls, varied_inputs
from branchwise.code.program.overfitting import Behaviour
from branchwise.code.program.prompts import read_calls
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.tasks import together
from branchwise.engine.values import digest
from branchwise.evaluators.program.grading import Probe
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.request import Draft
from branchwise.runs.attempt import attempt

# How many more steps look for other fillings: while the vote is close, and while its winner is
# in doubt.
_STEPS_IF_CLOSE, _STEPS_IF_IN_DOUBT = 3, 8
_MAX_ANSWER = 200  # characters that are stored; a digest stands for the rest


class Comparison:
    """Compare the passing programs of one run. `probe` gives the task and the sandbox."""

    def __init__(self, run: Run, probe: Probe) -> None:
        self._run, self._probe = run, probe

    async def examine(self, fits: Sequence[tuple[Node, Change]], old: str, scope: Scope) -> None:
        """Store the answers, doubts and weight of each passing filling of the program `old`."""
        calls, inputs = self._varied(fits[0][0].state)
        origins = calls | {_question(new): _question(test) for new, test in inputs.items()}
        probe = replace(self._probe, calls=_with_origins(calls), inputs=_with_origins(inputs))
        before = Behaviour(old, await self._answers(replace(probe, code=old), scope))
        for node, change in fits:
            after = Behaviour(
                node.state, await self._answers(replace(probe, code=node.state), scope)
            )
            data = attempt(node)
            data["answers"] = {question: after.answers[question] for question in origins}
            data["doubts"] = overfitting.doubts(after, before, origins)
            data["weight"] = overfitting.weight(change, after, before, origins)

    def is_settled(self, passing: Sequence[Node]) -> bool:
        """Check whether to stop looking for other fillings than those that pass."""
        if not all("answers" in attempt(node) for node in passing):
            return True  # a model wrote a whole program, which is no pick among many fillings
        voters, tree = _voters(passing), self._run.tree
        steps = len({node.step for node in tree.nodes[passing[0].id :]}) - 1
        if attempt(tree[agreement.winner(voters).node])["doubts"]:
            return steps >= _STEPS_IF_IN_DOUBT
        return not voters[0].answers or agreement.is_clear(voters) or steps >= _STEPS_IF_CLOSE

    async def vote(
        self, passing: Sequence[Node], scope: Scope, writer: tuple[Client, Draft] | None
    ) -> tuple[Node, dict[str, Any]]:
        """Return the winner, and a summary of the vote.

        If the tests have no input to vary, the model in `writer` is asked for some.
        """
        varied, inputs = self._varied(passing[0].state)
        calls, voters = list(varied), _voters(passing)
        if writer and not calls and not inputs:
            with contextlib.suppress(UnusableReply, TooLong, Exhausted):
                calls = await writer[0].structured(scope, writer[1], read_calls, "inputs")
        probe = replace(self._probe, calls=tuple(calls), inputs=tuple(inputs))

        async def measured(voter: Voter, node: Node) -> Voter:
            answers = voter.answers or await self._answers(
                replace(probe, code=node.state), scope.child(node.id)
            )
            return voter._replace(answers=answers)

        voters = await together(map(measured, voters, passing))
        return self._run.tree[agreement.winner(voters).node], agreement.summary(voters)

    def leader(self, passing: Sequence[Node]) -> tuple[Node, dict[str, Any]]:
        """Return the winner and a summary, from the answers that are stored already."""
        voters = _voters([node for node in passing if "answers" in attempt(node)] or passing[:1])
        return self._run.tree[agreement.winner(voters).node], agreement.summary(voters)

    def _varied(self, code: str) -> tuple[dict[str, str], dict[str, str]]:
        rng, names = Random(self._run.plan.seed), set(re.findall(r"(?m)^def (\w+)", code))
        calls = varied_calls(self._probe.suite.sources, names, rng)
        return calls, varied_inputs([given for _, given, _ in self._probe.task.cases], rng)

    async def _answers(self, probe: Probe, scope: Scope) -> dict[str, str]:
        if not (questions := [*probe.calls, *map(_question, probe.inputs)]):
            return {}
        request = [digest(probe.code), questions]
        answers = await scope.once(
            "further inputs", request, partial(self._run.workers.measure, probe)
        )
        return dict(zip(questions, map(_shortened, answers), strict=False))


def _voters(nodes: Sequence[Node]) -> list[Voter]:
    return [Voter(n.id, attempt(n).get("answers", {}), attempt(n).get("weight", 1)) for n in nodes]


def _with_origins(varied: dict[str, str]) -> tuple[str, ...]:
    return (*varied, *dict.fromkeys(varied.values()))


def _question(stdin: str) -> str:
    return f"the input {stdin!r}"


def _shortened(answer: str) -> str:
    return answer if len(answer) <= _MAX_ANSWER else f"{answer[:_MAX_ANSWER]}… ({digest(answer)})"
