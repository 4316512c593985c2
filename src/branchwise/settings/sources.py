"""Settings. Flags beat BRANCHWISE_* variables, which beat the YAML file."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import pytimeparse
import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from branchwise.engine import text
from branchwise.engine.budget import Budget
from branchwise.engine.errors import InputError, unknown
from branchwise.settings import files

DEFAULT_FILE = Path("branchwise.yaml")
MAX_CHARACTERS, MAX_VALUES = 1_000_000, 100_000
M = TypeVar("M", bound=pydantic.BaseModel)


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _no_bool(value)
    try:
        return float(value[:-2]) / 1000 if value.endswith("ms") else float(value)
    except ValueError:
        if (seconds := pytimeparse.parse(value)) is None:
            raise ValueError("give a duration, such as 30s, 10m or 1h30m") from None
        return seconds


def _price(value: Any) -> Any:
    parts = value.split(",") if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or len(parts) != 2:
        raise ValueError("give IN,OUT in dollars per million tokens, such as 0.4,1.6")
    return parts


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path.expanduser()))  # not resolved: a venv's python is a link


Whole = Annotated[int, BeforeValidator(_no_bool), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_no_bool), Field(ge=1)]
Number = Annotated[float, BeforeValidator(_no_bool), Field(allow_inf_nan=False)]
Dollars = Annotated[Number, Field(ge=0)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=1e9)]
Names = Annotated[list[str], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])]
Place = Annotated[Path, AfterValidator(_absolute)]


class Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class _SearchStrategy(Strict):
    type: str | None = None
    params: dict[str, pydantic.JsonValue] | None = None


class _ShadowEval(Strict):
    judge_model: str | None = None


class Settings(Strict):
    """Every setting of every command, so that one file can serve them all."""

    model: Names = Field(default_factory=list)
    base_url: str | None = None
    api_key_env: str | None = None
    price: Annotated[tuple[Dollars, Dollars], BeforeValidator(_price)] | None = None
    call_timeout: Duration = 600
    retry_time: Duration = 60
    prompts: Place | None = None
    budget_usd: Dollars | None = None
    budget_tokens: Whole | None = None
    budget_calls: Whole | None = None
    budget_nodes: Whole | None = None
    budget_time: Duration | None = None
    workers: Annotated[Count, Field(le=4096)] | None = None
    dask: str | None = None
    run_dir: Place | None = None
    seed: Annotated[int, BeforeValidator(_no_bool)] = 0
    strategy: Names = Field(default_factory=list)
    search_strategy: _SearchStrategy = _SearchStrategy()
    shadow_eval: _ShadowEval = _ShadowEval()
    timeout: Duration | None = None
    # solve
    tests: Place | None = None
    cases: Place | None = None
    out: Place | None = None
    python: str | None = None
    start: Place | None = None
    module: str | None = None
    candidates: Count = 1
    unconfined: bool = False
    # bench
    every: Count = 1
    cache: Place | None = None
    # improve
    goal: str | None = None
    metric: str | None = None
    maximize: bool = False
    minimize: bool = False
    metric_name: str | None = None
    metric_regex: str | None = None
    repeats: Count | None = None
    check: str | None = None
    holdout: str | None = None
    setup: str | None = None
    edit: Names = Field(default_factory=list)
    protect: Names = Field(default_factory=list)
    link: Names = Field(default_factory=list)
    confine: bool = False
    target: Number | None = None
    patience: Count | None = None
    agent: str | None = None
    agent_command: str | None = None
    agent_model: str | None = None
    agent_timeout: Duration = 1800
    plugin: Place | None = None

    def budget(self, default_nodes: int, idle: Collection[str] = ()) -> Budget:
        """`idle` names the budgets that this run could never use up, and that so bound nothing."""
        given = Budget(
            self.budget_nodes,
            self.budget_calls,
            self.budget_tokens,
            self.budget_usd,
            self.budget_time,
        )
        return given if set(given.limits()) - set(idle) else replace(given, nodes=default_nodes)

    def chosen_strategy(self, default: str) -> tuple[str, dict[str, Any]]:
        """Its name and parameters. The file's parameters belong to the file's type."""
        named = self.search_strategy.type
        name = self.strategy[-1] if self.strategy else named or default
        return name, dict(self.search_strategy.params or {}) if named in (None, name) else {}

    def stored(self) -> dict[str, Any]:
        """What a resume needs. A key's variable is named here; its value never is."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"run_dir"})


def validated(kind: type[M], values: Mapping[str, Any], where: str, flags: bool = False) -> M:
    """`where` holds {} for a setting's name."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    name = str(error["loc"][0])
    if error["type"] in ("extra_forbidden", "invalid_key"):
        section = kind.model_fields[name].annotation if len(error["loc"]) > 1 else kind
        message = unknown("setting", str(error["loc"][-1]), getattr(section, "model_fields", ()))
        raise InputError(f"{where.format(name)}: {message}")
    name = name.replace("_", "-") if flags else name
    cause = error["msg"].removeprefix("Value error, ")
    value = text.one_line(repr(error["input"]), 60)
    raise InputError(f"{where.format(name)} cannot be {value}: {cause[0].lower()}{cause[1:]}.")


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


def _from_file(path: Path) -> dict[str, Any]:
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
    return {str(key).replace("-", "_"): value for key, value in values.items() if value is not None}


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {
        name: value
        for name in Settings.model_fields
        if (value := os.environ.get(f"BRANCHWISE_{name.upper()}"))
    }
    if "model" in values:
        values["model"] = [name.strip() for name in values["model"].split(",")]
    return values


def load(flags: Mapping[str, Any] | None = None, file: str | None = None) -> Settings:
    named = file or os.environ.get("BRANCHWISE_CONFIG")
    path = Path(named) if named else DEFAULT_FILE
    merged = _from_file(path) if named or path.exists() else {}
    validated(Settings, merged, "{} in " + str(path).replace("{", "{{").replace("}", "}}"))
    for values, where in (
        (_from_environment(), "The BRANCHWISE_ variable for {}"),
        (flags or {}, "--{}"),
    ):
        validated(Settings, values, where, flags=where == "--{}")
        # Either of a pair overrides both from a weaker source.
        for pair in (
            ("maximize", "minimize"),
            ("agent", "agent_command"),
            ("metric_name", "metric_regex"),
        ):
            if any(name in values for name in pair):
                merged = {name: value for name, value in merged.items() if name not in pair}
        merged |= values
    return Settings.model_validate(merged)


def resumed(stored: Mapping[str, Any], flags: Mapping[str, Any]) -> Settings:
    """A stored run's settings. Only flags change them: a stray variable or file must not."""
    return validated(Settings, {**stored, **flags}, "--{}", flags=True)
