"""Build what `improve` tells a model: how the code is measured, the run so far, and the hints."""

import posixpath
from collections.abc import Awaitable, Callable, Mapping

from branchwise.agents.base import Measured, PromptContext, planned
from branchwise.agents.context.files import ShownFile
from branchwise.code.digest import digest, section
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, one_line, plural
from branchwise.env.project import Project
from branchwise.evaluators.metric.profiling.sources import as_shown
from branchwise.evaluators.metric.schema import unit_of
from branchwise.evaluators.metric.significance import is_steady
from branchwise.repo import runners
from branchwise.repo.shell_words import words
from branchwise.report.format import number
from branchwise.runs import inbox
from branchwise.runs.attempt import attempt, is_withdrawn

_MAX_SCRIPTS, _MAX_SCRIPT, _MAX_OUTPUT, _MAX_FIGURES = 3, 8000, 2000, 30


class MetricContext:
    def __init__(
        self,
        run: Run,
        project: Project,
        under_way: Mapping[Step | None, str],
        constraints: str = "",
        profile: Callable[[str], Awaitable[str]] | None = None,
    ) -> None:
        """`under_way` says what each step is changing, and `profile` describes a commit."""
        self.run, self.project = run, project
        self._under_way, self._constraints, self._profile = under_way, constraints, profile

    async def build(self, scope: Scope, parent: Node, goal: str, idea: str) -> PromptContext:
        tree, commit = self.run.tree, parent.state["commit"]
        bounds = self._constraints
        samples = attempt(tree[0]).get("samples") or [0.0]
        units = {name: unit_of(tree, name) for name in parent.metrics or ()}
        measured = Measured(
            tree.maximize,
            self._scores(parent),
            "" if is_steady(samples) else f"{number(min(samples))} to {number(max(samples))}",
            await self.scripts(commit),
            "" if is_withdrawn(parent) else clip(attempt(parent).get("output", ""), _MAX_OUTPUT),
            _figures(parent.cases, tree[0].cases, {}) if len(parent.cases or ()) > 1 else "",
            _figures(parent.metrics, tree[0].metrics, units),
            "" if bounds in goal else bounds,
            await self._profile(commit) if self._profile else "",
        )
        memory = (
            self.run.plan.origin["learnt"],
            digest(tree, parent),
            self._others_ideas(scope.step),
        )
        told = "\n".join(filter(None, memory))
        return PromptContext(goal, idea, measured=measured, digest=told, hints=inbox.hints(scope))

    def _scores(self, parent: Node) -> dict[str, str]:
        """Spell the scores of the baseline, the parent and the best, where they have one."""
        tree = self.run.tree
        nodes = {"baseline": tree[0], "parent": parent, "best": tree.best}
        scores = {name: node.score for name, node in nodes.items() if node}
        digits = 10 if is_steady(attempt(tree[0]).get("samples") or [0.0]) else 6
        known = ((name, score) for name, score in scores.items() if score is not None)
        return {name: f"{score:.{digits}g} {unit_of(tree)}".strip() for name, score in known}

    async def scripts(self, commit: str) -> list[ShownFile]:
        """Read the code that the metric names, and the protected scripts that this names."""
        repository, policy = self.project.repository, self.project.policy
        if benchmark := self.project.shell.benchmark:  # which is in no commit
            paths = sorted(benchmark.files, key=runners.is_data)[:_MAX_SCRIPTS]
            texts = {path: as_shown(benchmark.files[path], policy, ()) for path in paths}
            return [ShownFile(p, clip(text, _MAX_SCRIPT), whole=True) for p, text in texts.items()]
        metric, holdout = self.project.commands.get("metric", ""), policy.holdout
        files = await repository.files(commit) if metric else {}
        nearby = [path for path in files if posixpath.dirname(path) == policy.folder.rstrip("/")]
        # A Makefile, say, would show what the holdout runs too.
        secret = runners.settings_files(words(holdout), nearby)
        named = (path for path in policy.named_by([metric]) if not runners.is_data(path))
        pending = [*named, *runners.settings_files(words(metric), nearby)]
        shown: dict[str, ShownFile] = {}
        while pending and len(shown) < _MAX_SCRIPTS:
            path = pending.pop(0)
            if path in shown or path not in files or path in secret or policy.is_hidden(path):
                continue
            if text := await repository.text(files[path]):
                pending += policy.scripts(_commands_in(text))
                text = clip(as_shown(text, policy, files), _MAX_SCRIPT)
                shown[path] = ShownFile(path, text, whole=True)
        return list(shown.values())

    def _others_ideas(self, own: Step | None) -> str:
        """List what other agents are trying, so that those at work together go different ways."""
        steps = (step for step in self.run.open.values() if not step.is_queued)
        ideas = {step: self._under_way.get(step) or _plan(step) for step in steps}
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
    return [word.strip("\"'[](),;") for word in script[:_MAX_SCRIPT].split() if "." in word]


def _figures(
    values: Mapping[str, float] | None, before: Mapping[str, float] | None, units: Mapping[str, str]
) -> str:
    listed = []
    for name, value in list((values or {}).items())[:_MAX_FIGURES]:
        old = (before or {}).get(name, value)
        was = "" if old == value else f" (at first {number(old)})"
        listed.append(f"{one_line(name, 60)} = {number(value)}{units.get(name, '')}{was}")
    return ", ".join(listed)
