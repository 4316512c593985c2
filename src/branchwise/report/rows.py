"""Convert a run's nodes and calls to the JSON rows that the page's script reads."""

from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.journal.history import History
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.text import clip, clip_diff
from branchwise.engine.values import as_text
from branchwise.report.causes import Causes, explained
from branchwise.report.conversations import Conversations
from branchwise.runs.attempt import MAX_PATCH
from branchwise.runs.view import Shown, View

_MAX_TEXT = 60_000  # characters of any one text but the best result; the journal has the rest
_MAX_PATCHES = 10_000_000  # characters, of the longer patches that a page holds whole for download
_PASSED = "exited with status 0"
_TEXTS = ("label", "text", "remark", "figures", "branch", "diff", "output", "reflection")


def fitted(text: object, is_code: bool = False) -> str:
    """Mask and then shorten a text. The other order could leave half of a secret visible."""
    return clip(masked(str(text), is_code), _MAX_TEXT)


class Rows:
    """Hold the rows of a run's nodes and calls. Only new and changed ones are formatted."""

    def __init__(self, history: History, view: View) -> None:
        self._history, self._view = history, view
        self.nodes: list[dict[str, Any]] = []
        self.calls: list[dict[str, Any]] = []
        self.causes, self.reevaluations = Causes(), len(history.reevaluated)
        self._conversations = Conversations(history)
        self._tokens = [0]  # spent before each call
        self._room_for_patches = _MAX_PATCHES
        self.catch_up()

    def catch_up(self) -> None:
        """Add rows for what the history has read since the last call."""
        for row in self._conversations.new_rows():
            self.calls.append({k: fitted(v) if type(v) is str else v for k, v in row.items()})
        for call in self._history.calls[len(self._tokens) - 1 :]:
            self._tokens.append(self._tokens[-1] + Usage(**call["usage"]).tokens)
        self.nodes += map(self._node, self._history.tree.nodes[len(self.nodes) :])
        for number in self._history.reevaluated[self.reevaluations :]:
            if "cause" in self.nodes[number]:
                self.causes.remove(self.nodes[number]["cause"])
            self.nodes[number] = self._node(self._history.tree[number])
            self.reevaluations += 1

    def changed_since(self, reevaluations: int, nodes: int) -> dict[int, dict[str, Any]]:
        """Return, by id, the rows that are outdated on a page which has seen these counts."""
        numbers = self._history.reevaluated[reevaluations:]
        return {number: self.nodes[number] for number in numbers if number < nodes}

    def _node(self, node: Node) -> dict[str, Any]:
        shown = self._view.node(node)
        texts = {name: getattr(shown, name) for name in _TEXTS}
        texts["error"] = node.error and explained(node.error, shown.output)
        texts["feedback"] = as_text(node.feedback)
        texts["failure"] = "" if node.error else _failure(texts["feedback"], shown)
        code = ("diff", "text") if self._view.state_is_code else ("diff",)
        optional = {
            "also": node.also,
            "reward": shown.reward,
            "breaks": None if node.feasible else True,
            "cause": self.causes.add(shown.cause) if shown.cause and node.id else None,
            "tokens": self._tokens[self._history.calls_before[node.step]] or None,
            "metrics": _named(node.metrics),
            "cases": _named(node.cases),
            "commit": node.state["commit"][:12] if shown.branch else None,
            "patch": self._patch(shown.patch) or None,
            "experiment": self._experiment(node),
        }
        return (
            {"parent": node.parent.id if node.parent else -1, "score": node.score}
            | {"step": self._history.calling_step(node)}
            | {name: fitted(text, name in code) for name, text in texts.items() if text}
            | {name: value for name, value in optional.items() if value is not None}
        )

    def _patch(self, patch: str) -> str:
        """Keep a long patch whole while the page has room, unless it has been cut already."""
        patch = masked(patch, is_code=True)
        if _MAX_TEXT < len(patch) < min(MAX_PATCH, self._room_for_patches):
            self._room_for_patches -= len(patch)
            return patch
        return clip_diff(patch, _MAX_TEXT)

    def _experiment(self, node: Node) -> dict[str, int] | None:
        """Say which measurement of its conversation a node is, and how many calls came before."""
        step_input = self._history.steps[node.step].input or {}
        if "conversation" not in step_input:
            return None
        return {"measured": step_input["call"], "after": self._history.calls_before[node.step]}


def _failure(feedback: str, shown: Shown) -> str:
    """Find the failing lines of a check that has failed, and has still given a score."""
    ending = feedback.partition("\n")[0]
    lines = explained(ending, shown.output)
    return "" if lines == ending or _PASSED in ending else lines


def _named(values: dict[str, float] | None) -> list[tuple[str, float]] | None:
    """Return values as pairs, since JavaScript objects reorder some keys and reserve others."""
    return [(fitted(name), value) for name, value in values.items()] if values else None
