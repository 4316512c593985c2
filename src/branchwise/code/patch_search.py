"""Steer `solve --check` between attempts: compare them, look again at the best, and decide to stop.

A strategy still chooses the ordinary attempts. This takes over only to follow up a reviewer's test.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from branchwise.code import tiebreak
from branchwise.code.patch_steps import FOLLOW_UP, PatchInput
from branchwise.code.problem import CodeProblem
from branchwise.code.second_look import SecondLook
from branchwise.engine.budget import Usage
from branchwise.engine.drive import drive, in_time
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Planner, Policy, Step
from branchwise.engine.text import one_line
from branchwise.engine.tree import Tree
from branchwise.evaluators.patches.selection import Selection
from branchwise.models.client import Client, UnusableReply
from branchwise.models.fitting import TooLong

log = logging.getLogger("branchwise")
_MAX_REVIEWS = 2  # of the first winner, and of the patch that takes its place
_MAX_FOLLOW_UPS = 2  # attempts at one reviewer's test
_NO_TIEBREAK, _NO_LOOK = "No model has broken the tie", "The patch has had no second look"


class PatchSearch(Policy, Planner):
    def __init__(
        self,
        problem: CodeProblem,
        selection: Selection,
        strategy: Callable[[], Policy],
        second_look: SecondLook,
        arbiter: Client | None,
        candidates: int | None,
        max_attempts: int | None = None,
    ) -> None:
        """`strategy` is called once the baseline is known. `arbiter` is the model for ties.

        After `max_attempts` the search stops as "queued". Unlike a budget of nodes, that does not
        say that no attempt can follow, so it changes none of the search's decisions.
        """
        self._max_attempts, self._is_queued = max_attempts, False
        self._problem, self._selection, self._run = problem, selection, problem.run
        self._make_strategy, self._second_look = strategy, second_look
        self._arbiter, self._candidates = arbiter, candidates
        self._judged = 0  # nodes of the tree
        self._round = selection.round
        self._input = PatchInput()
        self._can_review = bool(second_look.models)
        last = self._run.ends[-1] if self._run.ends else {}
        if (
            last.get("stop_reason") == "goal"
            and last["best"]
            and last.get("round", 0) == self._round
            and not selection.postponed
        ):
            self._stop("goal")  # Nothing more is spent on a result that stands.

    async def run(self) -> str:
        """Search, and return the stop reason. After a budget's end, judge the last attempts too."""
        reason = await drive(self._run, self._problem, self)
        if self._run.tree.nodes and not self._problem.stop_reason:
            with contextlib.suppress(Exhausted):
                async with in_time(self._run):
                    await self.plan()
                    await self._selection.confirm_leader()
                    await self._break_tie()
        return self._problem.stop_reason or ("queued" if self._is_queued else reason)

    def start(self, tree: Tree) -> None:
        self._strategy = self._make_strategy()
        self._strategy.start(tree)

    def opened(self, choice: Choice) -> None:
        if choice.action != FOLLOW_UP:
            self._strategy.opened(choice)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        if choice.action != FOLLOW_UP:
            self._strategy.closed(choice, nodes, usage)

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if self.due():
            return None
        if self._max_attempts is not None and self._run.state.ledger.nodes >= self._max_attempts:
            self._is_queued = True
            return None
        if finding := self._open_finding():
            return self._follow_up(finding)
        if (choice := self._strategy.choose(tree, rng)) is None:
            return None
        rows = self._selection.table().rows
        # Attempts that may be compared with the next one are kept from it.
        rivals = {row.node for row in rows if not (row.regressions or row.fault)}
        self._input = PatchInput(
            refused={str(row.node): row.fault for row in rows if row.fault},
            continues=all(node.parent is not tree[choice.parent] for node in tree),
        )
        return choice._replace(context=tuple(n for n in choice.context if n not in rivals))

    def step_input(self) -> dict[str, Any]:
        ledger = self._run.state.ledger
        has_fallback = ledger.budget.nodes is None or ledger.nodes + 1 < ledger.budget.nodes
        return {**self._input, "round": self._selection.round, "has_fallback": has_fallback}

    def due(self) -> bool:
        return (self._judged, self._round) != (len(self._run.tree), self._selection.round)

    async def plan(self) -> None:
        """Compare the attempts so far, and end the search if there is no reason to go on."""
        selection, seen = self._selection, (len(self._run.tree), self._selection.round)
        await self._compare()
        while self._has_enough() and not self._open_finding() and await self._look_again():
            await self._compare()
        self._judged, self._round = seen
        if self._has_enough() and not self._open_finding():
            self._stop("goal")
        elif selection.table().is_blocked(self._reported()):
            self._stop("pinned")

    def _reported(self) -> set[int]:
        """Collect the attempts that were known when an earlier search stopped for a pinned test."""
        ends = (end for end in self._run.ends if end["stop_reason"] == "pinned")
        return {patch["node"] for end in ends for patch in end["evidence"]["patches"]}

    def _stop(self, reason: str) -> None:
        self._problem.stop_reason = self._problem.stop_reason or reason

    async def _compare(self) -> None:
        await self._selection.update(self._problem.finalists())
        # When time runs out nothing more can be confirmed, so there it is not put off.
        if self._has_enough() or self._run.plan.budget.seconds is not None:
            await self._selection.confirm_leader()
        if self._has_enough():
            await self._break_tie()

    def _has_enough(self) -> bool:
        table = self._selection.table()
        if self._selection.reviews or not (self._candidates or table.needs_test):
            return bool(table.passing)
        return len(table.passing) >= self._candidates if self._candidates else table.is_settled

    async def _break_tie(self) -> None:
        selection, table = self._selection, self._selection.table()
        if self._arbiter and table.tied and table.preferred not in [r.node for r in table.tied]:
            with self._optional(_NO_TIEBREAK):
                task = self._second_look.task
                selection.prefer(
                    await tiebreak.preferred(selection, self._arbiter, task, table.tied)
                )
            await selection.confirm_leader()
        else:
            selection.set_postponed(_NO_TIEBREAK, False)

    async def _look_again(self) -> bool:
        """Review the winner if that is due and can be paid for. Say whether a test was found."""
        selection, winner = self._selection, self._selection.winner()
        if not (winner and self._can_review):
            return False
        patch, reviews = selection.patches[winner[0].node], selection.reviews
        if len(reviews) >= _MAX_REVIEWS or any(each["node"] == patch.node.id for each in reviews):
            selection.set_postponed(_NO_LOOK, False)
            return False
        with self._optional(_NO_LOOK):
            self._run.state.ledger.check()  # There must be room for an attempt at what it finds.
            review = await self._second_look.at(patch, await selection.returned(*winner))
            self._problem.note_damage(review["linked"])
            selection.add_review(review)
            return bool(review["test"])
        self._can_review = False
        return False

    @contextlib.contextmanager
    def _optional(self, consequence: str) -> Iterator[None]:
        """Keep a result that has been earned, though a model cannot be asked about it.

        What an outage prevents is a doubt of the result, until a resume has done it.
        """
        try:
            yield
        except Exhausted:
            log.info("%s, since the budget has no room for that.", consequence)
        except (Outage, TooLong, UnusableReply) as error:
            log.warning("%s. %s", consequence, one_line(str(error), 300))
            self._selection.set_postponed(consequence, isinstance(error, Outage))
        else:
            self._selection.set_postponed(consequence, False)

    def _open_finding(self) -> str:
        """Return a reviewer's test that the winner fails, while attempts at it are to be made."""
        selection, winner = self._selection, self._selection.winner()
        key = selection.reviews[-1]["test"] if selection.reviews else ""
        if not (key and winner) or key in winner[0].passed:
            return ""
        ended = [step for step in self._attempts_at(key) if step.number not in self._run.open]
        # An agent that changes nothing holds the test to be wrong.
        has_declined = any(node.error for step in ended for node in step.nodes)
        return "" if has_declined or len(ended) >= _MAX_FOLLOW_UPS else key

    def _attempts_at(self, key: str) -> list[Step]:
        return [step for step in self._run.planned if (step.input or {}).get("finding") == key]

    def _follow_up(self, key: str) -> Choice | None:
        selection, earlier = self._selection, self._attempts_at(key)
        if any(step.number in self._run.open for step in earlier):
            return None
        reviewed = self._run.tree[selection.reviews[-1]["node"]]
        model = self._second_look.model_for(reviewed)
        self._input = PatchInput(finding=key, continues=not earlier, model=model)
        return Choice(reviewed.id, FOLLOW_UP, tuple(n.id for step in earlier for n in step.nodes))
