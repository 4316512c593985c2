"""Summarise a run for both the terminal and the page: its status, its cost and what to do next."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any

from branchwise.engine import budget_notes
from branchwise.engine.budget import used
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.report.format import STOPS, duration, reference, spending
from branchwise.runs.queue import is_queue, queue_of
from branchwise.runs.rejections import is_turned_down, rejection_lines
from branchwise.runs.stored import Stored
from branchwise.runs.view import Verdict, View

_NOTABLE = 0.05  # of a budget; a cause that took less of it is not named


def resume_command(run: Stored) -> str:
    """Spell the command that resumes a run, doubling each budget that is spent."""
    run = queue_of(run) or run
    history, words = run.history, [f"branchwise resume {reference(run.folder)}"]
    limits, spent = history.header["budget"], used(history.charged, run.usage, history.seconds)
    notes = [_noted(run, name) for name in (budget_notes.NEEDED, budget_notes.ATTEMPT)]
    for name, amount in spent.items():
        if run.end["stop_reason"] == f"budget_{name}" or 0 < limits.get(name, 0) <= amount:
            more = 2 * max(each.get(name, 0) for each in (limits, *notes)) or 1
            words.append(f"--budget-{'time' if name == 'seconds' else name} {more}")
    return " ".join(words)


def _noted(run: Stored, name: str) -> dict[str, Any]:
    """Return the latest value of one of the run's `budget_notes`."""
    values = (n["value"] for n in reversed(run.history.notes) if n.get("name") == name)
    return next(values, {})


