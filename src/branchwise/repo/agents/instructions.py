"""What an outside agent is told."""

from branchwise.repo.agents.base import Assignment, Project
from branchwise.repo.agents.programs.base import Desk, Order, Program

_IN_ORDER = ("build", "check", "metric")
_ROOM = 40_000  # characters, of which each part of the prompt takes a share


def order(project: Project, program: Program, desk: Desk, assignment: Assignment) -> Order:
    shell = desk.checkout.shell
    runs = [] if shell.confine else _offered(project, program, desk)  # we cannot confine its shell
    named = [] if program.opens_what_is_named else project.rules.protected()
    protected = [path for path in named if not project.rules.is_hidden(path)]
    prompt = project.prompts(
        "agent", assignment=assignment, runs=runs, confined=shell.confine, room=_ROOM, shown=[],
        commands=project.commands, protected=protected, edit=project.rules.edit,
    )  # fmt: skip
    return Order(desk, prompt, desk.put(".md", prompt), assignment.subject, runs)


def _offered(project: Project, program: Program, desk: Desk) -> list[str]:
    names = (name for name in _IN_ORDER if name in project.commands)
    lines = (program.offer(desk, name, project.commands[name]) for name in names)
    return list(filter(None, lines))
