"""A run's cost, its ending and its nodes in words, for the terminal and the page alike."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from branchwise.engine.budget import Usage, used
from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Node
from branchwise.runs.folders import RUNS
from branchwise.runs.stored import Stored

NOUNS = {"solve": "attempt", "improve": "experiment"}
_BUDGET_FLAGS = {"seconds": "time"}
STOPS = {
    "goal": "It reached its goal.",
    "target": "It reached the target score.",
    "patience": "Too many experiments in a row found no new best.",
    "stop_condition": "The problem's own condition stopped it.",
    "exhausted": "Nothing was left to try.",
    "max_iterations": "It used all its iterations.",
    "no_proposals": "The proposer returned nothing.",
    "only_known_states": "The proposer returned only states that were known already.",
    "proposer_failed": "The proposer kept raising errors.",
    "evaluator_failed": "Every evaluation failed.",
    "caller": "The program that drove it ended.",
    "strategy_stalled": "The strategy stopped making experiments.",
    "interrupted": "It was interrupted.",
    "killed": "It was killed, or its disk filled up.",
    "running": "It has not stopped yet.",
}


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.6g}"


def duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds >= 0.01 else "0 s"


def dollars(usd: float | None) -> str:
    return (
        "price unknown" if usd is None else f"${usd:.2f}" if usd >= 1 or not usd else f"${usd:.4f}"
    )


def reference(folder: Path) -> str:
    """The shortest way to name a run in a command."""
    return shlex.quote(folder.name if folder.parent == RUNS.absolute() else str(folder))


def spending(
    job: str, nodes: int, usage: Usage, seconds: float, limits: dict[str, float]
) -> list[dict[str, Any]]:
    """Each kind of spending, against its budget if it has one."""
    spent = used(nodes, usage, seconds)
    nouns = {"nodes": NOUNS.get(job, "node"), "calls": "call", "tokens": "token"}
    meters = []
    for name, amount in spent.items():
        limit = limits.get(name)
        if limit is None and name in ("calls", "tokens", "usd") and not usage.calls:
            continue
        if name in nouns:
            shown = (
                plural(int(amount), nouns[name])
                if limit is None
                else f"{amount:,} of {plural(int(limit), nouns[name])}"
            )
        elif name == "seconds":
            shown = duration(amount) + ("" if limit is None else f" of {duration(limit)}")
        else:
            shown = (
                dollars(usage.usd) if limit is None else f"{dollars(amount)} of {dollars(limit)}"
            )
        share = None if limit is None else min(1.0, amount / limit) if limit else 1.0
        meters.append({"text": shown, "share": share})
    return meters


def cost(run: Stored) -> list[dict[str, Any]]:
    history = run.history
    meters = spending(
        run.job, history.charged, run.usage, history.seconds, history.header["budget"]
    )
    return meters[1:] if run.job == "bench" else meters


def cost_caveat(run: Stored) -> str:
    if not (count := run.usage.estimated):
        return ""
    return (
        f"{plural(count, 'call')} counted at the worst case: cancelled, or not reported by the"
        " server."
    )


def why_stopped(run: Stored) -> str:
    reason = run.end["stop_reason"]
    if reason.startswith("budget_"):
        name = reason.removeprefix("budget_")
        what = {"nodes": f"{NOUNS.get(run.job, 'node')}s", "usd": "dollars", "seconds": "time"}
        return f"The budget of {what.get(name, name)} ran out."
    return str(run.end.get("error") or STOPS.get(reason, reason))


def next_commands(run: Stored) -> list[tuple[str, str]]:
    name, reason = reference(run.folder), run.end["stop_reason"]
    commands = []
    if run.job == "improve" and run.best and run.best.id:
        base, branch = run.history.tree[0].state["commit"][:12], run.best.state["branch"]
        repository = Path(run.identity["repository"])
        git = (
            "git"
            if Path.cwd().is_relative_to(repository)
            else f"git -C {shlex.quote(str(repository))}"
        )
        commands.append(("Read", f"{git} diff {base} {branch}"))
        if run.status == "improved":
            commands.append(("Merge", f"{git} merge {branch}"))
    if run.job in ("solve", "improve", "bench") and run.status in ("failed", "interrupted"):
        commands.append(("Resume", f"branchwise resume {name}"))
    elif (
        run.status in ("unsolved", "unchanged")
        and reason.startswith("budget_")
        and run.job in NOUNS
    ):
        budget = reason.removeprefix("budget_")
        more = 2 * run.history.header["budget"].get(budget, 0) or 1
        commands.append(
            (
                "Go on",
                f"branchwise resume {name} --budget-{_BUDGET_FLAGS.get(budget, budget)} {more}",
            )
        )
    return [*commands, ("Report", f"branchwise show {name} --html report.html")]


def cause(job: str, node: Node) -> str | None:
    """Why a node failed, in words that equal failures share."""
    if node.error:
        return re.sub(
            r"0x[0-9a-f]+|\d{4,}", "…", one_line(node.error.strip().partition("\n")[0], 120)
        )
    if job != "solve" or node.goal or node.score is None:
        return None
    if node.twin is not None:
        return "The same program as an earlier one"
    if match := re.search(
        r"timed out|passed the limit of .+? of \w+|before the tests had ended", node.feedback
    ):
        return "The program exited early" if "ended" in match[0] else f"The program {match[0]}"
    if match := re.search(
        r"(?:raised |^)(\w*(?:Error|Exit|Exception))\b", node.feedback, re.MULTILINE
    ):
        return f"The program raised {match[1]}"
    return "A wrong answer" if (node.data or {}).get("total") else None


def failures(run: Stored) -> list[tuple[str, int]]:
    causes = Counter(cause(run.job, node) for node in run.history.tree.nodes[1:])
    return [(name, count) for name, count in causes.most_common() if name]


def content(job: str, node: Node) -> str:
    """A node's state as a person would read it."""
    state = node.state
    if job == "improve":
        return str(state["idea"])
    if isinstance(state, str) or state is None:
        return state or ""
    flat = json.dumps(state, ensure_ascii=False)
    return flat if len(flat) < 100 else json.dumps(state, ensure_ascii=False, indent=1)


