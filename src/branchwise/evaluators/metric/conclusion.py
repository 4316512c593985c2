"""Choose the winner at the end of a search, by measuring up to three finalists again.

A winner that an earlier part of the run confirmed stands until another one is confirmed, or until
the user turns it down.
"""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.evaluators.base import Conclusion
from branchwise.evaluators.metric import kept, wins
from branchwise.evaluators.metric.cases import BY_ORDER, rely_on_order
from branchwise.evaluators.metric.confirm import Confirmation, Standards
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.rounds import Interleaver
from branchwise.evaluators.metric.shortlist import Shortlist
from branchwise.evaluators.metric.significance import LEVEL, WORKTREES, is_steady
from branchwise.repo import runners
from branchwise.report.format import pair
from branchwise.runs.attempt import attempt, standing

log = logging.getLogger("branchwise")
# How the 1% significance level is split among one, two or three finalists.
SHARES = {0: [], 1: [1.0], 2: [0.5, 0.5], 3: [0.5, 0.25, 0.25]}
_MAX_ANCESTORS = 4  # enough to bisect a line of fifteen
_AFTER_THE_RACE = 0.7  # the share of the reserved time that a race must leave
BUILD_IN_SETUP = (
    "--setup sees only the starting commit, so with a build in it, each experiment scores as the"
    " baseline does. Give that command as --build."
)


async def conclude(
    meter: Meter, standards: Standards, finals: "Finals", finalists: list[Node]
) -> Conclusion:
    best, verification = await finals.winner(standards, finalists)
    evidence: Facts = {"verification": verification}
    folder = meter.run.plan.folder or Path()
    previous = next((e["best"] for e in reversed(meter.run.ends) if e.get("kept")), None)
    if not verification["confirmed"]:
        if previous is not None:  # That winner has been turned down.
            kept.put_away(folder, previous)
        return Conclusion(best, False, _warnings_on_no_gain(meter), evidence)
    warnings = _warnings_on_winner(meter, best, verification)
    if standards.keep:
        if (
            previous is not None
            and previous != best.id
            and kept.archive_of(folder, best.id).exists()
        ):
            kept.put_away(folder, previous)
        evidence["kept"] = kept.unpack(folder, best.id)
        if not evidence["kept"]:
            warnings.append("--keep matches no file that the winner's build or metric wrote.")
    return Conclusion(best, True, warnings, evidence)


