"""Sample independent attempts: the baseline that a search has to beat."""

from random import Random

from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree


class Sample(Policy):
    """Expand the root again and again, until a goal or a budget ends the run."""

    def choose(self, tree: Tree, rng: Random) -> Choice:
        return Choice(0)
