"""Ask a model to choose between two patches that the tests rank equally, and yet tell apart."""

from typing import Any

from branchwise.evaluators.patches.new_tests import files_of
from branchwise.evaluators.patches.selection import Selection
from branchwise.evaluators.patches.table import Row
from branchwise.models.client import Client
from branchwise.models.request import Request, object_schema, prompted
from branchwise.repo.split import with_files

_ANSWER = object_schema(
    reason={"type": "string", "maxLength": 600}, patch={"type": "integer", "enum": [1, 2]}
) | {"additionalProperties": False}


async def preferred(selection: Selection, client: Client, task: str, tied: list[Row]) -> int:
    """Show the model both fixes, and a test that only each of them passes. Return its choice."""
    project, shown = selection.project, list[dict[str, Any]]()
    repository, base = project.repository, project.base
    for row, rival in (tied, tied[::-1]):
        test = selection.new_tests[min(row.passed - rival.passed)]
        with_test = await with_files(repository, base, base, files_of(test))
        failure = selection.new_tests.known(test, rival.fingerprint)
        shown.append({
            "fix": await repository.diff(base, selection.patches[row.node].fix),
            "test": await repository.diff(base, with_test),
            "failure": failure["text"] if failure else "",
        })  # fmt: skip

    async def draft(context_budget: int) -> Request:
        prompt = project.prompts("tiebreak", room=context_budget, task=task, patches=shown)
        return Request(prompted(prompt), _ANSWER, temperature=0.2)

    scope = selection.run.scope.child(f"tiebreak-{tied[0].node}-{tied[1].node}")
    return tied[await client.structured(scope, draft, _chosen, "tiebreak") - 1].node


def _chosen(answer: Any) -> int:
    if not isinstance(answer, dict) or answer.get("patch") not in (1, 2):
        raise ValueError("`patch` must be 1 or 2")
    return int(answer["patch"])
