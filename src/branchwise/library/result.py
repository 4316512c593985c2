"""What a search returns."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.budget import Usage
from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Node, Tree


@dataclass(frozen=True, repr=False)
class Result:
    solved: bool
    stop_reason: str
    best: Node | None  # None if nothing could be scored
    tree: Tree
    usage: Usage
    error: str | None  # the traceback of the first exception from a callback
    run_dir: Path | None

    def top(self, count: int = 5) -> list[Node]:
        """The best distinct states, best first."""
        return self.tree.top(count)

    def __repr__(self) -> str:
        nodes, usage = plural(max(0, len(self.tree) - 1), "node"), self.usage
        lines = [f"{'Solved' if self.solved else 'Not solved'} after {nodes} ({self.stop_reason})."]
        if best := self.best:
            lines.append(f"Best: {best.score:g}, at depth {best.depth}: {one_line(best.text)}")
        if usage.calls:
            price = "" if usage.usd is None else f", ${usage.usd:.4f}"
            lines.append(f"Spent: {plural(usage.calls, 'call')}, {usage.tokens:,} tokens{price}")
        if self.error:
            last = one_line(self.error.strip().splitlines()[-1])
            lines.append(f"First error (see .error): {last}")
        if self.run_dir:
            folder = shlex.quote(str(self.run_dir))
            lines.append(f"Report: branchwise show {folder} --html report.html")
        return "\n".join(lines)
