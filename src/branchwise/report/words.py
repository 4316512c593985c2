"""The four answers in words: did it work, can I trust it, what did it cost, and what was tried."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from branchwise.engine.budget import Usage, used
from branchwise.engine.tree import Node
from branchwise.folders import RUNS
from branchwise.report.stored import Stored
from branchwise.text import one_line, plural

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


def verdict(run: Stored) -> tuple[str, list[str]]:
    """The headline, and what it rests on."""
    headline = {"unsolved": "Not solved", "unchanged": "Not improved", "running": "Still running"}
    grounds = {"solve": _solve_grounds, "improve": _improve_grounds, "bench": _bench_grounds}
    return headline.get(run.status, run.status.capitalize()), grounds.get(run.job, _search_grounds)(
        run
    )


def _nothing_scored(run: Stored) -> str:
    noun = NOUNS.get(run.job, "node")
    if not run.nodes:
        return f"No {noun} was finished."
    return f"Every {noun} failed. The commonest cause: {failures(run)[0][0]}"


def _solve_grounds(run: Stored) -> list[str]:
    best = run.best
    if best is None or best.score is None:
        return [_nothing_scored(run)]
    data, name = best.data or {}, f"Attempt {best.id}" if best.id else "The starting code"
    if not data["total"]:
        opinion = (
            f"a model's opinion of it is {number(data['reward'])} out of 1"
            if "reward" in data and data.get("ran")
            else "it crashed"
        )
        return [
            f"No test was given, so nothing is verified. The best is {name.lower()}: {opinion}."
        ]
    if not best.goal:
        return [
            f"The best, {name.lower()}, passed {data['passed']} of {plural(data['total'], 'test')}."
        ]
    tests = "your one test" if data["total"] == 1 else f"all {data['total']} of your tests"
    grounds = [f"{name} passed {tests}."]
    if vote := run.end.get("agreement"):
        grounds.append(
            f"Of {vote['programs']} passing programs, {vote['agreeing']} answered as it does on "
            f"{plural(vote['inputs'], 'further input')}."
        )
        if split := vote.get("disagreement"):
            answers = "; ".join(
                f"attempt {a['id']} gives {one_line(a['answer'])}" for a in split["answers"]
            )
            grounds.append(f"A test is missing for {one_line(split['input'], 300)}: {answers}.")
    return grounds


def comparison(facts: dict[str, Any]) -> str:
    scores = f"{number(facts['baseline'])} → {number(facts['best'])}"
    if facts["deterministic"]:
        return f"{scores}, the same every time"
    low, high = facts["interval"]
    return (
        f"{scores}, a gain of {facts['gain']:.3g} (99% interval {low:.3g} to {high:.3g}; "
        f"{facts['repeats']} interleaved measurements a side)"
    )


def _improve_grounds(run: Stored) -> list[str]:
    tree, best, check = run.history.tree, run.best, run.end.get("verification") or {}
    if best is None or tree.best is None or not tree.best.id:
        scored = any(node.score is not None for node in tree.nodes[1:])
        return [
            f"No experiment beat the baseline, {number(tree[0].score)}."
            if scored
            else _nothing_scored(run)
        ]
    grounds = []
    if metric := check.get("metric"):
        grounds.append(f"Measured again: {comparison(metric)}.")
        ratio = sorted([metric["baseline"], metric["best"]])
        if run.status == "improved" and 0 < 1.5 * ratio[0] <= ratio[1]:
            grounds[-1] += f" That is a factor of {ratio[1] / ratio[0]:,.1f}."
    else:
        grounds.append(
            f"Experiment {best.id} scored {number(best.score)} against {number(tree[0].score)},"
            " unconfirmed."
        )
    if holdout := check.get("holdout"):
        grounds.append(f"On the holdout: {comparison(holdout)}.")
    elif metric and metric["deterministic"]:
        grounds.append("It was not checked on other data; --holdout does that.")
    if check.get("doubt"):
        grounds.append(check["doubt"])
    if size := (best.data or {}).get("size"):
        grounds.append(f"The change: {size}.")
    return grounds


def _bench_grounds(run: Stored) -> list[str]:
    return [
        f"{row['strategy']}: {row['right']} of {row['tasks']} right on hidden tests."
        for row in run.end.get("rows", ())
    ]


def _search_grounds(run: Stored) -> list[str]:
    best, goal = run.best, run.identity.get("goal")
    if best is None:
        return [_nothing_scored(run)]
    aim = "No goal was set." if goal is None else f"The goal is {number(goal)}."
    grounds = [f"Your evaluator gave node {best.id} the score {number(best.score)}. {aim}"]
    if run.identity.get("judged_by_model"):
        grounds.append("That evaluator is a model, so the score is only its opinion.")
    return grounds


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
    ideas = [f"{n}. {node.state['idea']}" for n, node in enumerate(best.path()[1:], 1)]
    return "\n".join([*ideas, "", (best.data or {})["diff"]])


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
