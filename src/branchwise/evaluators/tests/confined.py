"""Compare the check's runs on the starting code, confined and not, and refuse if they differ."""

import re
from collections.abc import Awaitable, Callable

from branchwise.engine.text import one_line
from branchwise.env import denials
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.env.shell import Shell
from branchwise.evaluators.tests.check import TestRun
from branchwise.repo.git.branches import BrokenBaseline

RunCheck = Callable[[Permissions], Awaitable[TestRun]]


async def confined_alike(shell: Shell, free: TestRun, run_check: RunCheck) -> TestRun:
    """Run the check confined, and refuse it if that changes its results twice in a row."""
    confined = await run_check(shell.permissions)
    if not (differences := _differences(free, confined)):
        return confined
    # A test may fail by chance, or have another name each time.
    free, again = await run_check(UNRESTRICTED), await run_check(shell.permissions)
    if lasting := {k: text for k, text in _differences(free, again).items() if k in differences}:

        async def trial(permissions: Permissions) -> str | None:
            tried = await run_check(permissions)
            remaining = _differences(free, tried).keys() & {*lasting, "status", "denial", "output"}
            return _printed(tried) if remaining else None

        more = [f"And {len(lasting) - 3:,} more."] if len(lasting) > 3 else []
        listed = "\n  ".join([*list(lasting.values())[:3], *more])
        details = (text for name, text in again["failures"].items() if name in lasting)
        evidence = again["denied"] or next(details, again["output"])
        advice = await denials.explained(shell, _printed(again), trial)
        raise BrokenBaseline(
            "The check gives your starting code other results when it is confined."
            f"\n  {listed}\n{evidence[-1000:]}\n{advice}"
        )
    if again["tests"] and confined["tests"]:
        again["tests"] = {n: s for n, s in again["tests"].items() if n in confined["tests"]}
    return again


def _printed(test_run: TestRun) -> str:
    return "\n".join([test_run["denied"], *test_run["failures"].values(), test_run["output"]])


def _differences(free: TestRun, confined: TestRun) -> dict[str, str]:
    """Describe each difference, under the name of its test or of what else differs."""
    was, now = free["tests"] or {}, confined["tests"] or {}
    outcomes = ((name, was.get(name, "not run"), now.get(name, "not run")) for name in was | now)
    differences = {
        name: f"{one_line(name)}: {before}, but {after} confined."
        for name, before, after in outcomes
        if before != after
    }
    if free["status"] != confined["status"]:
        differences["status"] = f"{free['ending']} Confined: {confined['ending']}"
    if free["counted"] != confined["counted"] and not (was or now):
        counts = f"{free['counted']} tests count, but {confined['counted']} confined."
        differences["count"] = counts
    if confined["denied"] and not free["denied"] and confined["status"] != 0:
        differences["denial"] = "It is denied something that it otherwise has."
    if not (was or now or differences) and _errors(free["output"]) != _errors(confined["output"]):
        differences["output"] = "It fails in another way."
    return differences


def _errors(output: str) -> set[str]:
    """Collect the kinds of error that an output names, which do not vary from run to run."""
    return set(re.findall(r"\b(?:\w+Error|E[A-Z_]{4,}|No such file|not found)\b", output))
