"""What every agent and idea prompt is told: the measurement, the run so far, and the hints."""

import posixpath
from collections.abc import Mapping

from branchwise.agents.base import Measured, PromptContext, planned
from branchwise.agents.context.files import ShownFile
from branchwise.code.digest import digest, section
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, one_line, plural
from branchwise.evaluators.metric.evaluator import Evaluator
from branchwise.evaluators.metric.schema import unit_of
from branchwise.evaluators.metric.significance import is_steady
from branchwise.jobs.improving.preflight import Preflight
from branchwise.repo import runners
from branchwise.repo.policy import is_data
from branchwise.repo.shell_words import words
from branchwise.runs import inbox
from branchwise.runs.experiment import experiment

_MOST_SCRIPTS, _MOST_SCRIPT, _MOST_OUTPUT, _MOST_FIGURES = 3, 8000, 2000, 30


class MetricContext:
    def __init__(self, run: Run, found: Preflight, evaluator: Evaluator) -> None:
        self.run, self.project = run, found.project
        self._found, self._evaluator = found, evaluator
        self.trying: dict[Step, str] = {}  # what each agent at work is changing, once that is known

    async def context(self, scope: Scope, parent: Node, goal: str, idea: str) -> PromptContext:
        tree, commit = self.run.tree, parent.state["commit"]
        bounds = self._found.constraints.in_words()
        samples = experiment(tree[0]).get("samples") or [0.0]
        units = {name: unit_of(tree, name) for name in parent.metrics or ()}
        measured = Measured(
            tree.maximize,
            self._scores(parent),
            "" if is_steady(samples) else f"{min(samples):.4g} to {max(samples):.4g}",
            await self.scripts(commit),
            clip(experiment(parent).get("output", ""), _MOST_OUTPUT),
            _figures(parent.cases, tree[0].cases, {}) if len(parent.cases or ()) > 1 else "",
            _figures(parent.metrics, tree[0].metrics, units),
            "" if bounds in goal else bounds,
            await self._evaluator.profile(commit),
        )
        memory = (self._found.learnt, digest(tree, parent), self._under_way(scope.step))
        told = "\n".join(filter(None, memory))
        return PromptContext(goal, idea, measured=measured, digest=told, hints=inbox.hints(scope))

    def _scores(self, parent: Node) -> dict[str, str]:
        """A node that failed has none."""
        tree = self.run.tree
        nodes = {"baseline": tree[0], "parent": parent, "best": tree.best}
        scores = {name: node.score for name, node in nodes.items() if node}
        return {n: f"{s:.10g} {unit_of(tree)}".strip() for n, s in scores.items() if s is not None}

    async def scripts(self, commit: str) -> list[ShownFile]:
        """The code that the metric names, and the protected scripts that this names in turn."""
        repository, policy = self.project.repository, self.project.policy
        metric, holdout = self.project.commands.get("metric", ""), policy.holdout
        files = await repository.files(commit) if metric else {}
        nearby = [path for path in files if posixpath.dirname(path) == policy.folder.rstrip("/")]
        # A Makefile, say, would show what the holdout runs too.
        secret = runners.definitions(words(holdout), nearby)
        named = (path for path in policy.named([metric]) if not is_data(path))
        pending = [*named, *runners.definitions(words(metric), nearby)]
        shown: dict[str, ShownFile] = {}
        while pending and len(shown) < _MOST_SCRIPTS:
            path = pending.pop(0)
            if path in shown or path not in files or path in secret or policy.is_hidden(path):
                continue
            if text := await repository.text(files[path]):
                pending += policy.scripts(_commands_in(text))
                for name in (holdout, *(p for p in policy.hidden if p in files)):
                    text = text.replace(name, "[...]") if name else text
                text = clip(masked(text, is_code=True), _MOST_SCRIPT)
                shown[path] = ShownFile(path, text, whole=True)
        return list(shown.values())

    def _under_way(self, own: Step | None) -> str:
        """Agents that find their own ideas at the same time are sent different ways."""
        steps = (step for step in self.run.open.values() if not step.is_queued)
        ideas = {step: self.trying.get(step) or _plan(step) for step in steps}
        lines = [one_line(idea, 240) for step, idea in ideas.items() if idea and step is not own]
        if own and ideas.get(own) == "":
            silent = (step for step in ideas if not ideas[step] and step.number < own.number)
            if ahead := sum(step.choice.parent == own.choice.parent for step in silent):
                lines.append(
                    f"The most promising {plural(ahead, 'change')} to this code, by other agents."
                    f" Rank the places to work on, and take number {ahead + 1}."
                )
        return section("Being tried now:", lines[::-1])


def _plan(step: Step) -> str:
    return next(iter(planned([(step.input or {}).get("idea", "")])), "")


def _commands_in(script: str) -> list[str]:
    return [word.strip("\"'[](),;") for word in script[:_MOST_SCRIPT].split() if "." in word]


def _figures(
    values: Mapping[str, float] | None, before: Mapping[str, float] | None, units: Mapping[str, str]
) -> str:
    listed = []
    for name, value in list((values or {}).items())[:_MOST_FIGURES]:
        old = (before or {}).get(name, value)
        was = "" if old == value else f" (at first {old:.6g})"
        listed.append(f"{one_line(name, 60)} = {value:.6g}{units.get(name, '')}{was}")
    return ", ".join(listed)
