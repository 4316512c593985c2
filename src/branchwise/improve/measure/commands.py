"""The user's commands, with the way to read a score from them."""

from dataclasses import dataclass, field
from pathlib import Path

from branchwise.engine.text import without_secrets
from branchwise.improve.measure.scores import NoScore, Reader
from branchwise.repo.shell import Reading, Shell


@dataclass(frozen=True)
class Commands(Shell):
    reader: Reader = field(default_factory=Reader)

    async def read(self, name: str, root: Path) -> Reading:
        outcome, reading = await self.run(name, root)
        if outcome is not None and outcome.ok:
            texts = (stream.decode(errors="replace") for stream in (outcome.stdout, outcome.stderr))
            try:
                reading.update({"score": self.reader.score(*texts), "error": None})
            except NoScore as error:
                reading["error"] = without_secrets(f"The {name} gave no score: {error}.")
        return reading
