"""Load a `RunSpec`. Flags override BRANCHWISE_* variables, which override the YAML file.

Also convert a spec to and from the flat `config` that a run stores for its resume.
"""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_type_hints

import pydantic
import yaml

from branchwise.config import files, kinds, options
from branchwise.config.options import Option
from branchwise.config.spec import AgentConfig, ModelConfig, PatchTask, ProgramTask, RunSpec, option
from branchwise.config.strategies import without_foreign
from branchwise.engine import text
from branchwise.engine.errors import InputError, unknown
from branchwise.engine.masking import is_credential

DEFAULT_FILE = Path("branchwise.yaml")
MAX_CHARACTERS, MAX_VALUES = 1_000_000, 100_000
Values = dict[str, Any]  # by the options' flat keys

_SECTIONS = {"solve": "solve", "bench": "solve", "improve": "improve"}  # of the file, by command
# Either of a pair overrides both from a weaker source.
_PAIRS = (("maximize", "minimize"), ("agent", "agent_command"), ("metric_name", "metric_regex"))
# `solve` finds either a program or a patch, and each kind has options of its own.
_PROGRAM_TESTS = {"tests", "cases", "start", "module"}
_PROGRAM, _PATCH, _AGENT = (
    [each.key for each in options.of_part(part) if each.key not in ("out", "candidates")]
    for part in (ProgramTask, PatchTask, AgentConfig)
)
_PROGRAM_ONLY, _PATCH_ONLY = (*_PROGRAM, "python"), (*_PATCH, "setup", "link", *_AGENT)
_HISTORY_ONLY = [key for key in _PATCH_ONLY if key in options.of_command("bench")]


def load(
    command: str, flags: Mapping[str, Any] | None = None, file: str | None = None
) -> RunSpec[Any]:
    """Load the spec of `solve`, `improve` or `bench`."""
    values = merged(command, flags, file)
    if command == "solve":
        _check_one_kind(values)
    elif command == "bench":
        values = _of_bench(values, flags or {})
    return options.to_spec(command, values)


def load_model(flags: Mapping[str, Any] | None = None, file: str | None = None) -> ModelConfig:
    """Load only the settings of the model."""
    return options.build(ModelConfig, merged("model", flags, file))


def merged(command: str, flags: Mapping[str, Any] | None, file: str | None) -> Values:
    """Validate each source, and return the values that the command's options end up with."""
    named = file or os.environ.get("BRANCHWISE_CONFIG")
    path, job = Path(named) if named else DEFAULT_FILE, _SECTIONS.get(command, "")
    top, sections = _from_file(path) if named or path.exists() else ({}, {})
    section, variables = sections.get(job, {}), _from_environment(command)
    if job:
        top, variables = without_foreign(job, top), without_foreign(job, variables)
    if "search_strategy" in section and section["search_strategy"].type:
        top.pop("strategy", None)
    elif "search_strategy" in section and "search_strategy" in top:
        update = {"type": top["search_strategy"].type}
        section["search_strategy"] = section["search_strategy"].model_copy(update=update)
    given = checked(command, flags or {})
    if command == "solve":
        has_metric = (
            "metric" in top | sections.get("improve", {}) or "BRANCHWISE_METRIC" in os.environ
        )
        has_program = bool((top | variables).keys() & _PROGRAM_TESTS)
        ignored = _of_other_kind(top | variables, section, given, has_metric)
        top, section, variables = (
            {key: value for key, value in source.items() if key not in ignored}
            for source in (top, section, variables)
        )
        for source in (top, variables):
            if has_metric:  # A holdout that all commands share is then a second metric.
                source.pop("holdout", None)
            if has_program and ignored is _PROGRAM_ONLY:
                source.pop("candidates", None)
    values = top
    for source in (section, sections.get(command, {}) if command != job else {}, variables, given):
        overridden = {key for pair in _PAIRS if source.keys() & pair for key in pair}
        values = {key: value for key, value in values.items() if key not in overridden} | source
    return {key: value for key, value in values.items() if key in options.of_command(command)}


def stored(spec: RunSpec[object]) -> Values:
    """Return the values that a resume needs, as JSON. They name a key's variable, never the key."""
    known = options.of_command(spec.command)
    entries = (entry.partition("=") for entry in spec.env.variables)
    variables = (n if is_credential(n, value) else n + sign + value for n, sign, value in entries)
    spec = replace(spec, env=replace(spec.env, variables=tuple(variables)))
    return {
        key: _adapter(known[key]).dump_python(value, mode="json", exclude_defaults=True)
        for key, value in options.to_values(spec).items()
        if value != known[key].default and key != "run_dir"
    }


def resumed(
    command: str,
    config: Mapping[str, Any],
    flags: Mapping[str, Any],
    moved: Callable[[Path], Path] = Path,
) -> RunSpec[Any]:
    """Rebuild a stored run's spec. Only flags change it, and those that allow more add to it.

    `moved` finds where a stored path is now.
    """
    known = {key: config[key] for key in options.of_command(command) if key in config}
    for key in known.keys() & {"allow_read", "allow_write"}:
        known[key] = [path for path in map(moved, map(Path, known[key])) if path.exists()]
    for key in flags.keys() & known.keys() & {"allow_read", "allow_write", "env", "ignore_test"}:
        flags = {**flags, key: [*known[key], *flags[key]]}
    values = checked(command, {**known, **flags})
    paths = {key: moved(value) for key, value in values.items() if isinstance(value, Path)}
    return options.to_spec(command, values | paths)


