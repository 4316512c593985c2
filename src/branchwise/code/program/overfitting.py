"""Look for signs that a filling fits the tests by chance, and weigh its vote. No model is asked."""

import ast
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from branchwise.code.infill.step import Change
from branchwise.code.program.agreement import NO_ANSWER
from branchwise.models.replies import parse

_MIN_INPUTS = 10  # for a share of them to mean anything
_NEARLY_ALL = 0.9
_DOUBT_WEIGHT = 0.1  # each doubt multiplies a filling's weight by this
_STRAY_COST = 0.5  # the share of its weight that a filling loses by changing every right answer


class Behaviour(NamedTuple):
    """Hold a program, and its answer to each input."""

    code: str
    answers: Mapping[str, str]


def doubts(new: Behaviour, old: Behaviour, origins: Mapping[str, str]) -> list[str]:
    """Describe each sign of overfitting. `origins` maps a generated input to its test's input."""
    found = []
    if names := sorted(_unused(new.code) - _unused(old.code)):
        found.append(f"it leaves `{names[0]}` unused")
    if len(origins) < _MIN_INPUTS:
        return found
    answers = [new.answers[question] for question in origins]
    pairs = [(old.answers[question], new.answers[question]) for question in origins]
    of_all, most = f"of {len(origins)} further inputs", _NEARLY_ALL * len(origins)
    answer, count = Counter(answers).most_common(1)[0]
    if count > most and answer not in NO_ANSWER:
        found.append(f"it gives one and the same answer to {count} {of_all}")
    if (count := sum(before == after for before, after in pairs)) > most:
        found.append(f"it answers as the failing code did on {count} {of_all}")
    lost = sum(before not in NO_ANSWER and after in NO_ANSWER for before, after in pairs)
    if lost > len(origins) / 2:
        found.append(f"it crashes or hangs on {lost} {of_all} that the failing code answered")
    return found


def weight(change: Change, new: Behaviour, old: Behaviour, origins: Mapping[str, str]) -> float:
    """Weigh a filling's vote. A small change that the model gave often weighs most."""
    # The old code was probably right near the tests that it passed.
    right = [
        question
        for question, test in origins.items()
        if old.answers[test] == new.answers[test] and old.answers[question] not in NO_ANSWER
    ]
    strayed = sum(old.answers[q] != new.answers[q] for q in right) / max(1, len(right))
    trust = _DOUBT_WEIGHT ** len(doubts(new, old, origins)) * (1 - _STRAY_COST * strayed)
    return trust * change.votes / change.distance


def _unused(code: str) -> set[str]:
    """Find the variables and parameters that a function binds and never reads."""
    unused = set[str]()
    for function in ast.walk(parse(code) or ast.Pass()):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes = list(ast.walk(function))
            names = [node for node in nodes if isinstance(node, ast.Name)]
            bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
            unused |= bound - {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return {name for name in unused if not name.startswith("_")}
