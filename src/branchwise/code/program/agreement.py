"""Choose among passing programs by how they agree on further inputs (CodeT, arXiv 2207.10397).

These inputs have no known answers, so they can choose between programs but never fail one.
"""

import ast
import contextlib
import re
from functools import partial
from random import Random
from typing import Any

from branchwise.code.program.problem import Solve
from branchwise.code.program.prompts import read_calls
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.tasks import together
from branchwise.evaluators.program.grading import Probe
from branchwise.models.client import UnusableReply
from branchwise.models.fitting import TooLong
from branchwise.models.replies import parse

_MAX_CALLS, _MAX_INPUTS = 30, 8
_NO_ANSWER = ("an exception", "no answer in time")


async def vote(problem: Solve, scope: Scope) -> tuple[Node, dict[str, Any]]:
    """Return a program from the largest group that agrees, and a summary of the vote."""
    nodes, rng = problem.passing, Random(problem.run.plan.seed)
    names = set(re.findall(r"(?m)^def (\w+)", nodes[0].state))
    calls = varied_calls(problem.suite.sources, names, rng)
    inputs = _varied_inputs([given for _, given, _ in problem.task.cases], rng)
    if not calls and not inputs:
        client, prompts = problem.clients[0], problem.prompts
        with contextlib.suppress(UnusableReply, TooLong, Exhausted):
            calls = await client.structured(scope, prompts.calls(), read_calls, "inputs")
    probes = [
        Probe(problem.sandbox, problem.task, problem.suite, n.state, tuple(calls), tuple(inputs))
        for n in nodes
    ]
    measure = problem.run.workers.measure
    answers: list[list[str]] = await together(
        scope.child(node.id).once("further inputs", [calls, inputs], partial(measure, probe))
        for node, probe in zip(nodes, probes, strict=True)
    )

    def support(mine: list[str]) -> tuple[int, int]:
        # Between groups of one size, the program whose answers most others share wins.
        pairs = (pair for theirs in answers for pair in zip(mine, theirs, strict=True))
        return answers.count(mine), sum(a == b and a not in _NO_ANSWER for a, b in pairs)

    chosen = max(answers, key=support)
    questions = [*calls, *(f"the input {given!r}" for given in inputs)]
    summary: dict[str, Any] = {"programs": len(nodes), "agreeing": answers.count(chosen)}
    summary["inputs"] = len(questions)
    split = [i for i in range(len(questions)) if len({each[i] for each in answers}) > 1]
    if split:
        # Prefer an input on which every program answers: a crash may just mean that it is invalid.
        i = min(split, key=lambda i: (any(a[i] in _NO_ANSWER for a in answers), len(questions[i])))
        by_node = [{"id": n.id, "answer": each[i]} for n, each in zip(nodes, answers, strict=True)]
        summary["disagreement"] = {"input": questions[i], "answers": by_node}
    return nodes[answers.index(chosen)], summary


def varied_calls(sources: tuple[str, ...], names: set[str], rng: Random) -> list[str]:
    """Make new calls by slightly changing the literal arguments of the calls in the tests."""
    seen: list[tuple[str, list[Any]]] = []
    for tree in filter(None, map(parse, sources)):
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and not node.keywords:
                name = getattr(node.func, "id", getattr(node.func, "attr", ""))
                with contextlib.suppress(ValueError, TypeError):
                    if name in names:
                        seen.append((name, [ast.literal_eval(value) for value in node.args]))
    known = {_call(name, arguments) for name, arguments in seen}
    calls: dict[str, None] = {}
    for _ in range(10 * _MAX_CALLS if seen else 0):
        name, arguments = rng.choice(seen)
        calls[_call(name, [_vary(a, rng) if rng.random() < 0.7 else a for a in arguments])] = None
    return [call for call in calls if call not in known][:_MAX_CALLS]


def _call(name: str, arguments: list[Any]) -> str:
    return f"{name}({', '.join(map(repr, arguments))})"


def _vary(value: Any, rng: Random) -> Any:
    """Change a value but keep its type, sign and elements, so that it is probably still valid."""
    if isinstance(value, bool):
        return rng.random() < 0.5
    if isinstance(value, int):
        near = rng.choice([abs(value) + rng.randint(-3, 3), rng.randint(1, 12)])
        size = max(min(abs(value), 1), near)
        return -size if value < 0 else size
    if isinstance(value, float):
        return round(value * rng.uniform(0.5, 1.5), 2)
    if isinstance(value, dict):
        return {key: _vary(item, rng) for key, item in value.items()}
    if isinstance(value, str):
        separator = " " if " " in value else ""
        return separator.join(_rearranged(value.split(" ") if separator else list(value), rng))
    if isinstance(value, list):
        return [_vary(v, rng) if rng.random() < 0.3 else v for v in _rearranged(value, rng)]
    if isinstance(value, tuple):
        return tuple(_vary(item, rng) for item in value)
    return value


def _rearranged(parts: list[Any], rng: Random) -> list[Any]:
    parts = list(parts)
    for _ in range(rng.randint(1, 2) if parts else 0):
        move, place = rng.randrange(3), rng.randrange(len(parts))
        if move == 0 and len(parts) > 1:
            del parts[place]
        elif move == 1:
            parts.insert(place, rng.choice(parts))
        else:
            rng.shuffle(parts)
    return parts


def _varied_inputs(inputs: list[str], rng: Random) -> list[str]:
    """Change the numbers on each input's last line. Earlier lines tend to hold counts."""
    varied: dict[str, None] = {}
    short = [given for given in inputs if len(given) < 2000]
    for _ in range(4 * _MAX_INPUTS if short else 0):
        head, newline, last = rng.choice(short).rstrip("\n").rpartition("\n")
        last = re.sub(r"\d{1,18}", lambda number: str(_vary(int(number[0]), rng)), last)
        varied[f"{head}{newline}{last}\n"] = None
    return [given for given in varied if given not in inputs][:_MAX_INPUTS]
