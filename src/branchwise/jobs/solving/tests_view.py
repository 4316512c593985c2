"""Give the page the tests of a `solve --check` run, and the table of patches against them."""

import difflib

from branchwise.engine.text import one_line
from branchwise.evaluators.patches.evidence import Evidence, TestEvidence
from branchwise.evaluators.patches.new_tests import NewTest, files_of
from branchwise.jobs.repository_view import from_git
from branchwise.jobs.solving import patch_evidence
from branchwise.repo.git.repository import Repository
from branchwise.runs.attempt import attempt
from branchwise.runs.evidence import PatchTable, RunEvidence, ShownTest, TestedPatch
from branchwise.runs.stored import Stored


def evidence(run: Stored) -> RunEvidence:
    stored: Evidence | None = run.end.get("evidence")
    if not stored:
        return RunEvidence()
    tests, tree = stored["tests"], run.history.tree
    columns = [_of_model(run, test) for test in tests]
    rows = [
        TestedPatch(
            patch["node"], one_line(attempt(tree[patch["node"]]).get("account", "")),
            patch["regressions"], [patch["node"] in test["passed_by"] for test in tests],
            patch["size"], one_line(patch["fault"], 300),
        )
        for patch in stored["patches"]
    ]  # fmt: skip
    proofs_first = sorted([*_of_user(run), *columns], key=lambda test: not test.is_proof)
    return RunEvidence(PatchTable(columns, rows) if rows else None, proofs_first)


def _of_user(run: Stored) -> list[ShownTest]:
    """Describe the user's check, if that is what reproduces the bug."""
    if run.status != "solved" or not (run.best and run.best.id):
        return []
    data, before = attempt(run.best), patch_evidence.symptom(run)
    after = patch_evidence.of_check(run, True, data["passed"], data["total"])
    return [ShownTest("Your check", run.identity["check"], before, after, True, is_proof=True)]


def _of_model(run: Stored, test: TestEvidence) -> ShownTest:
    known = _as_stored(run, test)
    sources = known and from_git(run, lambda repository: _sources(repository, run, known))
    return ShownTest(
        patch_evidence.title(test), test["command"], test["before"], test["after"],
        passes=run.end["best"] in test["passed_by"], author=test["author"],
        sources=sources or [(path, "git no longer has this file.") for path in test["files"]],
        is_proof=test["is_returned"],
    )  # fmt: skip


def _as_stored(run: Stored, test: TestEvidence) -> NewTest | None:
    """Find the record that names a test's files in git."""
    learned = run.learned
    if test["author"]:
        keys = [attempt(run.history.tree[test["author"]]).get("test")]
    else:
        keys = [review["test"] for review in learned.get(f"reviews {run.end.get('round')}", ())]
    for known in filter(None, (learned.get(f"test {key}") for key in keys)):
        if (known["command"], known["before"]) == (test["command"], test["before"]):
            found: NewTest = known
            return found
    return None


async def _sources(repository: Repository, run: Stored, test: NewTest) -> list[tuple[str, str]]:
    """Give the text of each new file, and the changes to each file that the user had already."""
    at_start, sources = await repository.files(run.identity["base"]), []
    for path, file in sorted(files_of(test).items()):
        text = await repository.text(file) if file else ""
        if text is None:
            text = "It is a binary file."
        elif path in at_start:
            old = await repository.text(at_start[path]) or ""
            diff = difflib.unified_diff(old.splitlines(), text.splitlines(), lineterm="")
            path, text = f"Changes to {path}", "\n".join(list(diff)[2:])
        sources.append((path, text))
    return sources
