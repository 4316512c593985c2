"""List the options of each command, and convert between their flat keys and a `RunSpec`."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from branchwise.config.spec import (
    AgentConfig,
    BenchTask,
    BudgetOptions,
    EnvConfig,
    HistoryTask,
    ImproveTask,
    ModelConfig,
    PatchTask,
    ProgramTask,
    RunSpec,
    SearchConfig,
)

P = TypeVar("P")
_SHARED = (ModelConfig, BudgetOptions, SearchConfig, EnvConfig)
# The parts that each command reads. "model" stands for whatever only calls a model.
PARTS: dict[str, tuple[type, ...]] = {
    "solve": (ProgramTask, PatchTask, AgentConfig, *_SHARED),
    "improve": (ImproveTask, AgentConfig, *_SHARED),
    "bench": (BenchTask, HistoryTask, *_SHARED),
    "doctor": (ModelConfig, EnvConfig, AgentConfig),
    "model": (ModelConfig,),
}
PATCH_KEYS = {"check", "tasks"}  # With either, `solve` finds patches and not a program.


class Option(NamedTuple):
    """A field of a part, as `spec.option` declared it."""

    key: str
    part: type
    field: str
    default: Any
    metavar: str
    help: Any  # text, or until `of_command` has chosen one, a text for each command
    resume: str


def of_part(part: type) -> Iterator[Option]:
    for field in fields(part):
        if field.metadata:
            declared = {**field.metadata, "key": field.metadata["key"] or field.name}
            yield Option(part=part, field=field.name, default=field.default, **declared)


@functools.cache
def of_command(command: str) -> Mapping[str, Option]:
    """Return a command's options by their keys."""
    options = {}
    for part in PARTS[command]:
        for option in of_part(part):
            if isinstance(option.help, str):
                options[option.key] = option
            elif command in option.help:
                options[option.key] = option._replace(help=option.help[command])
    return options


def resumable() -> dict[str, Option]:
    """Return the options that a resume may change. `solve` has them all."""
    return {key: each for key, each in of_command("solve").items() if each.resume == "flag"}


def build(part: type[P], values: Mapping[str, Any], **derived: Any) -> P:
    """Make one part from validated values. `derived` sets the fields that are not options."""
    given = {each.field: values[each.key] for each in of_part(part) if each.key in values}
    return part(**given, **derived)


def to_spec(command: str, values: Mapping[str, Any]) -> RunSpec[Any]:
    """Group a command's validated values into a spec."""
    from branchwise.engine.budget import Budget  # here, since `--help` must not import asyncio

    is_patch = command == "solve" and any(values.get(key) is not None for key in PATCH_KEYS)
    kind = PatchTask if is_patch else HistoryTask if "history" in values else PARTS[command][0]
    return RunSpec(
        command,
        task=build(kind, values),
        model=build(ModelConfig, values, needs_price=values.get("budget_usd") is not None),
        budget=Budget(**vars(build(BudgetOptions, values))),
        env=build(EnvConfig, values),
        agent=build(AgentConfig, values if AgentConfig in PARTS[command] else {}),
        search=build(SearchConfig, values),
    )


def to_values(spec: RunSpec[object]) -> dict[str, Any]:
    """Flatten a spec into a value for each option of its command."""
    parts = spec.model, spec.env, spec.agent, spec.search, spec.task
    values = {each.key: getattr(spec.budget, each.field) for each in of_part(BudgetOptions)}
    values |= {
        each.key: getattr(part, each.field)
        for part in parts
        if type(part) in PARTS[spec.command]
        for each in of_part(type(part))
    }
    return {key: values.get(key, each.default) for key, each in of_command(spec.command).items()}


def fixed(spec: RunSpec[object]) -> dict[str, Any]:
    """Return the values that belong to a run's identity."""
    options = of_command(spec.command)
    return {key: value for key, value in to_values(spec).items() if options[key].resume == "fixed"}