class Summary:
    def __init__(self, run: Stored, view: View, verdict: Verdict | None = None) -> None:
        """Pass an earlier `verdict` to avoid computing it again.

        A queue's is computed anyway, since its tasks advance while its own journal stands still.
        """
        self.run, self.view = run, view
        self.is_turned_down, self.headline = is_turned_down(run), view.headline(run)
        if verdict is None or is_queue(run):
            verdict = self._with_rejections(view.verdict(run))
        self.verdict = verdict

    @cached_property
    def best(self) -> Node | None:
        """The node to mark as the best result. The run's own best may be a loser."""
        return self.view.best_result(self.run)

    def _with_rejections(self, verdict: Verdict) -> Verdict:
        """Say what the user turned down and why, and offer no command that takes it."""
        lines = rejection_lines(self.run, self.view.noun)
        if not self.is_turned_down:
            return replace(verdict, reasons=[*verdict.reasons, *lines])
        reading = [command for command in verdict.commands if command[0] == "Read"]
        return replace(verdict, reasons=[*reversed(lines), *verdict.reasons], commands=reading)

    def doubts(self) -> list[str]:
        best = self.run.best
        return [*(self.view.doubts(self.run, best) if best else ()), *self.verdict.doubts]

    def warnings(self) -> list[str]:
        """List the warnings that are not doubts as well."""
        doubts = self.doubts()
        return [warning for warning in self.verdict.warnings if warning not in doubts]

    def cautions(self) -> list[tuple[str, str]]:
        """List the doubts about the result and then the other warnings, as (label, text) pairs."""
        doubts = (("Doubt", doubt) for doubt in self.doubts())
        return [*doubts, *(("Warning", warning) for warning in self.warnings())]

    def facts(self) -> list[tuple[str, str]]:
        """List how and when the run was set up, as (label, text) pairs."""
        models = [name for name in self.run.identity.get("model") or () if name != "none"]
        model = [("Model", one_line(", ".join(models), 200))] if models else []
        started = time.localtime(self.run.history.header["created"])
        return [*self.verdict.facts, *model, ("Started", time.strftime("%F %R %Z", started))]

    def cost(self) -> list[dict[str, Any]]:
        history, nodes = self.run.history, self.view.charged(self.run)
        # What a task of a queue has stored as its budget was only the allowance of one turn.
        limits = {} if queue_of(self.run) else history.header["budget"]
        usage = self.view.usage(self.run)
        meters = spending(self.view.noun, nodes or 0, usage, history.seconds, limits)
        return meters[nodes is None :]

    def cost_caveat(self) -> str:
        """Say where the cost is not simply what was reported."""
        usage, pending, lines = self.view.usage(self.run), self.view.in_progress(self.run), []
        if pending.calls:
            lines.append(f"In progress: {plural(pending.calls, 'call')}.")
        if pending.tokens or pending.known_usd:
            lines.append("The figures include the amount that is reserved.")
        if (count := usage.estimated - pending.estimated) > 0:
            why = "cancelled, or not reported by the server"
            lines.append(f"{plural(count, 'call')} counted at the worst case: {why}.")
        if usage.tokens and self.run.identity.get("agent_command"):
            lines.append("What the agent's own command spent is not counted.")
        return " ".join(lines)

    def why_stopped(self) -> str:
        reason = self.run.end["stop_reason"]
        if reason.startswith("budget_"):
            name = reason.removeprefix("budget_")
            nouns = {"nodes": f"{self.view.noun}s", "usd": "dollars", "seconds": "time"}
            what = nouns.get(name, name)
            needed, stop = _noted(self.run, budget_notes.NEEDED).get(name), "ran out"
            if needed and not self.run.usage.calls:
                stop = f"is too small for one call, which needs {needed:,}"
            if queue_of(self.run):
                return f"Its part of the budget of {what} ran out."
            return " ".join([f"The budget of {what} {stop}.", *self._budget_causes(name)])
        return str(self.run.end.get("error") or STOPS.get(reason, reason))

    def _budget_causes(self, name: str) -> list[str]:
        """Say what, besides the work itself, made a budget end the run."""
        history, causes = self.run.history, []
        limit = history.header["budget"].get(name, 0)
        left = limit - used(history.charged, self.run.usage, history.seconds)[name]

        def shown(value: float) -> str:
            return duration(value) if name == "seconds" else budget_notes.amount(name, value)

        if (kept := _noted(self.run, budget_notes.KEPT).get(name, 0)) > 0 and left > 0:
            causes.append(f"The search left {shown(kept)} for the review of a winner.")
        retries = _noted(self.run, budget_notes.RETRIES)
        if (lost := retries.get(name, 0)) > _NOTABLE * limit:
            failed, cause = plural(retries["count"], "failed call"), retries["cause"].rstrip(".")
            causes.append(f"Retries took {shown(min(lost, limit))}, for {failed}: {cause}.")
        needed = _noted(self.run, budget_notes.NEEDED).get(name, 0)
        if self.run.usage.calls and needed > left > _NOTABLE * limit:
            causes.append(
                f"The next call must reserve its worst case, {shown(needed)}, "
                f"and only {shown(left)} is left."
            )
        if not self.run.nodes and (likely := _noted(self.run, budget_notes.ATTEMPT).get(name)):
            causes.append(f"One {self.view.noun} is likely to take about {shown(likely)}.")
        return causes

    def next_commands(self) -> list[tuple[str, str]]:
        run, commands = self.run, list(self.verdict.commands)
        whole, reason = queue_of(run) or run, run.end["stop_reason"]
        resume = f"branchwise resume {reference(whole.folder)}"
        if self.is_turned_down:
            return [*commands, ("Go on", resume_command(run))]
        if self.verdict.resumable and reason in ("stopped", "pinned"):
            commands.append(("Go on", resume))
        is_short = run.status in ("unsolved", "unchanged") and reason.startswith("budget_")
        if self.verdict.resumable and run.status in ("failed", "interrupted"):
            commands.append(("Resume", resume))
        elif self.verdict.resumable and is_short:
            commands.append(("Go on", resume_command(run)))
        return commands

    def notes(self) -> list[tuple[str, list[str]]]:
        """List what the run holds besides nodes, such as hints and exceptions, by heading."""
        traces = [n["value"] for n in self.run.history.notes if n.get("name") == "traceback"]
        traces = list(filter(None, traces[-1:]))  # a retry clears it
        notes = [("Hints", self._hints()), *self.verdict.notes, ("First exception", traces)]
        return [(heading, items) for heading, items in notes if items]

    def _hints(self) -> list[str]:
        """List the user's hints, each with the first node whose step began after it."""
        history, hints = self.run.history, []
        for place, note in enumerate(history.notes):
            if note["topic"] == "hint":
                later = (s for s in history.steps[1:] if s.notes_before > place and s.nodes)
                step, noun = next(later, None), self.view.noun
                reach = f"from {noun} {step.nodes[0].id} on" if step else f"no {noun} has had it"
                hints.append(f"{note['text']} ({reach})")
        return hints
