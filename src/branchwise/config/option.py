"""A setting is one field. Its flag, its variable and its YAML key all come from that."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, Self


class Option:
    def __init__(self, value: str, meaning: str, default: object, resume: str, group: str) -> None:
        self.value, self.meaning, self.default = value, meaning, default
        self.resume, self.group = resume, group


def option(
    value: str = "",
    meaning: str = "",
    default: object = None,
    resume: Literal["fixed", "kept", "flag"] = "kept",
    group: str = "job",
) -> Any:
    """`value` is what `--help` shows after the flag: nothing for a switch, and NAME... to repeat.

    An option without a `meaning` has no flag. A resume refuses to change one that is "fixed",
    and `branchwise resume` takes one that is "flag".
    """
    return Option(value, meaning, default, resume, group)


def spelt(name: str) -> str:
    """As users write an option. One that is a keyword of Python's has a `_` after its name."""
    return name.removesuffix("_")


class Settings:
    """The values of a schema's options, which `sources` has checked."""

    job = ""  # its section in YAML

    def __init__(self, **values: Any) -> None:
        for name, described in self.options().items():
            setattr(self, name, values.get(name, described.default))

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Its own first, and then those that it inherits."""
        fields = ((name, getattr(cls, name)) for base in cls.__mro__ for name in vars(base))
        return {name: value for name, value in fields if isinstance(value, Option)}

    def but(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def fixed(self) -> dict[str, Any]:
        """The values that belong to a run's identity."""
        names = (name for name, option in self.options().items() if option.resume == "fixed")
        return {spelt(name): getattr(self, name) for name in names}
