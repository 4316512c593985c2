"""Build a workspace, run the check and the metric in it, and read what they print."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from branchwise.engine.masking import without_secrets
from branchwise.engine.text import without_escapes
from branchwise.env.shell import shortened
from branchwise.env.workspace import ExecResult, Workspace
from branchwise.evaluators.metric.reading import Reading, failed, with_check
from branchwise.evaluators.metric.scores import NoScore, Reader
from branchwise.evaluators.metric.stopping import EarlyStop
from branchwise.evaluators.tests.check import TestRun, apart, for_pytest, has_run_tests, observed
from branchwise.evaluators.tests.counts import tests_passed
from branchwise.evaluators.tests.recording import Recorder
from branchwise.evaluators.tests.scoring import Scorer, TestResults


@dataclass(frozen=True)
class Measure:
    """The task of taking one reading. The named commands run in order until one fails."""

    reader: Reader
    names: Sequence[str]
    lists_written: bool = False  # also report the files that the commands wrote
    start: TestRun | None = None  # the baseline's check, whose tests a later one must have too
    early_stop: EarlyStop | None = None
    variables: Mapping[str, str] = field(default_factory=dict)  # that name its GPU

    async def __call__(self, workspace: Workspace) -> Reading:
        reading = await self._read_all(workspace)
        if not reading["error"] and (altered := await workspace.accept_altered()):
            reading["altered"] = altered
        if self.lists_written:
            reading["rewritten"] = list(await workspace.dirty_files())
        if reading.get("tampered"):  # Whatever runs here next needs the script back.
            await workspace.close()
        return reading

    def failed(self, cause: str) -> Reading:
        return failed(cause)

    async def _read_all(self, workspace: Workspace) -> Reading:
        if failure := await workspace.build():
            return _reading(failure)
        check = None
        for name in self.names[:-1]:
            if (check := await self._read(name, workspace))["error"]:
                return check
        return with_check(check, await self._read(self.names[-1], workspace))

    async def _read(self, name: str, workspace: Workspace) -> Reading:
        if name.endswith("check"):
            return await _checked(name, workspace, self.start, self.variables)
        if not (self.early_stop and name == "metric"):
            return await self._scored(await workspace.run(name, self.variables), workspace)
        result, curve, cause = await self.early_stop.run(workspace, self.variables)
        if cause and not result.tampered:
            return _reading(result) | {"error": cause, "stopped": True}
        reading = await self._scored(result, workspace)
        return reading | {"curve": curve} if curve and not reading["error"] else reading

    async def _scored(self, result: ExecResult, workspace: Workspace) -> Reading:
        if not result.ok:
            return _reading(result)
        root, outcome = str(await workspace.seen_root()), result.outcome
        streams = outcome.stdout_text, outcome.stderr_text
        try:
            texts = (text.replace(root, ".") for text in streams)  # A case's name may hold a path.
            return {**_reading(result), **self.reader.read(*texts)}
        except NoScore as error:
            cause = without_secrets(f"The {result.name} gave no score: {error}.")
            return _reading(result) | {"error": cause, "output": shortened(result.text, True)}


async def _checked(
    name: str, workspace: Workspace, start: TestRun | None, given: Mapping[str, str]
) -> Reading:
    """Run the user's own tests without any new ones, and then once more with them."""
    hidden, options = await apart(workspace)
    reading, test_run = await _own_tests(name, workspace, hidden, options, given)
    if reading["error"]:
        return reading
    if (hidden or options) and not (together := await workspace.run(name, given)).ok:
        return _reading(together)
    if name == "check" and start:
        reading["objection"] = await _objection(workspace, start, test_run, given)
    elif name == "check" and workspace.head == workspace.shell.base:
        reading["test_run"] = test_run
    return reading


async def _own_tests(
    name: str, workspace: Workspace, hidden: list[str], options: list[str], given: Mapping[str, str]
) -> tuple[Reading, TestRun]:
    shell, variables = workspace.shell, {**given, **for_pytest(options)}
    recorder = await Recorder.installed(workspace, shell.commands[name])
    variables |= recorder.variables(await workspace.variables() | variables)
    result = await workspace.run(name, variables, hidden)
    test_run = observed(result, recorder.read(result.text), await workspace.seen_root(), shell)
    printed = tests_passed(without_escapes(result.outcome.output))
    reported = list((test_run["tests"] or {}).values()).count("passed")
    return _reading(result) | {"tests": printed or reported}, test_run


async def _objection(
    workspace: Workspace, start: TestRun, test_run: TestRun, given: Mapping[str, str]
) -> str:
    """Say why a check that exits 0 has not run what the baseline's did, which also exited 0."""
    patch = await workspace.repository.patch(workspace.shell.base, workspace.head)
    # The user has accepted whatever was amiss in the baseline's own run.
    amiss = {n for n, status in (start["tests"] or {}).items() if status in ("failed", "unloaded")}

    def scored(test_run: TestRun) -> TestResults:
        was, now = (_without(each, amiss, start["unfinished"]) for each in (start, test_run))
        scorer = Scorer(was, has_run_tests(was), lambda path: False)
        return scorer(now | {"output": ""}, patch, is_fresh=True)

    if (results := scored(test_run))["cause"] == "exited":
        # Where it has run before, a check may print less because it has less to build.
        fresh = workspace.environment.open(workspace.head, fresh=True)
        if not await fresh.build():
            results = scored((await _own_tests("check", fresh, *await apart(fresh), given))[1])
        await fresh.close()
    return results["feedback"] if results["cause"] else ""


def _without(test_run: TestRun, names: set[str], runners: list[str]) -> TestRun:
    tests = {n: status for n, status in (test_run["tests"] or {}).items() if n not in names}
    unfinished = [runner for runner in test_run["unfinished"] if runner not in runners]
    return test_run | {"tests": tests or None, "unfinished": unfinished}


def _reading(result: ExecResult) -> Reading:
    if result.tampered:
        return failed(result.summary) | {"tampered": True}
    return Reading(
        score=None,
        error=None if result.ok else result.summary,
        output=shortened(result.text, not result.ok),
        seconds=result.outcome.seconds,
        exceeded=bool(result.outcome.exceeded),
        command=result.name,
        status=result.outcome.code,
    )
