"""What an outside agent is told."""

import posixpath

from branchwise.repo.agents.base import Assignment, Project
from branchwise.repo.agents.programs.base import Desk, Order, Program
from branchwise.repo.protection import words

_IN_ORDER = ("build", "check", "metric")


def order(project: Project, program: Program, desk: Desk, assignment: Assignment) -> Order:
    shell = desk.checkout.shell
    runs = [] if shell.confine else _offered(project, program, desk)  # we cannot confine its shell
    holdout = shell.commands.get("holdout", "")
    protected = [] if program.opens_what_is_named else _protected(project, holdout)
    facts = {"commands": project.commands, "protected": protected, "edit": project.rules.edit}
    prompt = project.prompts(
        "agent", assignment=assignment, runs=runs, confined=shell.confine, **facts
    )
    return Order(desk, prompt, desk.put(".md", prompt), assignment.subject, runs)


def _offered(project: Project, program: Program, desk: Desk) -> list[str]:
    names = (name for name in _IN_ORDER if name in project.commands)
    lines = (program.offer(desk, name, project.commands[name]) for name in names)
    return list(filter(None, lines))


def _protected(project: Project, holdout: str) -> list[str]:
    """Without the files that only the holdout names."""
    known = {path for command in project.commands.values() for path in _paths(project, command)}
    secret = _paths(project, holdout) - known
    return [p for p in project.rules.protected() if not any(_overlap(p, s) for s in secret)]


def _paths(project: Project, command: str) -> set[str]:
    """The files and folders that a command may be naming."""
    paths = (posixpath.join(project.rules.folder, word) for word in words(command) if word)
    return {*map(posixpath.normpath, paths), *project.rules.named([command])}


def _overlap(one: str, other: str) -> bool:
    """Whether they are the same, or one holds the other."""
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
