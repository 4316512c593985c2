"""The user's commands, with the way to read what they print."""

from dataclasses import dataclass, field
from pathlib import Path

from branchwise.engine.masking import without_secrets
from branchwise.engine.text import without_escapes
from branchwise.env.shell import Reading, Shell
from branchwise.evaluators.metric.scores import NoScore, Reader
from branchwise.repo.runners import tests_passed


@dataclass(frozen=True)
class Commands(Shell):
    reader: Reader = field(default_factory=Reader)

    async def read(self, name: str, root: Path) -> Reading:
        """A check that passes, or a profile, has neither an error nor a score."""
        outcome, reading = await self.run(name, root)
        if outcome is None or not outcome.ok:
            return reading
        if name == "profile":
            return reading | {"error": None}
        if name.endswith("check"):
            tests = tests_passed(without_escapes(outcome.output))
            return reading | {"error": None, "tests": tests}
        streams = (stream.decode(errors="replace") for stream in (outcome.stdout, outcome.stderr))
        texts = (text.replace(str(root), ".") for text in streams)  # a case's name may hold a path
        try:
            return {**reading, **self.reader.read(*texts), "error": None}
        except NoScore as error:
            return reading | {"error": without_secrets(f"The {name} gave no score: {error}.")}
