"""Write the prompt for an external agent, and list the commands that it may run."""

from branchwise.agents.base import PromptContext
from branchwise.agents.external import channel, repro_file
from branchwise.agents.external.base import AgentFolder, AgentProgram, Invocation
from branchwise.agents.terminal import Terminal
from branchwise.env.project import Project

_COMMAND_ORDER = ("build", "check", "same", "metric")
_CONTEXT_BUDGET = 40_000  # characters, of which each part of the prompt takes a share


def invocation(
    project: Project, program: AgentProgram, folder: AgentFolder, context: PromptContext
) -> Invocation:
    confined, runs = folder.is_confined, _offered(project, program, folder)
    limits = Terminal(project, confined).limits
    named = [] if program.opens_what_is_named else project.policy.protected()
    protected = [path for path in named if not project.policy.is_hidden(path)]
    repro = repro_file.prepare(folder)
    prompt = project.prompts(
        "agent", assignment=context, runs=runs, confined=confined, room=_CONTEXT_BUDGET,
        shown=[], commands=project.commands, protected=protected, edit=project.policy.edit,
        editable_tests=project.policy.editable_tests(), limits=limits,
        repro_file=repro if program.writes_outside else "", folder=project.policy.folder,
    )  # fmt: skip
    file = folder.put(".md", prompt)
    calls = folder.make("calls") if context.experiments else None
    programs = channel.install(folder, calls)
    return Invocation(
        folder, prompt, file, repro, context.subject, runs, programs, calls, context.asks_for_test
    )


def _offered(project: Project, program: AgentProgram, folder: AgentFolder) -> list[str]:
    names = (name for name in _COMMAND_ORDER if name in project.commands)
    lines = (program.offer(folder, name, project.commands[name]) for name in names)
    return list(filter(None, lines))
