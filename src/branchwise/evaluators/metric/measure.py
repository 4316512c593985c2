"""Build a workspace, run the check and the metric in it, and read what they print."""

from collections.abc import Sequence
from dataclasses import dataclass

from branchwise.engine.masking import without_secrets
from branchwise.engine.text import clip, without_escapes
from branchwise.env.shell import KEPT_OUTPUT
from branchwise.env.workspace import ExecResult, Workspace
from branchwise.evaluators.metric.reading import Reading, failed, with_check
from branchwise.evaluators.metric.scores import NoScore, Reader
from branchwise.evaluators.tests.check import apart, for_pytest
from branchwise.evaluators.tests.counts import tests_passed


@dataclass(frozen=True)
class Measure:
    """The task of taking one reading. The named commands run in order until one fails."""

    reader: Reader
    names: Sequence[str]
    lists_written: bool = False  # also report the files that the commands wrote

    async def __call__(self, workspace: Workspace) -> Reading:
        reading = await self._read_all(workspace)
        if not reading["error"] and (altered := await workspace.altered()):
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
            return await _checked(name, workspace)
        result = await workspace.run(name)
        if not result.ok or name == "profile":
            return _reading(result)
        root, outcome = str(await workspace.seen_root()), result.outcome
        streams = outcome.stdout_text, outcome.stderr_text
        try:
            texts = (text.replace(root, ".") for text in streams)  # A case's name may hold a path.
            return {**_reading(result), **self.reader.read(*texts)}
        except NoScore as error:
            cause = without_secrets(f"The {name} gave no score: {error}.")
            return _reading(result) | {"error": cause}


async def _checked(name: str, workspace: Workspace) -> Reading:
    """Run the user's own tests without any new ones, and then once more with them."""
    hidden, options = await apart(workspace)
    result = await workspace.run(name, for_pytest(options), hidden)
    if result.ok and (hidden or options) and not (together := await workspace.run(name)).ok:
        return _reading(together)
    if not result.ok:
        return _reading(result)
    return _reading(result) | {"tests": tests_passed(without_escapes(result.outcome.output))}


def _reading(result: ExecResult) -> Reading:
    if result.tampered:
        return failed(result.summary) | {"tampered": True}
    return Reading(
        score=None,
        error=None if result.ok else result.summary,
        output=clip(result.text, KEPT_OUTPUT),
        seconds=result.outcome.seconds,
        exceeded=bool(result.outcome.exceeded),
        command=result.name,
        status=result.outcome.code,
    )