class Finals:
    """Race the finalists and test the leading ones. No experiment is tested twice."""

    def __init__(self, meter: Meter, interleaver: Interleaver) -> None:
        self._meter, self._run = meter, meter.run
        self._shortlist = Shortlist(meter, interleaver)
        self._verdicts: dict[Node, Facts] = {}

    async def shortlist(
        self, standards: Standards, finalists: list[Node]
    ) -> tuple[list[Node], Node | None]:
        """List those to test, and name the leader if a smaller change has been put before it."""
        return await self._shortlist.among(self._untested(finalists), self._champion(), standards)

    def _champion(self) -> Node | None:
        earlier = standing(self._run.ends, self._run.tree)
        return self._run.tree[earlier["best"]] if earlier else None

    def _untested(self, finalists: list[Node]) -> list[Node]:
        earlier, rejected = standing(self._run.ends, self._run.tree), self._rejected()
        first_new = earlier["size"] if earlier else 1
        return [node for node in finalists if node.id >= first_new and node.id not in rejected]

    async def winner(self, standards: Standards, finalists: list[Node]) -> tuple[Node, Facts]:
        """Return the best experiment, with the record of its verification."""
        run, tree, ledger = self._run, self._run.tree, self._run.state.ledger
        ledger.kept_seconds *= _AFTER_THE_RACE
        shortlist, leader = await self.shortlist(standards, finalists)
        ledger.kept_seconds = 0
        verdicts: dict[Node, Facts] = {}
        try:
            async with in_time(run):
                await self._try_in_turn(standards, shortlist, verdicts)
                await self._try_ancestors(standards, self._untested(finalists), verdicts)
            is_late = False
        except Exhausted:
            is_late = True
        failed = {node: verdict for node, verdict in verdicts.items() if not verdict["confirmed"]}
        others: Facts = {"rejected": [{"id": n.id, "doubt": v["doubt"]} for n, v in failed.items()]}
        for node in failed:
            kept.archive_of(run.plan.folder or Path(), node.id).unlink(missing_ok=True)
        if winner := next((node for node in reversed(verdicts) if node not in failed), None):
            if leader and leader not in verdicts and tree.objective.better(leader.score, winner):
                others["simpler_than"] = leader.id
            return winner, verdicts[winner] | others
        if earlier := standing(run.ends, tree):
            return tree[earlier["best"]], earlier["verification"] | (others if failed else {})
        best = tree.objective.best(failed) or tree.objective.best(tree.nodes[1:]) or tree[0]
        verification = failed.get(best, {"confirmed": False}) | others
        if is_late:
            verification["doubt"] = "Time ran out before it could be measured again."
        elif not shortlist and best.id and tree.objective.better(best.score, tree[0]):
            verification["doubt"] = _why_not_tried(best, self._rejected(), standards)
        return best, verification

    def _rejected(self) -> set[int]:
        """Until the tree grows, a resume meets the same few again, and their recorded verdicts."""
        ends = (end for end in self._run.ends if end["size"] < len(self._run.tree))
        past = (end.get("verification") or {} for end in ends)
        return {each["id"] for verification in past for each in verification.get("rejected", ())}

    async def _try_in_turn(
        self, standards: Standards, shortlist: list[Node], verdicts: dict[Node, Facts]
    ) -> None:
        for node, share in zip(shortlist, SHARES[len(shortlist)], strict=True):
            if await self._is_confirmed(standards, node, share, verdicts):
                return

    async def _try_ancestors(
        self, standards: Standards, nodes: list[Node], verdicts: dict[Node, Facts]
    ) -> None:
        """Bisect the way to a finalist that has gained, but has failed a later check.

        All finalists may hold the one step that is at fault. Since a gain has been shown by now,
        these tests cannot make a run without one look improved.
        """
        gainers = [n for n, each in verdicts.items() if each.get("metric", {}).get("confirmed")]
        if not gainers or any(each["confirmed"] for each in verdicts.values()):
            return
        won = set(wins.wins(self._run.tree)).intersection(nodes) - verdicts.keys()
        is_better, champion = self._run.tree.objective.better, self._champion()
        line = [n for n in gainers[0].path() if n in won and is_better(n.score, champion)]
        for _ in range(_MAX_ANCESTORS):
            if not line:
                return
            middle = len(line) // 2
            is_sound = await self._is_confirmed(standards, line[middle], SHARES[3][-1], verdicts)
            line = line[middle + 1 :] if is_sound else line[:middle]

    async def _is_confirmed(
        self, standards: Standards, node: Node, share: float, verdicts: dict[Node, Facts]
    ) -> bool:
        """Test a node at its share of the level, and add its verdict to those before it."""
        if node not in self._verdicts:
            log.info("Measuring experiment %d again, interleaved with the baseline.", node.id)
            root = attempt(self._run.tree[0])
            by_worktree = root.get("by_worktree", False) or any(
                shows_worktree_noise(each.get("metric", {}), root["samples"])
                for each in verdicts.values()
            )
            confirmation = Confirmation(self._meter, standards, node)
            self._verdicts[node] = await confirmation.verdict(LEVEL * share, by_worktree)
        verdicts[node] = self._verdicts[node]
        return bool(verdicts[node]["confirmed"])


def shows_worktree_noise(result: Facts, baseline: Sequence[float]) -> bool:
    """Check whether a comparison needed more worktrees, or found noise that the baseline hid."""
    is_a_surprise = is_steady(baseline) and not result.get("deterministic", True)
    return is_a_surprise or result.get("worktrees", 0) > WORKTREES


def _why_not_tried(best: Node, rejected: Collection[int], standards: Standards) -> str:
    if best.id in rejected:
        return "It was measured again before this resume, and not confirmed."
    if standards.constraints.min_gain:
        return "The gain is smaller than --min-gain."
    return "The gain is no more than a rounding error."


def _warnings_on_winner(meter: Meter, winner: Node, verification: Facts) -> list[str]:
    warnings = []
    cases = {name: verification.get(name, {}).get("cases", {}) for name in ("metric", "holdout")}
    if any(rely_on_order(each, meter.reader.regex) for each in cases.values()):
        warnings.append(BY_ORDER)
    for name, findings in cases.items():
        for case, finding in findings.items():
            if finding["worse"]:
                change = pair(finding["baseline"], finding["best"])
                warnings.append(f"The {name}'s case {one_line(case)} is worse: {change}.")
    count = max(attempt(winner).get("scores", 1), verification["metric"].get("scores", 1))
    if count > 1 and attempt(meter.run.tree[0]).get("scores") == 1:
        warnings.append(
            f"The winner prints {count} scores where the baseline printed one, and the last"
            " counted. Check that it is the metric's own."
        )
    return warnings


def _warnings_on_no_gain(meter: Meter) -> list[str]:
    if "setup" not in meter.commands or "build" in meter.commands:
        return []
    tree = meter.run.tree
    scores = {node.score for node in tree.nodes[1:]} - {None}
    is_suspect = scores == {tree[0].score} or runners.compiles(meter.commands["setup"])
    return [BUILD_IN_SETUP] if is_suspect else []
