"""Where settings come from: flags beat BRANCHWISE_* variables, which beat the YAML file."""

import functools
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import pydantic
import yaml

from branchwise.config import files, kinds
from branchwise.config.option import Settings, option, spelt
from branchwise.config.schema import (
    FOR_A_PATCH,
    FOR_A_PROGRAM,
    PROGRAM_TESTS,
    AllSettings,
    ImproveSettings,
    SearchSettings,
    SolveSettings,
)
from branchwise.config.strategies import without_foreign
from branchwise.engine import text
from branchwise.engine.budget import Budget
from branchwise.engine.errors import InputError

DEFAULT_FILE = Path("branchwise.yaml")
MAX_CHARACTERS, MAX_VALUES = 1_000_000, 100_000
S = TypeVar("S", bound=Settings)
# Either of a pair overrides both from a weaker source.
_PAIRS = (("maximize", "minimize"), ("agent", "agent_command"), ("metric_name", "metric_regex"))


class _File(AllSettings):
    solve: dict[Any, Any] | None = option()
    improve: dict[Any, Any] | None = option()


@functools.cache
def _checker(schema: Any) -> type[kinds.Strict]:
    types = get_type_hints(schema, localns={"kinds": kinds}, include_extras=True)
    fields: dict[str, Any] = {
        name: (types[name], pydantic.Field(each.default, alias=spelt(name)))
        for name, each in schema.options().items()
    }
    return pydantic.create_model(schema.__name__, __base__=kinds.Strict, **fields)


def checked(schema: type[Settings], values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The given values, each as its option's kind. `where` holds {} for an option's name."""
    model = kinds.validated(_checker(cast(Any, schema)), values, where, flags=where == "--{}")
    return {name: getattr(model, name) for name in schema.options() if spelt(name) in values}


def _check_shape(root: yaml.Node | None, path: Path) -> None:
    """Refuse a repeated key, of which YAML would silently keep the last, and endless aliases."""
    pending = [root]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if (name := str(key.value).replace("-", "_")) in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"{path}, line {line}: {name} is set twice. Keep one.")
                seen.add(name)
                pending.append(value)
    raise InputError(f"{path} holds over {MAX_VALUES:,} values. Make it smaller.")


def _read(path: Path) -> dict[Any, Any]:
    source = files.read(path, "the configuration", MAX_CHARACTERS)
    try:
        _check_shape(yaml.compose(source, yaml.SafeLoader), path)
        values = yaml.safe_load(source) or {}
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or text.one_line(str(error))
        raise InputError(
            f"{path}{line} is not valid YAML: {cause}. Indent with spaces, and quote any value "
            "that holds ': ' or starts with a symbol."
        ) from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold lines of `setting: value`.")
    return values


def _from_file(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Its top level, and each job's section."""

    def level(schema: type[Settings], values: dict[Any, Any], where: str) -> dict[str, Any]:
        given = {str(k).replace("-", "_"): v for k, v in values.items() if v is not None}
        return checked(schema, given, "{} in " + where.replace("{", "{{").replace("}", "}}"))

    top = level(_File, _read(path), str(path))
    return top, {
        schema.job: level(schema, top.pop(schema.job, {}), f"`{schema.job}:` of {path}")
        for schema in (SolveSettings, ImproveSettings)
    }


def _from_environment(schema: type[Settings]) -> dict[str, Any]:
    values: dict[str, Any] = {
        name: value
        for name in map(spelt, schema.options())
        if (value := os.environ.get(f"BRANCHWISE_{name.upper()}"))
    }
    if "model" in values:
        values["model"] = [name.strip() for name in values["model"].split(",")]
    return checked(schema, values, "The BRANCHWISE_ variable for {}")


def _other_kinds(
    shared: dict[str, Any], section: dict[str, Any], flags: dict[str, Any], has_metric: bool
) -> tuple[str, ...]:
    """The options of the kind of `solve` that is not meant. A shared check may be `improve`'s."""
    for values in (flags, section):
        if "check" in values or values.keys() & PROGRAM_TESTS:
            return FOR_A_PROGRAM if "check" in values else FOR_A_PATCH
    is_ours = "check" in shared and not has_metric and not shared.keys() & PROGRAM_TESTS
    return FOR_A_PROGRAM if is_ours else FOR_A_PATCH


def load(schema: type[S], flags: Mapping[str, Any] | None = None, file: str | None = None) -> S:
    named = file or os.environ.get("BRANCHWISE_CONFIG")
    path = Path(named) if named else DEFAULT_FILE
    merged, sections = _from_file(path) if named or path.exists() else ({}, {})
    section, variables = sections.get(schema.job, {}), _from_environment(schema)
    if schema.job:
        merged, variables = (without_foreign(schema.job, each) for each in (merged, variables))
    if "search_strategy" in section and section["search_strategy"].type:
        merged.pop("strategy", None)
    elif "search_strategy" in section and "search_strategy" in merged:
        update = {"type": merged["search_strategy"].type}
        section["search_strategy"] = section["search_strategy"].model_copy(update=update)
    given = checked(schema, flags or {}, "--{}")
    if schema is SolveSettings:
        has_metric = (
            "metric" in merged | sections.get("improve", {}) or "BRANCHWISE_METRIC" in os.environ
        )
        foreign = _other_kinds(merged | variables, section, given, has_metric)
        merged, section, variables = (
            {name: value for name, value in values.items() if name not in foreign}
            for values in (merged, section, variables)
        )
    for values in (section, variables, given):
        overridden = {name for pair in _PAIRS if values.keys() & pair for name in pair}
        merged = {name: value for name, value in merged.items() if name not in overridden} | values
    return schema(**merged)


def stored(settings: Settings) -> dict[str, Any]:
    """What a resume needs. A key's variable is named here; its value never is."""
    model = _checker(cast(Any, type(settings))).model_construct(**vars(settings))
    return model.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"run_dir"})


def resumed(schema: type[S], stored: Mapping[str, Any], flags: Mapping[str, Any]) -> S:
    """A stored run's settings. Only flags change them: a stray variable or file must not."""
    ours = {name: stored[name] for name in map(spelt, schema.options()) if name in stored}
    return schema(**checked(schema, {**ours, **flags}, "--{}"))


def budget(settings: SearchSettings, default_nodes: int, idle: Collection[str] = ()) -> Budget:
    """`idle` names the budgets that this run could never use up, and that so bound nothing."""
    counts = settings.budget_nodes, settings.budget_calls, settings.budget_tokens
    given = Budget(*counts, settings.budget_usd, settings.budget_time)
    return given if set(given.limits()) - set(idle) else replace(given, nodes=default_nodes)
