"""Measure a commit against a node: once if the metric is steady, and otherwise in pairs."""

from functools import partial

from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric import time_reserve, timing
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.paired import Compared, Pairing
from branchwise.evaluators.metric.reading import scores_of
from branchwise.evaluators.metric.rounds import Interleaver
from branchwise.evaluators.metric.schema import Figures, unit_of
from branchwise.evaluators.metric.significance import STEADY_REPEATS, is_steady
from branchwise.evaluators.metric.standings import Standings, original
from branchwise.runs.attempt import attempt

_MOST_TOLERANCE = 4  # times what a node's gain alone would tolerate, when the gain is small


class PairedMeter:
    def __init__(self, meter: Meter, interleaver: Interleaver, constraints: Constraints) -> None:
        self._meter, self._interleaver, self._constraints = meter, interleaver, constraints
        self._run = meter.run

    async def compare(
        self, scope: Scope, workspace: Workspace, reference: Node, is_trial: bool = False
    ) -> Compared:
        """Check and measure the workspace's commit.

        A trial asks whether it is as good as the reference, and an experiment whether it is better.
        """
        if is_steady(attempt(self._run.tree[0])["samples"]) and not self._has_noisy_bound():
            reading = await self._meter.read(
                scope, workspace, "metric", checked=True, may_stop=not is_trial
            )
            return Compared(reading=reading, samples=scores_of([reading]))
        # When to stop depends on the time and on other steps, so the result has a receipt too.
        work = partial(self._in_pairs, scope, workspace, reference, is_trial)
        return await scope.once("pairs", [workspace.head, reference.id, is_trial], work)

    async def _in_pairs(
        self, scope: Scope, workspace: Workspace, reference: Node, is_trial: bool
    ) -> Compared:
        meter, name = self._meter, f"pairs-{workspace.head[:12]}-{reference.id}"
        pairing = self._pairing(reference, f"{self._run.plan.seed}/{scope.path}", is_trial)
        commits = [workspace.head, reference.state["commit"]]
        compared = await self._interleaver.carry_out(
            scope.child(name), pairing, commits, workspace, may_stop=not is_trial
        )
        if not meter.environment.is_local:
            await meter.require_sound_machine(compared["reading"])
        if "paired" in compared and not compared["paired"]["pairs"]:
            await meter.require_baseline()
        return compared

    def _pairing(self, reference: Node, seed: str, is_trial: bool) -> Pairing:
        run, tree = self._run, self._run.tree
        root, standings = attempt(tree[0]), Standings(tree)
        reference, tolerance = original(tree, reference), None
        if is_trial:
            own, small = standings.tolerance(reference), standings.noise.small(reference.score or 0)
            tolerance = max(own, min(small, _MOST_TOLERANCE * own))
        # Load can jump within any one pair of a timing, and a bound needs more than one reading.
        least = 2 if timing.names_time(self._meter.reader.name or "", unit_of(tree)) else 1
        least = STEADY_REPEATS if self._has_noisy_bound() else least
        affordable = run.state.ledger.seconds_left() / 3 / time_reserve.reading_seconds(root)
        most = int(max(1, min(time_reserve.most_pairs(root, run.plan.budget.seconds), affordable)))
        return Pairing(
            standings.noise, reference.id, Figures.of(reference), standings.readings[reference.id],
            least, most, seed, tolerance, self._meter.schema.is_timing,
        )  # fmt: skip

    def _has_noisy_bound(self) -> bool:
        noise = attempt(self._run.tree[0]).get("metric_noise", {})
        return any(noise.get(bound.name) for bound in self._constraints.bounds)