def best_result(run: Stored) -> str:
    if (best := run.best) is None:
        return ""
    if run.job != "improve" or not best.id:
        return content(run.job, best)
    return "\n\n".join(f"#{node.id}: {node.state['idea']}" for node in best.path()[1:])


def asides(run: Stored) -> list[tuple[str, list[str]]]:
    """What a strategy or a callback left besides nodes."""
    notes, found = run.history.notes, []
    if run.job == "improve":
        tried = {node.state["idea"] for node in run.history.tree}
        ideas = (n["text"] for n in notes if n["topic"] == "idea")
        found.append(("Ideas not tried", [idea for idea in ideas if idea not in tried]))
        fallbacks = [f"{n['purpose']}: {n['cause']}" for n in notes if n["topic"] == "fallback"]
        found.append(("Unusable choices by a model", fallbacks))
    traces = [n["value"] for n in notes if n.get("name") == "traceback"]
    return [(heading, items) for heading, items in [*found, ("First exception", traces)] if items]


def label(job: str, node: Node) -> str:
    data = node.data or {}
    if not node.id and (job in NOUNS or node.text == "null"):
        return "baseline" if job == "improve" else "starting code" if node.state else "start"
    if job == "solve":
        if node.twin is not None:
            return f"{data['kind']}: the same as {node.twin}"
        tests = (
            f"{data['passed']}/{data['total']} tests"
            if data.get("total")
            else "ran, untested"
            if data.get("ran")
            else "crashed"
        )
        return f"{data['kind']}: {one_line(node.error) if node.error else tests}"
    shown = one_line(
        content(job, node) if job == "improve" or node.text[0] == '"' else node.text, 70
    )
    return f"{shown} ({cause(job, node)})" if node.error else shown