def checked(command: str, values: Mapping[str, Any], where: str = "--{}") -> Values:
    """Validate values of a command's options. `where` starts an error, and holds {} for the key."""
    return _validated(options.of_command(command), values, where)


def _validated(known: Mapping[str, Option], values: Mapping[str, Any], where: str) -> Values:
    valid = {}
    for key in filter(values.__contains__, known):
        try:
            valid[key] = _adapter(known[key]).validate_python(values[key])
        except pydantic.ValidationError as errors:
            name = key.replace("_", "-") if where == "--{}" else key
            raise kinds.invalid(errors, where.format(name), _type_of(known[key])) from None
    for key in values:
        if key not in known:
            raise InputError(f"{where.format(key)}: {unknown('setting', key, known)}")
    return valid


@functools.cache
def _types_in(part: type) -> dict[str, Any]:
    return get_type_hints(part, localns={"kinds": kinds}, include_extras=True)


def _type_of(declared: Option) -> Any:
    return _types_in(declared.part)[declared.field]


@functools.cache
def _adapter(declared: Option) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(_type_of(declared), config={"coerce_numbers_to_str": True})


def _check_shape(root: yaml.Node | None, path: Path) -> None:
    """Refuse a repeated key, which PyYAML would accept, and aliases that expand without bound."""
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


@dataclass
class _Sections:
    """The keys that a file has besides the commands' options."""

    solve: dict[Any, Any] | None = option()  # noqa: RUF009
    bench: dict[Any, Any] | None = option()  # noqa: RUF009
    improve: dict[Any, Any] | None = option()  # noqa: RUF009


def _from_file(path: Path) -> tuple[Values, dict[str, Values]]:
    """Return the file's top level, which serves every command, and its sections by name."""

    def level(known: Mapping[str, Option], values: dict[Any, Any], where: str) -> Values:
        given = {str(k).replace("-", "_"): v for k, v in values.items() if v is not None}
        return _validated(known, given, "{} in " + where.replace("{", "{{").replace("}", "}}"))

    sections = {each.key: each for each in options.of_part(_Sections)}
    known = {key: each for name in _SECTIONS for key, each in options.of_command(name).items()}
    top = level(sections | known, _read(path), str(path))
    return top, {
        job: level(options.of_command(job), top.pop(job, {}), f"`{job}:` of {path}")
        for job in sections
    }


def _from_environment(command: str) -> Values:
    values: Values = {
        key: value
        for key in options.of_command(command)
        if (value := os.environ.get(f"BRANCHWISE_{key.upper()}"))
    }
    if "model" in values:
        values["model"] = [name.strip() for name in values["model"].split(",")]
    return checked(command, values, "The BRANCHWISE_ variable for {}")


def _of_other_kind(
    shared: Values, section: Values, flags: Values, has_metric: bool
) -> tuple[str, ...]:
    """Decide whether `solve` is to find a program or a patch, and list the other kind's options.

    The strongest source decides. A `check` that all commands share may be meant for `improve`.
    """
    for values in (flags, section):
        if values.keys() & (options.PATCH_KEYS | _PROGRAM_TESTS):
            return _PROGRAM_ONLY if values.keys() & options.PATCH_KEYS else _PATCH_ONLY
    is_patch = "tasks" in shared or ("check" in shared and not has_metric)
    return _PROGRAM_ONLY if is_patch and not shared.keys() & _PROGRAM_TESTS else _PATCH_ONLY


def _check_one_kind(values: Values) -> None:
    """Refuse flags of `solve` that mix a search for a program with a search for a patch."""
    if all(values.get(key) is None for key in options.PATCH_KEYS):
        refused, reason = _PATCH_ONLY, "works only with --check. Add that, or leave it out"
    elif values.get("check") is None or values["check"].strip():
        refused = _PROGRAM_ONLY
        reason = "is for a single program, and not for --check. Leave one out"
    else:
        raise InputError("--check is empty. Give a command, such as --check 'pytest -q'.")
    for key in refused:
        if key in values and values[key] != options.of_command("solve")[key].default:
            raise InputError(f"--{key.replace('_', '-')} {reason}.")


def _of_bench(values: Values, flags: Mapping[str, Any]) -> Values:
    """Keep the values that suit this kind of `bench`, and refuse the flags that do not."""
    foreign, reason = _HISTORY_ONLY, "works only with --history. Add that, or leave it out"
    if "history" in values:
        foreign, reason = ["python"], "is for single programs, and not for --history"
        if not values.get("check", "").strip():
            raise InputError("--history needs the tests' command, such as --check 'pytest -q'.")
    for key in filter(flags.__contains__, foreign):
        raise InputError(f"--{key.replace('_', '-')} {reason}.")
    # An agent that is named for all commands is one value, where `bench` takes a list.
    agents = checked("bench", {key: values[key] for key in _AGENT if key in values})
    return {key: value for key, value in (values | agents).items() if key not in foreign}
