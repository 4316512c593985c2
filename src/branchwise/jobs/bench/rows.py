"""Derive the rows of `bench --history`: each agent and model, plainly and with each strategy."""

from collections.abc import Iterator
from dataclasses import replace

from branchwise.agents import choice
from branchwise.config import options, strategies
from branchwise.config.spec import AgentConfig, HistoryTask, ModelConfig, PatchTask, RunSpec
from branchwise.jobs.bench.grades import ONE_DRAFT

_STRATEGIES = ("sample", "adaptive")


def rows_of(spec: RunSpec[HistoryTask]) -> dict[str, RunSpec[PatchTask]]:
    """Map each row's name to the spec of its `solve` runs. The first row is a plain attempt."""
    # The hidden tests are not there to show the bug, so each attempt is asked for a test.
    task = options.build(PatchTask, vars(spec.task), reproduce=True)
    agents, rows = list(_agents(spec)), {}
    for label, agent, model in agents:
        is_plain = agent.name != "builtin" or len(model.names) == 1
        for name in [*[ONE_DRAFT] * is_plain, *(spec.task.strategies or _STRATEGIES)]:
            strategy = "sample" if name == ONE_DRAFT else name
            search = replace(spec.search, strategy=(strategy,), workers=1)
            strategies.checked("solve", *strategies.chosen("solve", search))
            row = RunSpec("solve", task, model, spec.budget, spec.env, agent, search)
            if name == ONE_DRAFT:
                once = replace(spec.budget, nodes=1)
                row = replace(row, budget=once, task=replace(task, candidates=1))
            rows[f"{name} by {label}" if len(agents) > 1 else name] = row
    return rows


def with_models(spec: RunSpec[HistoryTask]) -> RunSpec[HistoryTask]:
    """Fill in the built-in agent's default model, so that a resume gets the same one."""
    if "builtin" not in _agent_names(spec.task):
        return spec
    named = replace(spec.model, names=spec.model.names or spec.task.agent_models)
    return replace(spec, model=choice.with_models(named, spec.agent))


def _agent_names(task: HistoryTask) -> list[str]:
    return list(dict.fromkeys(task.agents or ([] if task.agent_commands else ["builtin"])))


def _agents(spec: RunSpec[HistoryTask]) -> Iterator[tuple[str, AgentConfig, ModelConfig]]:
    """Yield each agent with each of its models, and a label for the two."""
    task, models = spec.task, tuple(dict.fromkeys(spec.model.names))
    # For an outside agent, --model names the critic and the judge of ties, unless it names rivals.
    are_rivals = not {"builtin", "aider"}.isdisjoint(_agent_names(task))
    judges = replace(spec.model, names=models if models and not are_rivals else ("none",))
    for name in _agent_names(task):
        agent = AgentConfig(name, timeout=task.agent_timeout)
        if name == "builtin":
            # Each model alone, and then all of them as `solve` uses them, the cheapest first.
            for names in dict.fromkeys([*((model,) for model in models), models]):
                yield " + ".join(names), agent, replace(spec.model, names=names)
            continue
        own = task.agent_models or (models if name == "aider" else ())
        for model in dict.fromkeys(own) or [""]:
            yield f"{name} {model}".strip(), replace(agent, model=model or None), judges
    for number, command in enumerate(task.agent_commands, 1):
        label = f"command {number}" if len(task.agent_commands) > 1 else "command"
        yield label, AgentConfig(command=command, timeout=task.agent_timeout), judges
