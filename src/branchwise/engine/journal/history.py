"""Read a journal back into its tree, its spending, and the steps that were left open."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, cast

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.journal import upgrade
from branchwise.engine.journal.file import damaged, lines
from branchwise.engine.journal.records import Begin, Call, Facts, Finish, Header
from branchwise.engine.node import Node, from_record
from branchwise.engine.steps import Choice, Step
from branchwise.engine.tree import Tree
from branchwise.engine.values import decode

_CALL = re.compile(rb'{"kind":"(reserve|release|receipt)","step":(?:null|(\d+)),')
_ANSWER = re.compile(rb'"key":"(?:[^"\\]|\\.)*","what":"(?:answer|verdict)",')


class History:
    """All that a journal says, without running any user's code. Empty for a new run."""

    def __init__(self, tree: Tree | None = None, calls: bool = False) -> None:
        self.header = cast(Header, {})  # with the latest resume's terms
        self.tree = Tree() if tree is None else tree
        self.steps: list[Step] = []
        self.events: list[tuple[Step, bool]] = []  # each step as it opens, and as it closes
        self.open: dict[int, Step] = {}
        self.receipts: dict[str, Call] = {}  # those that a resume can still ask for
        self.calls: list[Call] = []  # the receipts of model and agent calls, if asked for
        # With those, what agents were told of their tools' calls, each after so many calls:
        self.answers: list[tuple[int, Call]] = []
        self.calls_before: dict[int, int] = {}  # how many of them came before each step's nodes
        self.notes: list[Facts] = []
        self.end: Facts | None = None
        self.ends: list[Facts] = []  # earlier ones too, each with the tree's `size` at the time
        self.usage = NOTHING
        self.charged = 0
        self.seconds = 0.0
        self.resumed_at = -1.0  # the seconds at the latest resume
        self.latest: dict[int | None, Call] = {}  # the last call of each open step, and of no step
        self.reevaluated: list[int] = []  # a node's id, each time that its outcome was replaced
        self.reserved: dict[str, Call | None] = {}  # each hold's reservation, until it is settled
        self.size = 0  # of the whole lines, in bytes
        self._lines, self._ticks, self._keeps_calls = 0, 0, calls
        self._holds: dict[str, Usage] = {}

    @property
    def records(self) -> int:
        """The number of records read so far, apart from ticks."""
        return self._lines - self._ticks

    def calling_step(self, node: Node) -> int:
        """Return the step whose calls made a node: its own, or that of its conversation."""
        return int((self.steps[node.step].input or {}).get("conversation", node.step))

    @classmethod
    def read(cls, folder: Path, calls: bool = False) -> "History":
        return cls(calls=calls).read_on(folder)

    def read_on(self, folder: Path) -> "History":
        """Take in what has been written since the last reading."""
        # A finished step's record sums up its calls, so their lines need no parsing.
        unparsed: defaultdict[int | None, list[bytes]] = defaultdict(list)
        for line in lines(folder, self.size, self._lines):
            self.size, self._lines = self.size + len(line), self._lines + 1
            try:
                if call := _CALL.match(line):
                    unparsed[int(call[2]) if call[2] else None].append(line)
                    if self._keeps_calls and call[1] == b"receipt" and b',"hold":"' in line:
                        self.calls.append(json.loads(line))
                    elif self._keeps_calls and _ANSWER.match(line, call.end()):
                        self.answers.append((len(self.calls), json.loads(line)))
                elif (finished := self.apply(decode(line.decode()))) is not None:
                    unparsed.pop(finished, None)
            except (ValueError, LookupError, TypeError):
                raise damaged(folder, self._lines) from None
        for owner, pending in unparsed.items():
            if owner is None or owner in self.open:
                for line in pending:
                    self._charge(json.loads(line))
        return self

    def apply(self, record: Any) -> int | None:
        """Take in one record, and return the number of the step that it closes, if any."""
        kind = record["kind"]
        self.seconds = max(self.seconds, record.get("t", 0.0))
        if (kind == "run") == bool(self.header):
            raise ValueError("the header is missing or repeated")
        if kind == "begin":
            self._begin(upgrade.begin(record, self.notes, self.steps))
        elif kind == "finish":
            return self._finish(upgrade.finish(record, self.header))
        elif kind == "run":
            self.header = upgrade.header(record)
            if self.tree.maximize != record["maximize"]:
                self.tree = Tree(record["maximize"], reader=self.tree.reader)
        elif kind == "resume":
            self.header = cast(Header, self.header | record | {"kind": "run"})
            self.end, self.resumed_at = None, record.get("t", 0.0)
        elif kind == "tick":
            self._ticks += 1
        elif kind == "mend":
            self.tree.replace_outcome(record["node"], record["outcome"])
            self.reevaluated.append(record["node"])
        elif kind == "reopen":
            self._reopen(set(record["steps"]))
        elif kind == "note":
            self.notes.append(record)
        elif kind == "end":
            self.end = upgrade.end(record)
            self.ends.append(record | {"size": len(self.tree)})
        return None

    def _begin(self, record: Begin) -> None:
        if record["step"] != len(self.steps):
            raise ValueError("a step is missing")
        parent, action, context = record["choice"]
        choice = Choice(parent, action, tuple(context))
        step = Step(record["step"], choice, record.get("brief"), len(self.notes))
        step.charged = record.get("charged", 0)
        self.charged += step.charged
        self.steps.append(step)
        self.end = None
        self.events.append((step, False))
        self.open[step.number] = step

    def _finish(self, record: Finish) -> int | None:
        step = self.open[record["step"]]
        if record["first"] != len(self.tree.nodes):
            raise ValueError("nodes are missing")
        parent = self.tree.nodes[step.choice.parent] if step.number else None
        nodes = [from_record(parent, node, self.tree.reader) for node in record["nodes"]]
        self.tree.add(nodes, step.number, step.choice.action)
        step.nodes += nodes
        self.calls_before[step.number] = len(self.calls)
        step.stored = len(step.nodes)
        if "cut" in record:
            return None
        self.charged += record["charged"] - step.charged
        step.charged, step.outcome = record["charged"], record.get("outcome", "")
        if "usage" in record:
            self.usage += Usage(**record["usage"]) - step.usage
            step.usage, step.lost = Usage(**record["usage"]), Usage(**record.get("lost", {}))
        self.events.append((step, True))
        del self.open[step.number]
        self.latest.pop(step.number, None)
        return step.number

    def _reopen(self, numbers: set[int]) -> None:
        """Treat these steps, which made no node, as never closed. They keep their `outcome`."""
        self.open.update({number: self.steps[number] for number in sorted(numbers)})
        self.events = [(s, end) for s, end in self.events if not (end and s.number in numbers)]

    def _charge(self, call: Call) -> None:
        """Count a call of an open step, or of no step. One never settled costs its worst case."""
        self.seconds = max(self.seconds, call.get("t", 0.0))
        cost, charged = Usage(**call.get("usage", {})), call.get("charged", 0)
        change = answered = NOTHING
        is_revision = call["kind"] == "reserve" and call["hold"] in self._holds
        if not is_revision:
            self.latest[call["step"]] = call
        if "hold" in call:
            change = cost - self._holds.get(call["hold"], NOTHING)
            self._holds[call["hold"]] = cost
            self.reserved[call["hold"]] = call if call["kind"] == "reserve" else None
        if call["kind"] == "receipt":
            answered = cost
            if usable := upgrade.receipt(call):
                self.receipts[usable["key"]] = usable
        self.usage += change
        self.charged += charged
        if call["step"] is not None:
            step = self.open[call["step"]]
            step.usage += change
            step.lost += change - answered
            step.charged += charged


def receipts_of(folder: Path, steps: Container[int]) -> Iterator[Call]:
    """Read the receipts of these steps, which a `History` skips once a step has closed."""
    for line in lines(folder, 0, 0):
        call = _CALL.match(line)
        if call and call[1] == b"receipt" and call[2] and int(call[2]) in steps:
            yield json.loads(line)


def receipt_under(folder: Path, key: str) -> Call | None:
    """Read the receipt that has this key, whether or not its step has closed."""
    field = b'"key":%b,' % json.dumps(key).encode()
    with contextlib.suppress(OSError):
        for line in lines(folder, 0, 0):
            if field in line and _CALL.match(line) and (call := json.loads(line)).get("key") == key:
                return cast(Call, call)
    return None
