"""Read a stored run, finished or still running, for commands and reports."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import is_running
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.runs.folders import project_of

SUCCESSES = ("improved", "solved", "self_tested")


@dataclass(frozen=True)
class Stored:
    """Hold a run as it was read from its journal."""

    folder: Path
    history: History
    end: Facts  # the end record, or a stand-in if the run was killed or is still running

    @classmethod
    def read(cls, folder: Path, history: History | None = None) -> "Stored":
        """Read a run. Pass the `history` of an earlier read to parse only the new records."""
        try:
            running = is_running(folder)
            history = (history or History()).read_on(folder)
        except OSError as error:
            raise InputError(f"Cannot read the run in {folder}: {error.strerror}.") from None
        if not history.header:
            raise InputError(f"The run in {folder} was stopped before it began. Start it again.")
        unended = {"status": "interrupted", "stop_reason": "killed"}
        if running:
            unended = {"status": "running", "stop_reason": "running"}
        return cls(folder, history, history.end or unended)

    @property
    def job(self) -> str:
        return str(self.history.header["job"])

    @property
    def identity(self) -> Facts:
        return dict(self.history.header["identity"])

    @property
    def sandbox(self) -> str | None:
        """Name the sandbox of the latest start or resume. A search of the library has none."""
        name: str | None = (self.identity | self.history.header["config"]).get("confined_by")
        return name

    @property
    def status(self) -> str:
        return str(self.end["status"])

    @property
    def is_success(self) -> bool:
        return self.status in SUCCESSES

    @property
    def nodes(self) -> int:
        return max(0, len(self.history.tree) - 1)

    @property
    def usage(self) -> Usage:
        return Usage(**self.end["usage"]) if "usage" in self.end else self.history.usage

    @property
    def in_progress(self) -> Usage:
        """Return the part of `usage` that is reserved for calls which are under way."""
        history, total = self.history, NOTHING
        for call in filter(None, history.reserved.values()) if self.status == "running" else ():
            is_open = call["step"] is None or call["step"] in history.open
            if is_open and call["t"] > history.resumed_at:
                total += Usage(**call["usage"])
        return total

    @property
    def learned(self) -> Facts:
        """Return the latest value of all that the run has stored under a name."""
        return {n["name"]: n["value"] for n in self.history.notes if n["topic"] == "learned"}

    @property
    def best(self) -> Node | None:
        tree = self.history.tree
        return tree.best if self.end.get("best") is None else tree[self.end["best"]]

    @property
    def objective(self) -> str:
        identity = self.identity
        return str(identity.get("task") or identity.get("objective") or "")

    @property
    def title(self) -> str:
        """Return the first paragraph of the objective, which for an issue is its title."""
        return re.split(r"\n\s*\n", self.objective.strip().lstrip("# "), maxsplit=1)[0]

    def as_won_by(self, node: Node) -> "Stored | None":
        """Return the run as it last ended with this node as its result, if it ever did."""
        ends = (end for end in reversed(self.history.ends) if end["status"] in SUCCESSES)
        return next((replace(self, end=end) for end in ends if end.get("best") == node.id), None)

    def node(self, number: str) -> Node:
        """Look up a node by the id that a user typed."""
        tree = self.history.tree
        if not number.isdecimal() or len(number) > 18 or int(number) >= len(tree):
            ids = f"0 to {len(tree) - 1}" if len(tree) else "none yet"
            raise InputError(f"The run has no node {number!r}. Its node ids are: {ids}.")
        return tree[int(number)]

    def moved(self, path: Path) -> Path:
        """Return where a stored path is now, if it was moved or copied along with the run."""
        new = self.folder.resolve()
        old = Path(self.history.header.get("run_dir", new))
        old_project, new_project, with_project = project_of(old), project_of(new), False
        if old_project and new_project:
            old, new, with_project = old_project, new_project, True
        while not with_project and old.name == new.name and old != new:
            old, new = old.parent, new.parent
        there = new / path.relative_to(old) if path.is_relative_to(old) else path
        return there if (there.parent if with_project else there).exists() else path
