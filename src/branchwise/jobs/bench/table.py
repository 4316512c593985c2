"""Summarize the grades of a `bench` run as its rows, and as a chart.

The share of right answers has a Wilson interval, and a paired difference an Agresti-Min interval.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import jinja2

from branchwise.engine.budget import Usage

_Z = 1.959964  # for intervals at 95%


class Grade(TypedDict):
    right: bool
    solved: bool
    tokens: int
    calls: int
    usd: float | None
    seconds: float


Outcomes = Mapping[str, Mapping[int, Grade]]  # by row, and then by task
Cost = Literal["cents", "tokens", "seconds"]


def grade(right: bool, solved: bool, usage: Usage, seconds: float) -> Grade:
    return Grade(
        right=right, solved=solved,
        tokens=usage.tokens, calls=usage.calls, usd=usage.usd, seconds=seconds,
    )  # fmt: skip


def common_cost(outcomes: Outcomes) -> Cost:
    """Choose the most telling cost by which all the rows can be compared."""
    grades = [each for row in outcomes.values() for each in row.values()]
    if not all(any(each["tokens"] for each in row.values()) for row in outcomes.values()):
        return "seconds"
    prices = [each["usd"] for each in grades]
    return "cents" if None not in prices and any(prices) else "tokens"


def wilson(right: int, tasks: int) -> list[float]:
    """Compute the Wilson score interval of the share right."""
    middle = (right + _Z**2 / 2) / (tasks + _Z**2)
    half = _Z * math.sqrt(right * (tasks - right) / tasks + _Z**2 / 4) / (tasks + _Z**2)
    return [max(0.0, middle - half), min(1.0, middle + half)]


def paired(mine: Sequence[bool], theirs: Sequence[bool]) -> dict[str, Any]:
    """Compute the difference in the share right, with Agresti and Min's paired interval."""
    wins = sum(a and not b for a, b in zip(mine, theirs, strict=True))
    losses = sum(b and not a for a, b in zip(mine, theirs, strict=True))
    tasks = len(mine) + 2  # half a task is added to each of the four cells
    middle = (wins - losses) / tasks
    half = _Z * math.sqrt(wins + losses + 1 - (wins - losses) ** 2 / tasks) / tasks
    interval = [max(-1.0, middle - half), min(1.0, middle + half)]
    return {"difference": (wins - losses) / len(mine), "interval": interval}


def rows(outcomes: Outcomes) -> list[dict[str, Any]]:
    """Sum up each row. Two are compared on the tasks that both have finished."""

    def versus(mine: Mapping[int, Grade], name: str) -> dict[str, Any]:
        differences = {}
        for other, theirs in outcomes.items():
            if other != name and (both := [task for task in mine if task in theirs]):
                differences[other] = paired(
                    *([side[t]["right"] for t in both] for side in (mine, theirs))
                )
        return differences

    def row(name: str, grades: Mapping[int, Grade]) -> dict[str, Any]:
        results = grades.values()
        tasks, prices = len(results), [each["usd"] for each in results]
        right = sum(each["right"] for each in results)
        totals = {
            "tokens": sum(each["tokens"] for each in results),
            "calls": sum(each["calls"] for each in results),
            "usd": None if None in prices else sum(filter(None, prices)),
            "seconds": sum(each["seconds"] for each in results),
        }
        costs = {
            f"{cost}_per_{unit}": total / count if count and total is not None else None
            for unit, count in (("task", tasks), ("right", right))
            for cost, total in totals.items()
        }
        return {
            "strategy": name,
            "tasks": tasks,
            "right": right,
            "interval": wilson(right, tasks),
            "versus": versus(grades, name),
            "solved": sum(each["solved"] for each in results),
            "solved_but_wrong": sum(each["solved"] and not each["right"] for each in results),
            **costs,
        }

    return [row(name, grades) for name, grades in outcomes.items()]


def chart(outcomes: Outcomes, cost: Cost | None) -> str:
    """Draw, as SVG, the share of tasks that each row got right within a given cost."""
    axis = cost or common_cost(outcomes)

    def spent(each: Grade) -> float:
        return 100 * (each["usd"] or 0) if axis == "cents" else each[axis]

    most = max(1, *(spent(each) for results in outcomes.values() for each in results.values()))
    unit = 5 * 10 ** max(0, math.floor(math.log10(most)) - 1)  # so that its fifths are whole
    most = math.ceil(most / unit) * unit
    curves = {}
    for name, results in outcomes.items():
        costs = sorted(spent(each) for each in results.values() if each["right"])
        curves[name] = [(each / most, count / len(results)) for count, each in enumerate(costs, 1)]
    loader = jinja2.PackageLoader("branchwise.jobs.bench")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return templates.get_template("chart.svg").render(curves=curves, most=most, cost=axis)
