"""A stored run, finished or still going, and its result as JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError
from branchwise.engine.journal import file as journal
from branchwise.engine.journal.history import History, Record
from branchwise.engine.tree import Node


@dataclass(frozen=True)
class Stored:
    folder: Path
    history: History
    end: Record  # made up for a run that has none

    @classmethod
    def read(cls, folder: Path, calls: bool = False) -> "Stored":
        try:
            running = journal.is_running(folder)
            history = History.read(folder, calls)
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
    def identity(self) -> Record:
        return dict(self.history.header["identity"])

    @property
    def status(self) -> str:
        return str(self.end["status"])

    @property
    def nodes(self) -> int:
        return max(0, len(self.history.tree) - 1)

    @property
    def usage(self) -> Usage:
        return Usage(**self.end["usage"]) if "usage" in self.end else self.history.usage

    @property
    def best(self) -> Node | None:
        tree = self.history.tree
        return tree.best if self.end.get("best") is None else tree[self.end["best"]]

    @property
    def objective(self) -> str:
        identity = self.identity
        return str(identity.get("task") or identity.get("objective") or "")

    def result(self) -> dict[str, Any]:
        """What `--json` prints."""
        result = {
            "status": self.status,
            "stop_reason": self.end["stop_reason"],
            "run_dir": str(self.folder),
            "job": self.job,
            "nodes": self.nodes,
            "best": self._described(self.best),
            "usage": self.usage.summary(),
        }
        if self.job == "improve":
            tree = self.history.tree
            result["baseline"] = {"score": tree[0].score if len(tree) else None}
        extras = ("error", "agreement", "verification", "rows", "left_out")
        return result | {name: self.end[name] for name in extras if name in self.end}

    def _described(self, node: Node | None) -> dict[str, Any] | None:
        if node is None:
            return None
        described = {"id": node.id, "score": node.score}
        if self.job == "improve":
            return described | {"branch": node.state["branch"], "commit": node.state["commit"]}
        return described | {"code" if self.job == "solve" else "state": node.state}
