"""Define the benchmark that an agent writes for a run without --metric, as the run stores it.

Its files are in no experiment's commit. So the run's branches hold only the improvement, and git
cannot collect what a resume needs.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from branchwise.engine.journal.history import History

FOLDER_NAME, TOPIC = "branchwise_benchmark", "benchmark"


@dataclass(frozen=True)
class Benchmark:
    folder: str  # from the repository's top, with a final slash
    commands: Mapping[str, str]  # the metric, and the holdout unless the user gave one
    files: Mapping[str, str]  # the text of each, by its path from the top
    held_out: Mapping[str, str]  # the same, for those that only the holdout sees
    maximize: bool
    written_in: str = ""  # the name of the earlier run from which it is taken, if any

    @classmethod
    def of(cls, history: History) -> "Benchmark | None":
        """Read the benchmark that a run has accepted, or has taken from an earlier run."""
        accepted = (note[TOPIC] for note in history.notes if note["topic"] == TOPIC)
        record = next(accepted, history.header and history.header["identity"].get(TOPIC))
        return cls(**record) if record else None
