"""Run the user's --profile command, and condense its output before any of that is cut off."""

from dataclasses import dataclass
from typing import NotRequired

from branchwise.engine.text import without_escapes
from branchwise.env.shell import shortened
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.profiling import tables
from branchwise.evaluators.metric.profiling.places import Paths
from branchwise.evaluators.metric.reading import Reading, failed


class Profile(Reading):
    symbols: NotRequired[list[str]]  # of the functions for which its output gives no file


@dataclass(frozen=True)
class RunProfileCommand:
    async def __call__(self, workspace: Workspace) -> Profile:
        result = await workspace.build() or await workspace.run("profile")
        output, symbols = result.text, list[str]()
        if result.ok:
            paths = Paths(await workspace.repository.files(workspace.head), workspace.shell.folder)
            output, symbols = tables.condensed(without_escapes(output), paths)
        if not result.ok or await workspace.accept_altered():
            await workspace.close()  # What it has left there must not affect a reading.
        return Profile(
            score=None,
            error=None if result.ok else result.summary,
            output=shortened(output, not result.ok),
            seconds=result.outcome.seconds,
            symbols=symbols,
        )

    def failed(self, cause: str) -> Profile:
        return Profile(**failed(cause), symbols=[])
