"""Word the evidence of a `solve --check` run for its reports. A run that has not ended has none."""

import shlex

from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.evaluators.patches.evidence import Evidence, TestEvidence
from branchwise.evaluators.tests.check import TestRun, failed_in, not_run
from branchwise.evaluators.tests.scoring import some_tests
from branchwise.report.format import reference
from branchwise.runs.attempt import attempt
from branchwise.runs.stored import Stored

_MAX_PINNED = 5  # tests that a suggested command leaves out
_MAX_ROWS, _MAX_OUTPUT = 20, 10  # tests in a table, and lines of the check's output


def _evidence(run: Stored) -> Evidence | None:
    return run.end.get("evidence") if run.job == "solve" else None


def start(run: Stored) -> TestRun:
    return attempt(run.history.tree[0]).get("trial") or not_run("")


def _tests(run: Stored) -> list[TestEvidence]:
    return evidence["tests"] if (evidence := _evidence(run)) else []


def left_out(run: Stored) -> list[str]:
    return evidence["left_out"] if (evidence := _evidence(run)) else []


def reasons(run: Stored) -> list[str]:
    """Say what bears a success out, beyond its own test."""
    if not (evidence := _evidence(run)) or "commit" not in run.end:
        return []
    found = []
    if agreeing := ", ".join(map(str, evidence["agreeing"])):
        found.append(f"Made independently, these attempts end every test alike: {agreeing}.")
    elif run.status == "self_tested":
        found.append("No independent attempt agrees with it.")
    is_cleared = all(test["author"] or run.end["best"] in test["passed_by"] for test in _tests(run))
    if run.end["best"] in evidence["reviewed"] and is_cleared:
        found.append("A second look found no test that it fails.")
    if evidence["tiebreak"]:
        found.append("The tests rank another attempt as high. A model's opinion decided.")
    return [" ".join(found)] if found else []


def facts(run: Stored) -> list[tuple[str, str]]:
    """List the patch's own test with how it ends on each side, and the tests that were left out."""
    rows = []
    for test in (test for test in _tests(run) if test["is_returned"]):
        rows += [
            ("Test", f"{one_line(test['command'], 300)} (by {_author(test)})"),
            ("Before", one_line(_gist(test["before"]), 300)),
            ("After", one_line(test["after"], 300)),
        ]
    if names := left_out(run):
        rows.append(("Ignored", f"{plural(len(names), 'test')} of yours: {some_tests(names)}"))
    return rows


def table(run: Stored) -> list[list[str]]:
    """Set the patches, best first, against the tests. One patch with one test needs no table."""
    evidence, tests = _evidence(run), _tests(run)
    if not (evidence and tests) or len(evidence["patches"]) == len(tests) == 1:
        return []
    rows = [["Attempt", "Your tests", *map(title, tests), "Lines"]]
    for patch in evidence["patches"]:
        yours = f"breaks {patch['regressions']:,}" if patch["regressions"] else "pass"
        cells = ["pass" if patch["node"] in test["passed_by"] else "FAIL" for test in tests]
        name = f"{patch['node']}{' (refused)' if patch['fault'] else ''}"
        rows.append([name, yours, *cells, f"{patch['size']:,}"])
    return rows


def title(test: TestEvidence) -> str:
    return f"Test of {test['author']}" if test["author"] else "Second look"


def is_refused(run: Stored, node: Node) -> bool:
    """Say whether an attempt failed its confirmation, or repeats a change that was turned down."""
    patches = evidence["patches"] if (evidence := _evidence(run)) else []
    return any(patch["fault"] for patch in patches if patch["node"] == node.id)


def commands(run: Stored) -> list[tuple[str, str]]:
    """Offer to judge the same attempts again, without the tests that may pin the old behaviour."""
    pinned = evidence["pinned"] if (evidence := _evidence(run)) else []
    flags = [f"--ignore-test {shlex.quote(name)}" for name in pinned]
    resume = " ".join([f"branchwise resume {reference(run.folder)}", *flags])
    return [("Ignore", resume)] if 0 < len(pinned) <= _MAX_PINNED else []


def of_check(run: Stored, passes: bool, passed: int, total: int) -> str:
    """Say how the check ends on a change."""
    outcome = f"`{one_line(run.identity['check'], 200)}` {'passes' if passes else 'still fails'}"
    if names := left_out(run):
        return f"{outcome}, apart from {some_tests(names)}."
    return f"{outcome}: {passed} of {plural(total, 'test')} pass." if total else f"{outcome}."


def failing_at_start(run: Stored) -> list[str]:
    """List the user's tests that a fix had to make pass."""
    ignored = set(left_out(run))
    return [name for name in failed_in(start(run)) if name not in ignored]


def symptom(run: Stored) -> str:
    """Show how the starting code fails: by the user's test, a model's, or the check's output."""
    first = start(run)
    failures = ((name, first["failures"].get(name)) for name in failing_at_start(run))
    shown = [f"{name}: {_gist(failure)}" for name, failure in failures if failure]
    shown = shown or [_gist(test["before"]) for test in _tests(run) if test["is_returned"]]
    last_lines = first["output"].strip().splitlines()[-_MAX_OUTPUT:] if first["status"] else []
    return "\n".join(shown or last_lines)


def before_and_after(run: Stored, node: Node, passes: bool, is_result: bool) -> list[list[str]]:
    """Tabulate the check, and each test that fails on the starting code or with a node's change."""
    first, data, ignored = start(run), attempt(node), set(left_out(run))
    if not node.id or "cause" not in data:
        return []
    was = {name: status for name, status in (first["tests"] or {}).items() if name not in ignored}
    before, after = failing_at_start(run), [] if passes else data.get("failed", [])

    def outcome(is_pass: bool, passed: int, total: int) -> str:
        return ("passes" if is_pass else "fails") + (f" ({passed:,} of {total:,})" if total else "")

    passed = list(was.values()).count("passed")
    is_passing = attempt(run.history.tree[0]).get("cause") == ""
    whole = outcome(is_passing, passed, passed + len(before))
    rows = [["The whole check", whole, outcome(passes, data["passed"], data["total"])]]
    if is_result:
        rows += [[f"`{command}`, by a model", "fails", "passes"] for command in own_tests(run)]
    # Of a change that does not pass, only the failures are stored.
    names = before if passes else after
    for name in names[:_MAX_ROWS]:
        earlier = "fails" if name in before else "passes" if was.get(name) == "passed" else "–"
        rows.append([f"`{name}`", earlier, "passes" if passes else "fails"])
    if len(names) > _MAX_ROWS:
        rows.append([f"{len(names) - _MAX_ROWS:,} more", "", ""])
    return [["Test", "Before", "After"], *rows]


def own_tests(run: Stored) -> list[str]:
    """List the commands of the model's tests on which a self-tested result rests."""
    returned = (test["command"] for test in _tests(run) if test["is_returned"])
    return list(returned) if run.status == "self_tested" else []


def for_commit(run: Stored) -> list[str]:
    """Name the model's test, for a commit's message."""
    return [
        f"`{one_line(command, 200)}`, which a model wrote, fails without this change."
        for command in own_tests(run)
    ]


def _author(test: TestEvidence) -> str:
    return f"attempt {test['author']}" if test["author"] else "a second look"


def _gist(failure: str) -> str:
    """Pick the line of a failure that names its error, or else its last."""
    lines = [line.strip() for line in failure.splitlines() if line.strip()]
    errors = (line for line in lines if line.startswith("E ") or "Error: " in line)
    return next(errors, lines[-1] if lines else "").removeprefix("E ").strip()
