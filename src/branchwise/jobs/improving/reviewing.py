"""Review each confirmed winner once, and gather the evidence on its behaviour."""

import logging
from pathlib import Path

from branchwise.code.problem import CodeProblem, LinkedFileChanged
from branchwise.code.review import Reviewer
from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.node import Node
from branchwise.engine.text import as_bytes, one_line
from branchwise.evaluators.behaviour.evaluator import SameBehaviour
from branchwise.evaluators.behaviour.evidence import (
    OPINION,
    Evidence,
    Probe,
    ProbeEvidence,
    Review,
    review_key,
    reviews,
)
from branchwise.models.fitting import TooLong
from branchwise.runs.attempt import attempt

log = logging.getLogger("branchwise")
_MAX_REVIEWS = 4  # until the search makes another experiment


class Reviewing:
    def __init__(
        self, problem: CodeProblem, judge: SameBehaviour, reviewer: Reviewer | str
    ) -> None:
        """In place of a `reviewer`, give the reason why there is none."""
        self._run, self._judge, self._reviewer = problem.run, judge, reviewer
        self._folder = problem.project.policy.folder
        self._outage = ""

    async def finds_difference(self, winner: Node) -> bool:
        """Review the winner, unless that is done or cannot be."""
        state, reviewer = self._run.state, self._reviewer
        if self._review_of(winner) or isinstance(reviewer, str):
            return False
        if sum(each["searched"] == state.ledger.nodes for each in reviews(state)) >= _MAX_REVIEWS:
            return self._give_up(f"{_MAX_REVIEWS} would-be winners had been reviewed already.")
        try:
            async with in_time(self._run):
                review = await reviewer.review(winner)
        except Exhausted:
            return self._give_up("The budget has no room for a review. Resume with a larger one.")
        except (Outage, TooLong) as error:
            self._outage = "" if isinstance(error, TooLong) else one_line(str(error), 300)
            return self._give_up(one_line(str(error), 300))
        if review["doubt"]:
            review["doubt"] = f"{OPINION} {reviewer.name}, which no probe shows: {review['doubt']}"
        state.learn(review_key(winner.id), review)
        if review["linked"]:
            raise LinkedFileChanged(review["linked"])
        return bool(review["difference"])

    def evidence(self, winner: Node | None, checked: Evidence) -> Evidence:
        """Add the reviews to what the evaluator has `checked`, and save the probes as files."""
        own = self._review_of(winner) if winner else None
        probes = [
            self._probe(review, probe, winner)
            for review in reviews(self._run.state)
            if (probe := review["probe"]) and (review["difference"] or review is own)
        ]
        evidence = checked | {"probes": probes}
        if winner is None:
            return evidence
        doubts = [*checked["doubts"], *self._earlier_opinions(winner), own["doubt"] if own else ""]
        doubts += self._run.plan.origin.get("doubts", ())  # since `apply` brings that change too
        if own:
            evidence["review" if own["probe"] else "not_probed"] = (
                own["why_no_probe"] or own["summary"]
            )
        else:
            evidence["not_probed"] = str(self._reviewer)
            if self._outage:
                doubts.append("An outage prevented its review. Resume the run to try again.")
        return evidence | {"doubts": list(dict.fromkeys(filter(None, doubts)))}

    def _review_of(self, node: Node) -> Review | None:
        return self._run.state.learned.get(review_key(node.id))

    def _give_up(self, why: str) -> bool:
        log.info("The winner has had no review. %s", why)
        self._reviewer = why
        return False

    def _earlier_opinions(self, winner: Node) -> list[str]:
        """List the opinions on each earlier winner whose change this one holds."""
        tree, held = self._run.tree, {node.id for node in self._run.tree.lineage(winner)}
        held |= {node.id for node in tree if attempt(node).get("replaces") in held}
        ends = (end for end in self._run.ends if end.get("best") in held)
        doubts = (doubt for end in ends for doubt in end.get("evidence", {}).get("doubts", ()))
        return [doubt for doubt in doubts if doubt.startswith(OPINION)]

    def _probe(self, review: Review, probe: Probe, winner: Node | None) -> ProbeEvidence:
        number, folder = review["node"], f"probes/{review['node']}"
        for path, text in probe["files"].items():
            file = Path(self._run.plan.folder or "", folder, path.removeprefix(self._folder))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(as_bytes(text))
        failed = (n for n in self._run.tree if attempt(n).get("difference") == {"probe": number})
        return ProbeEvidence(
            node=number, command=probe["command"], folder=folder, difference=review["difference"],
            ruled_out=[node.id for node in failed],
            passed=bool(winner and (winner.id == number or self._judge.has_passed(winner, number))),
        )  # fmt: skip
