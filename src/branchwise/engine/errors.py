"""The three ways in which a run stops early."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user must change something. The message gives the cause and the fix."""


class Outage(RuntimeError):
    """A model, the disk or a cluster gave out. Nobody's attempt is at fault; the run resumes."""


class Unanswered(Outage):
    """A call of the user's own client. It ends the run only if the callback then fails."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class Exhausted(BaseException):
    """A budget has no room for the next call.

    It is no `Exception`, so that a callback's `except Exception` cannot turn it into a score.
    """

    def __init__(self, budget: str) -> None:
        super().__init__(budget)
        self.reason = f"budget_{budget}"


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    names = sorted(known)
    near = difflib.get_close_matches(name, names, n=1)
    guess = f" Did you mean {near[0]!r}?" if near else ""
    listed = f" Choose from: {', '.join(names)}." if names and (len(names) < 15 or not near) else ""
    return InputError(f"Unknown {kind} {name!r}.{guess}{listed}")


def whole_number(name: str, value: object, least: int = 1) -> None:
    """Refuse anything but an integer of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
