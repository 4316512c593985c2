"""A journal read back: the tree, the spending, and what was left open."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.journal import file as journal
from branchwise.engine.steps import Choice, Step
from branchwise.engine.tree import Tree, from_record
from branchwise.engine.values import decode

Record = dict[str, Any]
_CALL = b'{"kind":"re'  # reserve, release, receipt; also resume, which has no step
_STEP = slice(len(b'{"kind":"receipt"'), len(b'{"kind":"receipt","step":'))


class History:
    """All that a journal says, without running any user's code. Empty for a new run."""

    def __init__(self, maximize: bool = True) -> None:
        self.header: Record = {}  # with the latest resume's settings
        self.tree = Tree(maximize)
        self.steps: list[Step] = []
        self.events: list[tuple[Step, bool]] = []  # each step as it opens, and as it closes
        self.open: dict[int, Step] = {}
        self.receipts: dict[str, Record] = {}  # those that a resume can still ask for
        self.calls: list[Record] = []  # the receipts of model and agent calls, if asked for
        self.calls_before: dict[int, int] = {}  # how many of them came before each step's nodes
        self.notes: list[Record] = []
        self.end: Record | None = None
        self.usage = NOTHING
        self.charged = 0
        self.seconds = 0.0
        self.size = 0  # of the whole lines, in bytes

    @classmethod
    def read(cls, folder: Path, calls: bool = False) -> "History":
        history = cls()
        # A finished step's record sums up its calls, so their lines need no parsing.
        unparsed: defaultdict[int | None, list[bytes]] = defaultdict(list)
        for number, line in enumerate(journal.lines(folder), 1):
            history.size += len(line)
            try:
                if line.startswith(_CALL) and line[_STEP] == b',"step":':
                    step = line[_STEP.stop : line.index(b",", _STEP.stop)]
                    unparsed[None if step == b"null" else int(step)].append(line)
                    if calls and line.startswith(b'{"kind":"receipt"') and b',"hold":"' in line:
                        history.calls.append(json.loads(line))
                elif (finished := history._apply(decode(line.decode()))) is not None:
                    unparsed.pop(finished, None)
            except (ValueError, LookupError, TypeError):
                raise journal.damaged(folder, number) from None
        for owner, pending in unparsed.items():
            if owner is None or owner in history.open:
                history._restore(owner, [json.loads(line) for line in pending])
        return history

    def _apply(self, record: Record) -> int | None:
        """Take in one record. Returns the number of the step that it closes, if any."""
        kind = record["kind"]
        self.seconds = record.get("t", self.seconds)
        if (kind == "run") == bool(self.header):
            raise ValueError("the header is missing or repeated")
        if kind == "begin":
            self._begin(record)
        elif kind == "finish":
            return self._finish(record)
        elif kind == "run":
            self.header, self.tree = record, Tree(record["maximize"])
        elif kind == "resume":
            self.header |= {name: record[name] for name in ("budget", "config")}
            self.end = None
        elif kind == "note":
            self.notes.append(record)
        elif kind == "end":
            self.end = record
        return None

    def _begin(self, record: Record) -> None:
        if record["step"] != len(self.steps):
            raise ValueError("a step is missing")
        parent, action, context = record["choice"]
        step = Step(record["step"], Choice(parent, action, tuple(context)), record.get("brief"))
        step.charged = record.get("charged", 0)
        self.charged += step.charged
        self.steps.append(step)
        self.end = None
        self.events.append((step, False))
        self.open[step.number] = step

    def _finish(self, record: Record) -> int | None:
        step = self.open[record["step"]]
        if record["first"] != len(self.tree.nodes):
            raise ValueError("nodes are missing")
        parent = self.tree.nodes[step.choice.parent] if step.number else None
        nodes = [from_record(parent, node) for node in record["nodes"]]
        self.tree.add(nodes, step.number, step.choice.action)
        step.nodes += nodes
        self.calls_before[step.number] = len(self.calls)
        step.stored = len(step.nodes)
        if "cut" in record:
            return None
        self.charged += record["charged"] - step.charged
        step.charged, step.outcome = record["charged"], record.get("outcome", "")
        if "usage" in record:
            step.usage, step.lost = Usage(**record["usage"]), Usage(**record.get("lost", {}))
            self.usage += step.usage
        self.events.append((step, True))
        del self.open[step.number]
        return step.number

    def _restore(self, owner: int | None, records: list[Record]) -> None:
        """Charge the calls of an open step, or of no step. One never settled costs its worst."""
        costs: dict[str, Usage] = {}
        charged, answered = 0, NOTHING
        for record in records:
            self.seconds = max(self.seconds, record.get("t", 0.0))
            if "hold" in record:
                costs[record["hold"]] = Usage(**record["usage"])
            if record["kind"] == "receipt":
                self.receipts[record["key"]] = record
                charged += record.get("charged", 0)
                answered += Usage(**record.get("usage", {}))
        usage = sum(costs.values(), NOTHING)
        self.usage += usage
        self.charged += charged
        if owner is not None:
            self.open[owner].usage, self.open[owner].lost = usage, usage - answered
            self.open[owner].charged += charged
