"""Read from a task's run how far it has come, for the schedule."""

from collections.abc import Sequence

from branchwise.jobs.solving.queue.schedule import Standing
from branchwise.runs.rejections import rejected_nodes, rejections
from branchwise.runs.stored import Stored


def standing_of(run: Stored | None, ignored_tests: Sequence[str]) -> Standing:
    if run is None:
        return Standing()
    history, rejected = run.history, rejected_nodes(run)
    scores = [
        0.0 if rejected.keys() & {node.id, node.duplicate_of} else node.score or 0.0
        for node in history.tree
    ] or [0.0]
    start, best = scores[0], max(scores)
    return Standing(
        begun=history.charged,
        finished=history.charged - sum(step.charged for step in history.open.values()),
        usage=run.usage,
        seconds=history.seconds,
        progress=(best - start) / (1 - start) if best > start else 0.0,
        misses=len(scores) - 1 - scores.index(best),
        lacks_verdict=run.status in ("interrupted", "failed"),
        is_done=_is_done(run, ignored_tests),
    )


def _is_done(run: Stored, ignored_tests: Sequence[str]) -> bool:
    """Say whether the search has come to its own end, and nothing has happened to reopen it."""
    history = run.history
    if run.end["stop_reason"] not in ("goal", "pinned", "exhausted"):
        return False
    learned = {n["name"]: n["value"] for n in history.notes if n["topic"] == "learned"}
    is_postponed = learned.get(f"postponed {len(rejections(history.notes))}")
    is_turned_down = run.end.get("best") in rejected_nodes(run)
    has_new_rules = history.header["config"].get("ignore_test", []) != [*ignored_tests]
    return not (is_postponed or is_turned_down or has_new_rules)
