"""Compare the check's runs on the starting code, confined and not, and refuse if they differ."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable

from branchwise.engine.text import one_line
from branchwise.env import denials
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.env.shell import Shell
from branchwise.evaluators.tests.check import TestRun, has_run_tests
from branchwise.repo.git.branches import BrokenBaseline

RunCheck = Callable[[Permissions], Awaitable[TestRun]]
Validate = Callable[[TestRun], Awaitable[None]]  # refuses a run that could not judge a patch


async def confined_alike(
    shell: Shell, free: TestRun, run_check: RunCheck, validate: Validate
) -> TestRun:
    """Run the check confined, and refuse it if that changes its results twice in a row.

    Tests may run only when confined, because a sandbox hides the settings of a project around this
    one, which can stop a runner. The confined run then counts alone.
    """
    is_stopped = free["runners"] and not has_run_tests(free)
    confined = await run_check(shell.permissions) if is_stopped else None
    if confined and has_run_tests(confined):
        await validate(confined)
        return confined
    await validate(free)
    confined = confined or await run_check(shell.permissions)
    if not (differences := _differences(free, confined)):
        return _with_least_time(confined, free)
    # A test may fail by chance.
    free, again = await run_check(UNRESTRICTED), await run_check(shell.permissions)
    if lasting := {k: text for k, text in _differences(free, again).items() if k in differences}:

        async def trial(permissions: Permissions) -> str | None:
            tried = await run_check(permissions)
            remaining = _differences(free, tried).keys() & {
                *lasting,
                "status",
                "end",
                "denial",
                "output",
            }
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
    return _with_least_time(again, free)


def _with_least_time(test_run: TestRun, other: TestRun) -> TestRun:
    """Take the shorter of two durations, since a busy machine lengthens one by chance."""
    seconds = min(test_run["progress"]["seconds"], other["progress"]["seconds"])
    return test_run | {"progress": test_run["progress"] | {"seconds": seconds}}


def _printed(test_run: TestRun) -> str:
    return "\n".join([test_run["denied"], *test_run["failures"].values(), test_run["output"]])


def _differences(free: TestRun, confined: TestRun) -> dict[str, str]:
    """Describe each difference, under the name of its test or of what else differs."""
    was, now = free["tests"] or {}, confined["tests"] or {}
    changed = {name: name for name in was if name in now and was[name] != now[name]}
    # Of the tests that have another id each time, only the outcomes can be compared.
    gone, new = [name for name in was if name not in now], [name for name in now if name not in was]
    if Counter(map(was.get, gone)) != Counter(map(now.get, new)):
        changed |= {f"other {number}": name for number, name in enumerate([*gone, *new])}
    differences = {
        key: f"{one_line(n)}: {was.get(n, 'not run')}, but {now.get(n, 'not run')} confined."
        for key, n in changed.items()
    }
    # The test that shows the bug fails on both sides, and may need what is denied all the same.
    for name in free["failures"].keys() & confined["failures"].keys():
        if _errors(free["failures"][name]) != _errors(confined["failures"][name]):
            differences[name] = f"{one_line(name)}: it fails in another way."
    if free["unfinished"] != confined["unfinished"]:
        differences["end"] = "A runner comes to its end in only one of the two runs."
    if free["status"] != confined["status"]:
        differences["status"] = f"{free['ending']} Confined: {confined['ending']}"
    if free["counted"] != confined["counted"] and not (was or now):
        counts = f"{free['counted']} tests count, but {confined['counted']} confined."
        differences["count"] = counts
    if confined["denied"] and not free["denied"] and confined["status"] != 0:
        differences["denial"] = "It is denied something that it otherwise has."
    is_unlike = _errors(free["output"]) != _errors(confined["output"])
    if is_unlike and not (differences or has_run_tests(free)):
        differences["output"] = "It fails in another way."
    return differences


def _errors(output: str) -> set[str]:
    """Collect the kinds of error that an output names, which do not vary from run to run."""
    kinds = r"\b(?:\w+Error|E[A-Z_]{4,}|E\d{4}|os error \d+|No such file|not found)\b"
    return set(re.findall(kinds, output))
