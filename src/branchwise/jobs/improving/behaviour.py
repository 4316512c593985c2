"""Word, for reports, how the behaviour of an `improve` run's result was checked."""

from pathlib import Path

from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.evaluators.behaviour.evidence import Evidence, ProbeEvidence
from branchwise.runs.stored import Stored


def _evidence(run: Stored) -> Evidence:
    evidence: Evidence = run.end.get("evidence", {})
    return evidence


def reasons(run: Stored) -> list[str]:
    """Say which experiments a probe has ruled out, and what became of the winner's review."""
    evidence, lines = _evidence(run), []
    for probe in evidence.get("probes", ()):
        if numbers := probe["ruled_out"]:
            which = f"experiment{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
            lines.append(f"A probe showed a difference from the baseline, and ruled out {which}.")
    if why := evidence.get("not_probed"):
        lines.append(f"No model compared the winner's behaviour with the baseline's. {why}")
    return lines


def facts(run: Stored) -> list[tuple[str, str]]:
    """List the commands whose outputs were compared, and what the reviewer said."""
    evidence, rows = _evidence(run), []
    if same := run.identity.get("same"):
        outcome = (
            " prints the same on the winner as on the baseline" if evidence.get("same") else ""
        )
        rows.append(("Same", f"{one_line(same, 200)}{outcome}"))
    for probe in evidence.get("probes", ()):
        outcome = " prints the same on the winner" if probe["passed"] else ""
        rows.append(("Probe", f"{one_line(probe['command'], 200)}{outcome} ({_place(run, probe)})"))
    if said := evidence.get("review"):
        rows.append(("Review", f"In a model's words: {one_line(said, 300)}"))
    return rows


def notes(run: Stored) -> list[tuple[str, list[str]]]:
    probes = [probe for probe in _evidence(run).get("probes", ()) if probe["difference"]]
    texts = [f"On experiment {p['node']}:\n$ {p['command']}\n{p['difference']}" for p in probes]
    return [("Differences that probes showed", texts)]


def for_commit(run: Stored, node: Node) -> list[str]:
    """List the checks of behaviour that a confirmed winner has passed."""
    ends = (end for end in reversed(run.history.ends) if end["status"] == "improved")
    evidence = next((end["evidence"] for end in ends if end["best"] == node.id), Evidence())
    lines = []
    if evidence.get("same"):
        lines.append(f"`{one_line(run.identity['same'], 200)}` prints the same as before.")
    if any(probe["passed"] for probe in evidence.get("probes", ())):
        lines.append("A probe that a model wrote prints the same as before.")
    return lines


def _place(run: Stored, probe: ProbeEvidence) -> str:
    folder, here = run.folder / probe["folder"], Path.cwd()
    place = folder.relative_to(here) if folder.is_relative_to(here) else folder
    return f"a model wrote it; see {place}"
