"""Whether a run worked, and what that rests on."""

from typing import Any

from branchwise.engine.text import one_line, plural
from branchwise.report.format import NOUNS, failures, number
from branchwise.runs.stored import Stored


def verdict(run: Stored) -> tuple[str, list[str]]:
    """The headline, and what it rests on."""
    headline = {"unsolved": "Not solved", "unchanged": "Not improved", "running": "Still running"}
    grounds = {"solve": _solve_grounds, "improve": _improve_grounds, "bench": _bench_grounds}
    return headline.get(run.status, run.status.capitalize()), grounds.get(run.job, _search_grounds)(
        run
    )


def _nothing_scored(run: Stored) -> str:
    noun = NOUNS.get(run.job, "node")
    if not run.nodes:
        return f"No {noun} was finished."
    return f"Every {noun} failed. The commonest cause: {failures(run)[0][0]}"


def _solve_grounds(run: Stored) -> list[str]:
    best = run.best
    if best is None or best.score is None:
        return [_nothing_scored(run)]
    data, name = best.data or {}, f"Attempt {best.id}" if best.id else "The starting code"
    if not data["total"]:
        opinion = (
            f"a model's opinion of it is {number(data['reward'])} out of 1"
            if "reward" in data and data.get("ran")
            else "it crashed"
        )
        return [
            f"No test was given, so nothing is verified. The best is {name.lower()}: {opinion}."
        ]
    if not best.goal:
        return [
            f"The best, {name.lower()}, passed {data['passed']} of {plural(data['total'], 'test')}."
        ]
    tests = "your one test" if data["total"] == 1 else f"all {data['total']} of your tests"
    grounds = [f"{name} passed {tests}."]
    if vote := run.end.get("agreement"):
        grounds.append(
            f"Of {vote['programs']} passing programs, {vote['agreeing']} answered as it does on "
            f"{plural(vote['inputs'], 'further input')}."
        )
        if split := vote.get("disagreement"):
            answers = "; ".join(
                f"attempt {a['id']} gives {one_line(a['answer'])}" for a in split["answers"]
            )
            grounds.append(f"A test is missing for {one_line(split['input'], 300)}: {answers}.")
    return grounds


def _comparison(facts: dict[str, Any]) -> str:
    scores = f"{number(facts['baseline'])} → {number(facts['best'])}"
    if facts["deterministic"]:
        return f"{scores}, the same every time"
    low, high = facts["interval"]
    return (
        f"{scores}, a gain of {facts['gain']:.3g} (99% interval {low:.3g} to {high:.3g}; "
        f"{facts['repeats']} interleaved measurements a side)"
    )


def _improve_grounds(run: Stored) -> list[str]:
    tree, best, check = run.history.tree, run.best, run.end.get("verification") or {}
    if best is None or tree.best is None or not tree.best.id:
        scored = any(node.score is not None for node in tree.nodes[1:])
        return [
            f"No experiment beat the baseline, {number(tree[0].score)}."
            if scored
            else _nothing_scored(run)
        ]
    grounds = []
    if metric := check.get("metric"):
        grounds.append(f"Measured again: {_comparison(metric)}.")
        ratio = sorted([metric["baseline"], metric["best"]])
        if run.status == "improved" and 0 < 1.5 * ratio[0] <= ratio[1]:
            grounds[-1] += f" That is a factor of {ratio[1] / ratio[0]:,.1f}."
    else:
        grounds.append(
            f"Experiment {best.id} scored {number(best.score)} against {number(tree[0].score)},"
            " unconfirmed."
        )
    if holdout := check.get("holdout"):
        grounds.append(f"On the holdout: {_comparison(holdout)}.")
    elif metric and metric["deterministic"]:
        grounds.append("It was not checked on other data; --holdout does that.")
    if check.get("doubt"):
        grounds.append(check["doubt"])
    if size := (best.data or {}).get("size"):
        grounds.append(f"The change: {size}.")
    return grounds


def _bench_grounds(run: Stored) -> list[str]:
    return [
        f"{row['strategy']}: {row['right']} of {row['tasks']} right on hidden tests."
        for row in run.end.get("rows", ())
    ]


def _search_grounds(run: Stored) -> list[str]:
    best, goal = run.best, run.identity.get("goal")
    if best is None:
        return [_nothing_scored(run)]
    aim = "No goal was set." if goal is None else f"The goal is {number(goal)}."
    grounds = [f"Your evaluator gave node {best.id} the score {number(best.score)}. {aim}"]
    if run.identity.get("judged_by_model"):
        grounds.append("That evaluator is a model, so the score is only its opinion.")
    return grounds
