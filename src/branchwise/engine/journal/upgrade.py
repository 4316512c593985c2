"""Bring the records of earlier releases up to date as they are read.

This is the only place that knows what earlier releases stored. The journal itself is never
rewritten, and a record that is up to date passes through unchanged.
"""

import re
from collections.abc import Sequence

from branchwise.engine.journal.records import Begin, Call, Facts, Finish, Header
from branchwise.engine.steps import Step

# Version 0.1 stored these outages of a final comparison as if they were verdicts.
_OUTAGES = ("The baseline failed", "The winner failed when measured again. The setup", "It killed")
_REPEATED_COMPARISON = re.compile(r"^(run/confirm-\d+)(/again)+/")


def header(record: Header) -> Header:
    """Fill in the parts of a run's identity that came later."""
    if "base" in (identity := record["identity"]):
        identity.setdefault("private", False)
        if record["job"] == "improve":
            identity.setdefault("learnt", "")
        if record["job"] == "solve" and "reproduce" not in identity:
            identity["candidates"] = None  # It was stored, but only a single program could set it.
        if "shared" not in identity:
            # Version 0.2 shared only what --link named, and `improve` needed --confine.
            is_unconfined = record["job"] == "improve" and not identity.get("confine")
            identity |= {"shared": [], "unconfined_commands": is_unconfined}
    config = record["config"]
    if record["job"] in ("solve", "improve", "bench") and "confined_by" not in config:
        by_flag = config.get("unconfined") and not config.get("confine")
        by_default = identity.get("unconfined_commands")
        identity["confined_by"] = "none" if by_flag or by_default else "landlock"
    return record


def begin(record: Begin, notes: Sequence[Facts], steps: Sequence[Step]) -> Begin:
    """Give a planned step the id of its idea, which version 0.1 knew only by its text."""
    step_input = record.get("brief", {})
    if "key" in step_input and "id" not in step_input:
        ideas = (note for note in notes if note["topic"] == "idea")
        same = {note["id"] for note in ideas if note["text"] == step_input["idea"]}
        if same:
            same -= {(step.input or {}).get("id") for step in steps}
            same -= {note["id"] for note in notes if note["topic"] == "pruned"}
        step_input["id"] = min(same, default=0)
    return record


def finish(record: Finish, run: Header) -> Finish:
    """Complete the nodes of a repository run, and keep unsound results from being reused."""
    if "base" not in run["identity"]:
        return record
    for node in record["nodes"]:
        data = node.setdefault("data", {})
        if run["job"] == "improve" and record["step"] == 0:
            data.setdefault("yardstick", {})
        if start := data.get("trial"):
            data.setdefault("products", [*start["touched"], *start.get("rewritten", ())])
        is_own_result = not node.get("error") and "twin" not in node
        if run["job"] == "solve" and (not is_own_result or data.get("cause") == "stopped"):
            data.pop("tree", None)
    return record


def end(record: Facts) -> Facts:
    """Make a doubt of a model's opinion of a winner, which was once only a warning."""
    if record["status"] == "improved" and "evidence" not in record:
        warnings = record.get("warnings", ())
        record["evidence"] = {"doubts": [w for w in warnings if w.startswith("In the opinion of")]}
    return record


def receipt(call: Call) -> Call | None:
    """Return the receipt as it is asked for today, or None if its measurement must be repeated."""
    what, result = call["what"], call["result"]
    if "hold" in call or not isinstance(result, dict):
        return _without_repeats(call)
    is_reading = what in ("metric", "holdout", "fresh metric", "fresh holdout")
    if is_reading and result.get("labels") and "suffixes" not in result:
        return None  # Version 0.2 numbered the cases, and left out their units.
    if what.startswith("fresh ") and result.get("error"):
        return None
    is_unjudged = what == "comparison" and "blame" not in result
    if is_unjudged and result.get("error", "").startswith(_OUTAGES):
        return None
    return _without_repeats(call)


def _without_repeats(call: Call) -> Call:
    """Version 0.2 repeated a comparison that had met an outage under a key of its own."""
    if "/again/" in call["key"]:
        call["key"] = _REPEATED_COMPARISON.sub(r"\1/", call["key"])
    return call
