"""Rebuild the tried and untried ideas of `llm_tree_search` from a run's notes and steps."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from branchwise.agents.base import planned
from branchwise.code.planners.iterations import Past
from branchwise.engine.node import Node
from branchwise.engine.steps import Step
from branchwise.engine.tree import Tree
from branchwise.runs.attempt import is_withdrawn, shortfall


@dataclass(eq=False)
class Idea:
    id: int
    text: str
    base: Node  # its own experiment if that has a score, or else the nearest ancestor's
    parent: int | None = None  # the idea that it grew from
    node: Node | None = None  # its experiment, once that has ended
    untried: bool = True  # neither begun nor pruned


class Pool:
    def __init__(self, tree: Tree, past: Past, lost: Collection[str]) -> None:
        self._merit = tree.objective.merit
        self.ideas = {0: Idea(0, "The baseline", tree[0], node=tree[0], untried=False)}
        for note in past.notes:
            if note["topic"] == "idea":
                base, parent = tree[note["builds_on"]], note.get("parent")
                self.ideas[note["id"]] = Idea(note["id"], note["text"], base, parent)
            elif note["topic"] == "pruned":
                self.ideas[note["id"]].untried = False
        for step, node in past.experiments.items():
            idea = self._idea_of(step, tree)
            idea.node, idea.untried = node, False
        for node in past.queued:  # below zero, where no planned idea has its id
            self.ideas[-node.id] = Idea(-node.id, "", node.parent or node, None, node, False)
        self.ideas = dict(sorted(self.ideas.items()))  # so parents come first
        for idea in self.ideas.values():
            if idea.node and idea.node.score is not None:
                idea.base = (
                    idea.node if idea.node.duplicate_of is None else tree[idea.node.duplicate_of]
                )
            elif idea.parent is not None:
                idea.base = self.ideas[idea.parent].base
            while idea.base.parent and (
                idea.base.state["commit"] in lost or is_withdrawn(idea.base)
            ):
                idea.base = idea.base.parent

    def _idea_of(self, step: Step, tree: Tree) -> Idea:
        """Find the idea that a step carried out. The agent's own ideas have no note and no id."""
        step_input = step.input or {}
        unused = (number for number in itertools.count() if number not in self.ideas)
        number = step_input["id"] or next(unused)
        idea = Idea(number, step_input["idea"], tree[step.choice.parent])
        return self.ideas.setdefault(number, idea)

    def add(self, text: str, parent: Idea) -> Idea:
        idea = Idea(max(self.ideas) + 1, text, parent.base, parent.id)
        return self.ideas.setdefault(idea.id, idea)

    def _ranked(self) -> list[Idea]:
        """Sort ideas by score. One that breaks a bound gets one turn to be fixed, then is last."""
        tried = {idea.node.parent for idea in self.ideas.values() if idea.node}
        any_feasible = any(idea.base.feasible for idea in self.ideas.values())

        def rank(idea: Idea) -> tuple[float, float]:
            node = idea.base
            has_turn = any_feasible and node not in tried and node.parent and node.parent.feasible
            return 0.0 if has_turn else shortfall(node), -self._merit(node.score)

        return sorted(self.ideas.values(), key=rank)

    def scored(self) -> list[Idea]:
        """List the baseline and the experiments that have a score, best first."""
        return [idea for idea in self._ranked() if idea.node is idea.base]

    def untried(self) -> list[Idea]:
        """List the untried ideas, starting with those that build on the best scores."""
        return [idea for idea in self._ranked() if idea.untried]

    def texts(self) -> list[str]:
        """List the text of every idea that a model has proposed, tried or not."""
        return planned(idea.text for idea in self.ideas.values() if idea.id > 0)
