"""Plain retrying: the baseline that a search has to beat."""

from random import Random

from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree


class Sample(Policy):
    """Asks the root again and again, so every attempt is independent. Only a budget ends it."""

    def choose(self, tree: Tree, rng: Random) -> Choice:
        return Choice(0)
