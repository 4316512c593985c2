"""Define the errors that stop a run early: bad input, an outage, and a spent budget."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Report input that the user must change. The message gives the cause and the fix."""


class Outage(RuntimeError):
    """Report that a model, the disk or a cluster failed. The run can be resumed.

    An outage is never counted as a failure of the attempt that met it.
    """


class Unanswered(Outage):
    """Report that a request from the user's own HTTP client got no answer.

    The client may retry, so this ends the run only if the callback then fails.
    """

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class Exhausted(BaseException):
    """Signal that the budget cannot pay for the next call or node.

    It derives from `BaseException`, so that a callback's `except Exception` cannot turn it into a
    score.
    """

    def __init__(self, budget: str) -> None:
        super().__init__(budget)
        self.reason = f"budget_{budget}"


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for an unknown name, and suggest the closest known one."""
    names = sorted(known)
    near = difflib.get_close_matches(name, names, n=1)
    guess = f" Did you mean {near[0]!r}?" if near else ""
    listed = f" Choose from: {', '.join(names)}." if names and (len(names) < 15 or not near) else ""
    return InputError(f"Unknown {kind} {name!r}.{guess}{listed}")


def whole_number(name: str, value: object, least: int = 1) -> None:
    """Raise `InputError` unless the value is an integer of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
