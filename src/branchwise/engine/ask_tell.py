"""Connect a policy to a run: ask it for the next step, and tell it when a step has ended."""

from random import Random

from branchwise.engine.errors import InputError, unknown
from branchwise.engine.run import Run
from branchwise.engine.steps import Choice, Learner, Planner, Policy, Step


class _StepRandom(Random):
    """Generate a step's random numbers from the run's seed and the step's number.

    Seeding takes 8 µs, so it is put off until the policy first draws a number.
    """

    pending: tuple[int, int] | None = None

    def reset(self, seed: int, step: int) -> None:
        self.pending, self.gauss_next = (seed, step), None

    def _seed_if_pending(self) -> None:
        if self.pending is not None:
            self.seed(str(self.pending))
            self.pending = None

    def random(self) -> float:
        self._seed_if_pending()
        return super().random()

    def getrandbits(self, bits: int, /) -> int:
        self._seed_if_pending()
        return super().getrandbits(bits)


class AskTell:
    """Open and close the steps that a policy chooses. The caller does each step's work.

    The run must already have its root. On a resume, the constructor replays the earlier steps to
    the policy.
    """

    def __init__(self, run: Run, policy: Policy) -> None:
        self._run, self._policy, self._rng = run, policy, _StepRandom()
        self.planner = policy if isinstance(policy, Planner) else None
        self._learner = policy if isinstance(policy, Learner) else None
        self.unfinished = list(run.open.values())  # left open by a resume; these go first
        policy.start(run.tree)
        for step, closed in run.replay():
            if step.number and closed:
                self._closed(step)
            elif step.number and not step.is_queued:
                policy.opened(step.choice)

    def ask(self) -> Step | None:
        """Open the next step, or return None if the policy has none for now.

        Raises `Exhausted` if the budget of nodes or time is spent.
        """
        run = self._run
        while self.unfinished:
            if (step := self.unfinished.pop(0)).number in run.open:
                return step
        self._rng.reset(run.plan.seed, run.steps)
        choice = self._policy.choose(run.tree, self._rng)
        if choice is None:
            return None
        if not isinstance(choice, Choice) or choice.parent not in range(len(run.tree.nodes)):
            raise InputError(f"A policy must return None or Choice(a node's id), not {choice!r}.")
        # With one proposer, an action is only a label.
        if choice.action and run.tree.actions != ("",) and choice.action not in run.tree.actions:
            raise unknown("action", str(choice.action), run.tree.actions)
        run.state.ledger.check()
        step = run.begin(choice, self.planner.step_input() if self.planner else None)
        self._policy.opened(choice)
        return step

    def tell(self, step: Step) -> None:
        """Store a finished step's nodes and notify the policy. A repeated call does nothing."""
        if step.number in self._run.open:
            self._run.finish(step)
            self._closed(step)

    def _closed(self, step: Step) -> None:
        if not step.is_queued:
            self._policy.closed(step.choice, step.nodes, step.cost)
        elif self._learner:
            self._learner.learn(step.nodes)
