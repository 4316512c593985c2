"""Describe a search for a single program in reports: each attempt, and the verdict."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.report.format import error_cause, nothing_scored, number
from branchwise.runs.attempt import attempt
from branchwise.runs.stored import Stored
from branchwise.runs.view import Shown, Verdict, View

_CAUSES = {
    "wrong": "A wrong answer",
    "exit": "The program exited early",
    "timeout": "The program timed out",
    "limit": "The program passed the limit of {}",
    "raised": "The program raised {}",
}
# Older runs stored no cause, so these patterns find it in a node's feedback.
_IN_FEEDBACK = {
    "timeout": r"timed out()",
    "limit": r"passed the limit of (.+? of \w+)",
    "exit": r"before the tests had ended()",
    "raised": r"(?m)(?:raised |^)(\w*(?:Error|Exit|Exception))\b",
    "wrong": r"^It passed()",
}


class SolveView(View):
    noun, state_title, feedback_title = "attempt", "Code", "Tests"
    extras, state_is_code = ("agreement",), True
    doing_after: ClassVar[Mapping[str, str]] = {
        "": "Getting ready",
        "draft": "Testing its draft",
        "repair": "Testing its repair",
        "refill": "Trying fillings",
        "filling": "Trying fillings",
        "further inputs": "Comparing the programs that pass",
        "inputs": "Comparing the programs that pass",
    }

    def node(self, node: Node) -> Shown:
        data, label = attempt(node), _label(node)
        return Shown(
            label, node.state or "", error_cause(node) or _cause(node), label,
            output=data.get("output", ""),
            reflection=data.get("reflection", ""), reward=data.get("reward"),
        )  # fmt: skip

    def verdict(self, run: Stored) -> Verdict:
        best = run.best
        code = best.state if best and best.state else ""
        scored = best is not None and best.score is not None
        reasons = _reasons(run, best) if best and scored else [nothing_scored(run, self)]
        doubts = _doubts(run, best) if best and best.goal else []
        return Verdict(reasons, code, f"{code.rstrip()}\n" if code else "", doubts=doubts)

    def advice(self, run: Stored) -> tuple[str, ...]:
        return "hint", "stop"

    def fields(self, node: Node) -> dict[str, Any]:
        return {"code": node.state}


VIEW = SolveView()


def _label(node: Node) -> str:
    data = attempt(node)
    if not node.id:
        return "starting code" if node.state else "start"
    if node.duplicate_of is not None:
        outcome = f"the same as {node.duplicate_of}"
    elif node.error:
        outcome = one_line(node.error)
    elif data.get("total"):
        outcome = f"{data['passed']}/{data['total']} tests"
    else:
        outcome = "ran, untested" if data.get("ran") else "crashed"
    return f"{data['kind']}: {outcome}"


def _cause(node: Node) -> str | None:
    if node.goal or node.score is None:
        return None
    if node.duplicate_of is not None:
        return "The same program as an earlier one"
    matches = ((code, re.search(words, node.feedback)) for code, words in _IN_FEEDBACK.items())
    causes = (f"{code}:{match[1]}" for code, match in matches if match)
    cause = attempt(node)["cause"] if "cause" in attempt(node) else next(causes, "")
    code, _, detail = cause.partition(":")
    return _CAUSES[code].format(detail) if code in _CAUSES else None


def _reasons(run: Stored, best: Node) -> list[str]:
    data, name = attempt(best), f"Attempt {best.id}" if best.id else "The starting code"
    if not data["total"]:
        opinion = "it crashed"
        if "reward" in data and data.get("ran"):
            opinion = f"a model's opinion of it is {number(data['reward'])} out of 1"
        best_is = f"The best is {name.lower()}: {opinion}."
        return [f"No test was given, so nothing is verified. {best_is}"]
    if not best.goal:
        passed = f"{data['passed']} of {plural(data['total'], 'test')}"
        return [f"The best, {name.lower()}, passed {passed}."]
    tests = "your one test" if data["total"] == 1 else f"all {data['total']} of your tests"
    reasons = [f"{name} passed {tests}."]
    if vote := run.end.get("agreement"):
        reasons.append(
            f"Of {vote['programs']} passing programs, {vote['agreeing']} answered as it does on "
            f"{plural(vote['inputs'], 'further input')}."
        )
    return reasons


def _doubts(run: Stored, best: Node) -> list[str]:
    doubts = []
    if signs := attempt(best).get("doubts"):
        doubts.append(f"It may fit the tests by chance: {'; '.join(signs)}. Add a test.")
    if split := (run.end.get("agreement") or {}).get("disagreement"):
        answers = "; ".join(
            f"attempt {a['id']} gives {one_line(a['answer'])}" for a in split["answers"]
        )
        doubts.append(f"A test is missing for {one_line(split['input'], 300)}: {answers}.")
    return doubts
