"""Read from a run what its conversations have done, and word that for a new one.

A conversation is one long step of `improve`. Each experiment that its agent measures is a queued
step of its own, whose input names the conversation's step.
"""

from branchwise.code.digest import outcome
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, one_line
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric import wins
from branchwise.runs.attempt import attempt, shortfall, summary

MEASURE = "measure"  # marks the step of an experiment
_MAX_NOTES, _MAX_NOTE = 4, 2000
_MAX_DIFFS, _MAX_DIFF = 3, 3000


def is_conversation(run: Run, step: Step) -> bool:
    """Say whether a step's agent may go on to further experiments. So may one that merges."""
    given = step.input or {}
    has_agent = "idea" in given and given.get("extra") in (None, "merge")
    return has_agent and run.plan.identity["strategy"] == "conversations"


def experiments_of(run: Run, conversation: Step) -> list[Step]:
    return [s for s in run.queued if (s.input or {}).get("conversation") == conversation.number]


def is_kept(tree: Tree, node: Node) -> bool:
    """Say whether an experiment is worth building on. Out of bounds, getting nearer is."""
    if node.score is None or node.parent is None:
        return False
    if not node.parent.feasible:
        return shortfall(node) < shortfall(node.parent)
    return node.feasible and wins.verdict(tree, node) == "better"


def leave_notes(run: Run, conversation: Step, text: str) -> None:
    if text.strip():
        run.state.note("notes", step=conversation.number, text=clip(text.strip(), _MAX_NOTE))


def handover(run: Run, start: Node, with_diffs: bool) -> str:
    """Give the latest notes, and the diffs of the most promising changes that `start` lacks."""
    notes = [note["text"] for note in run.state.notes if note["topic"] == "notes"]
    parts = [f"Notes of an earlier agent:\n{text}" for text in notes[-_MAX_NOTES:]]
    for node in _promising(run.tree, start)[:_MAX_DIFFS] if with_diffs else ():
        title = f"Not in this code: {one_line(summary(node), 240)} ({outcome(node)})"
        parts.append(f"{title}\n{clip(attempt(node).get('diff', ''), _MAX_DIFF)}")
    return "\n\n".join(parts)


def _promising(tree: Tree, start: Node) -> list[Node]:
    """List the experiments outside `start` that may have gained, those that gained most first."""
    lineage = tree.lineage(start)
    own = (n for n in tree if n.also is None and n.duplicate_of is None and n not in lineage)
    gains = {node: wins.gain(tree, node) for node in own if node.feasible}
    return sorted((node for node in gains if gains[node] > 0), key=lambda node: -gains[node])
