"""The end of a run: up to three are measured again, and a confirmed winner stands until beaten."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.evaluators.metric import kept
from branchwise.evaluators.metric.confirm import Confirmation, Standards
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.shortlist import Shortlist
from branchwise.evaluators.metric.significance import LEVEL, WORKTREES
from branchwise.runs.experiment import experiment, leader, standing

log = logging.getLogger("branchwise")
_SHARES = {0: [], 1: [1.0], 2: [0.5, 0.5], 3: [0.5, 0.25, 0.25]}  # of the level


async def choose_winner(
    meter: Meter, standards: Standards, ends: list[Facts], lost: Collection[str]
) -> tuple[Node, Facts]:
    """The best experiment, and its verification. `ends` are the run's earlier ones."""
    run, tree, earlier = meter.run, meter.run.tree, standing(ends)
    champion = tree[earlier["best"]] if earlier else None
    # Until the tree grows, a resume meets the same few again, and their recorded verdicts.
    past = [end.get("verification") or {} for end in ends if end["size"] < len(tree)]
    rejected = {each["id"] for verification in past for each in verification.get("rejected", ())}
    nodes = tree.nodes[earlier["size"] if earlier else 1 :]
    nodes = [node for node in nodes if node.id not in rejected and node.state["commit"] not in lost]
    unit, repository = meter.units().get(SCORE, ""), meter.worktrees.repository
    shortlist = await Shortlist(tree, standards.constraints, unit, repository).among(
        nodes, champion
    )
    run.state.ledger.kept_seconds = 0
    verdicts, late = await _try_in_turn(meter, standards, shortlist)
    failed = {node: facts for node, facts in verdicts.items() if not facts["confirmed"]}
    doubts = [{"id": node.id, "doubt": facts["doubt"]} for node, facts in failed.items()]
    rest: Facts = {"rejected": doubts}
    for node in failed:
        kept.archive_of(run.plan.folder or Path(), node.id).unlink(missing_ok=True)
    if winner := next((node for node in verdicts if node not in failed), None):
        passed_over = tree.objective.best(shortlist[len(verdicts) :])
        if passed_over and tree.objective.better(passed_over.score, winner):
            rest["simpler_than"] = passed_over.id
        return winner, verdicts[winner] | rest
    if earlier and champion:
        return champion, earlier["verification"] | (rest if failed else {})
    best = tree.objective.best(failed) or leader(tree)
    facts = failed.get(best, {"confirmed": False}) | rest
    if late:
        facts["doubt"] = "Time ran out before it could be measured again."
    elif not shortlist and best.id and tree.objective.better(best.score, tree[0]):
        facts["doubt"] = _why_not_tried(best, rejected, standards)
    return best, facts


async def _try_in_turn(
    meter: Meter, standards: Standards, shortlist: list[Node]
) -> tuple[dict[Node, Facts], bool]:
    """Each one's verdict, up to the first that is confirmed; and whether time ran out."""
    verdicts: dict[Node, dict[str, Any]] = {}
    by_worktree = experiment(meter.run.tree[0]).get("by_worktree", False)
    try:
        async with in_time(meter.run):
            for node, share in zip(shortlist, _SHARES[len(shortlist)], strict=True):
                log.info("Measuring experiment %d again, interleaved with the baseline.", node.id)
                confirmation = Confirmation(meter, standards, node)
                facts = verdicts[node] = await confirmation.verdict(LEVEL * share, by_worktree)
                if facts["confirmed"]:
                    break
                by_worktree = by_worktree or facts.get("metric", {}).get("worktrees", 0) > WORKTREES
    except Exhausted:
        return verdicts, True
    return verdicts, False


def _why_not_tried(best: Node, rejected: Collection[int], standards: Standards) -> str:
    if best.id in rejected:
        return "It was measured again before this resume, and not confirmed."
    if standards.constraints.min_gain:
        return "The gain is smaller than --min-gain."
    return "The gain is no more than a rounding error."
