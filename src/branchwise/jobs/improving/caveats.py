"""What a user should know of a result before trusting it."""

from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.text import one_line
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.cases import BY_ORDER, rely_on_order
from branchwise.jobs.improving.preflight import BUILD_IN_SETUP, Preflight
from branchwise.repo import runners
from branchwise.repo.shell_words import words
from branchwise.report.format import pair
from branchwise.runs.experiment import experiment


async def of_winner(found: Preflight, winner: Node, verification: Facts) -> list[str]:
    root, cautions = winner.path()[0], []
    cases = {name: verification.get(name, {}).get("cases", {}) for name in ("metric", "holdout")}
    if any(rely_on_order(each, found.commands.reader.regex) for each in cases.values()):
        cautions.append(BY_ORDER)
    for name, findings in cases.items():
        for case, facts in findings.items():
            if facts["worse"]:
                change = pair(facts["baseline"], facts["best"])
                cautions.append(f"The {name}'s case {one_line(case)} is worse: {change}.")
    count = max(experiment(winner).get("scores", 1), verification["metric"].get("scores", 1))
    if count > 1 and experiment(root).get("scores") == 1:
        cautions.append(
            f"The winner prints {count} scores where the baseline printed one, and the last"
            " counted. Check that it is the metric's own."
        )
    repository = found.project.repository
    changed = await repository.paths_changed(root.state["commit"], winner.state["commit"])
    for path in runners.definitions(await _judging_words(found), changed):
        cautions.append(f"The winner changes {path}, which defines the check or the metric.")
    return cautions


async def _judging_words(found: Preflight) -> list[str]:
    """Of the commands that judge, and of the scripts that they name."""
    repository, commands = found.project.repository, list(found.project.policy.commands)
    files = await repository.files(found.base)
    scripts = [
        await repository.text(files[path]) for path in found.project.policy.scripts(commands)
    ]
    inner = [word.strip("\"'[(,;") for text in scripts for word in (text or "").split()]
    return [*(word for command in commands for word in words(command)), *inner]


def of_no_gain(found: Preflight, tree: Tree) -> list[str]:
    commands = found.commands.commands
    if "setup" not in commands or "build" in commands:
        return []
    scored = [node for node in tree.nodes[1:] if node.score is not None and node.parent]
    echoes = scored and all(node.parent and node.score == node.parent.score for node in scored)
    return [BUILD_IN_SETUP] if echoes or runners.compiles(commands["setup"]) else []
