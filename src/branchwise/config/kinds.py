"""Define the types that an option's value can have, and the message for an invalid value."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import pydantic
import pytimeparse
from pydantic import AfterValidator, BeforeValidator, Field

from branchwise.engine import text
from branchwise.engine.errors import InputError, unknown

M = TypeVar("M", bound=pydantic.BaseModel)
MAX_HINT = 20_000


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


def _hint(value: str) -> str:
    if not value.strip() or len(value) > MAX_HINT:
        raise ValueError(f"give some words, of at most {MAX_HINT:,} characters")
    return value.strip()


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _absolute(path: Path) -> Path:
    """Make a path absolute without following links. Like a shell, keep an unknown ~name."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def _absolute_test(path: Path) -> Path:
    """Make only the FILE of FILE::TEST absolute, since a `..` in TEST is not a folder."""
    file, selects, test = str(path).partition("::")
    return Path(f"{_absolute(Path(file))}{selects}{test}")


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _bytes(value: Any) -> Any:
    try:
        size = int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(_no_bool(value)))
    except pydantic.ValidationError:
        size = 0
    if not 2**20 <= size < 2**60:
        raise ValueError("give a size of at least 1MiB, such as 512MiB or 8GiB")
    return size


def _existing(path: Path) -> Path:
    if not os.path.exists(path):
        raise ValueError("there is no such file or folder")
    return path


def _variable(entry: str) -> str:
    if not re.fullmatch(r"(?s)[A-Za-z_][\w.-]*(=[^\0]*)?", entry.lstrip()):
        raise ValueError("give NAME or NAME=VALUE")
    return entry.lstrip()


Integer = Annotated[int, BeforeValidator(_no_bool)]
Whole = Annotated[Integer, Field(ge=0)]  # 0, 1, 2 and so on
Count = Annotated[Integer, Field(ge=1)]  # 1, 2, 3 and so on
Workers = Annotated[Count, Field(le=4096)]
Number = Annotated[float, BeforeValidator(_no_bool), Field(allow_inf_nan=False)]
Dollars = Annotated[Number, Field(ge=0)]
Margin = Annotated[Number, Field(ge=0)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=1e9)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Hint = Annotated[str, AfterValidator(_hint)]
Price = Annotated[tuple[Dollars, Dollars], BeforeValidator(_price)]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
AllowedPaths = Annotated[
    tuple[Annotated[AbsolutePath, AfterValidator(_existing)], ...], BeforeValidator(_listed)
]
Variables = Annotated[
    tuple[Annotated[str, AfterValidator(_variable)], ...], BeforeValidator(_listed)
]
Size = Annotated[int, BeforeValidator(_bytes)]
SandboxName = Annotated[
    Literal["auto", "bubblewrap", "landlock", "srt"], BeforeValidator(_lower_case)
]
Paths = Annotated[
    tuple[Annotated[Path, AfterValidator(_absolute_test)], ...], BeforeValidator(_listed)
]


class Strict(pydantic.BaseModel):
    """A frozen model that refuses unknown keys."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class SearchStrategy(Strict):
    type: str | None = None
    params: dict[str, pydantic.JsonValue] | None = None


class ShadowEval(Strict):
    """Hold the YAML key `shadow_eval`, which names the model that `tune` and `distill` ask."""

    judge_model: str | None = None


def validated(kind: type[M], values: Mapping[str, Any], where: str) -> M:
    """Validate values as a model. `where` starts an error message, and holds {} for the key."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as errors:
        raise invalid(errors, where.format(errors.errors()[0]["loc"][0]), kind) from None


def invalid(errors: pydantic.ValidationError, subject: str, kind: Any) -> InputError:
    """Describe the first error in a value of the type `kind`. `subject` names the value."""
    error = errors.errors()[0]
    if error["type"] in ("extra_forbidden", "invalid_key"):
        model, *_ = get_args(kind) or [kind]  # the type may be `Model | None`
        message = unknown("setting", str(error["loc"][-1]), model.model_fields)
        return InputError(f"{subject}: {message}")
    cause = error["msg"].removeprefix("Value error, ")
    value = text.one_line(repr(error["input"]), 60)
    return InputError(f"{subject} cannot be {value}: {cause[0].lower()}{cause[1:]}.")
