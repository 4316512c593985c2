"""Convert a run's nodes and calls to the JSON rows that the page's script reads."""

from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Call
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.text import clip
from branchwise.engine.values import as_text
from branchwise.report import calls
from branchwise.report.causes import Causes, explained
from branchwise.runs.view import View

_MAX_TEXT = 60_000  # characters of any one text but the best result; the journal has the rest
_TEXTS = ("label", "text", "remark", "figures", "branch", "diff", "patch", "output", "reflection")


def fitted(text: object, is_code: bool = False) -> str:
    """Mask and then shorten a text. The other order could leave half of a secret visible."""
    return clip(masked(str(text), is_code), _MAX_TEXT)


class Rows:
    """Hold the rows of a run's nodes and calls. Each is formatted only once."""

    def __init__(self, history: History, view: View) -> None:
        self._history, self._view = history, view
        self.nodes: list[dict[str, Any]] = []
        self.calls: list[dict[str, Any]] = []
        self.causes = Causes()
        self._tokens = [0]  # spent before each call
        self.catch_up()

    def catch_up(self) -> None:
        """Add rows for what the history has read since the last call."""
        for call in self._history.calls[len(self.calls) :]:
            self.calls.append(_call(call))
            self._tokens.append(self._tokens[-1] + Usage(**call["usage"]).tokens)
        self.nodes += map(self._node, self._history.tree.nodes[len(self.nodes) :])

    def _node(self, node: Node) -> dict[str, Any]:
        shown = self._view.node(node)
        texts = {name: getattr(shown, name) for name in _TEXTS}
        texts["error"] = node.error and explained(node.error, shown.output)
        texts["feedback"] = as_text(node.feedback)
        code = ("diff", "patch", "text") if self._view.state_is_code else ("diff", "patch")
        optional = {
            "also": node.also,
            "reward": shown.reward,
            "breaks": None if node.feasible else True,
            "cause": self.causes.add(shown.cause) if shown.cause and node.id else None,
            "tokens": self._tokens[self._history.calls_before[node.step]] or None,
            "metrics": _named(node.metrics),
            "cases": _named(node.cases),
        }
        return (
            {"parent": node.parent.id if node.parent else -1, "score": node.score}
            | {"step": self._history.calling_step(node)}
            | {name: fitted(text, name in code) for name, text in texts.items() if text}
            | {name: value for name, value in optional.items() if value is not None}
        )


def _named(values: dict[str, float] | None) -> list[tuple[str, float]] | None:
    """Return values as pairs, since JavaScript objects reorder some keys and reserve others."""
    return [(fitted(name), value) for name, value in values.items()] if values else None


def _call(call: Call) -> dict[str, Any]:
    texts = {
        "title": calls.title(call),
        "tools": calls.tools(call),
        "prompt": call["request"]["prompt"],
        "reply": calls.reply(call),
    }
    return {"step": call["step"] or 0} | {name: fitted(text) for name, text in texts.items()}
