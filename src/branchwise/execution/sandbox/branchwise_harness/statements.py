"""Runs bare asserts and `>>>` examples, and calls whose results are to be compared."""

from __future__ import annotations

import sys

from .checks import NAME, Checks, show
from .session import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main() -> None:
    session = Session()
    module = session.job["module"]
    label = "Importing the program"
    try:
        __import__(module)
        names = dict(vars(sys.modules[module]), __name__="__main__")
        names.update({NAME: Checks(module, session.job["any"]), "__builtins__": __builtins__})
        for source, label, is_test in session.job["statements"]:
            session.report("start", label)
            try:
                exec(compile(source, "<tests>", "exec", dont_inherit=True), names)
            except BaseException as error:
                session.missing(error)
                if not is_test:
                    raise
                session.fail(error, label)
            else:
                if is_test:
                    session.report("pass")
        for call in session.job["calls"]:
            session.report("value", _result(call, names))
    except BaseException as error:
        session.fail(error, label)
    session.report("done")
    session.finish()


class _TooSlow(BaseException):
    pass


def _too_slow(*_: object) -> None:
    raise _TooSlow


def _result(call: str, names: dict[str, Any]) -> str:
    import signal

    signal.signal(signal.SIGVTALRM, _too_slow)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.25)
        try:
            return show(_comparable(eval(call, names)), 2000)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        return "no answer in time"
    except BaseException:
        return "an exception"


def _comparable(value: Any) -> Any:
    """Equal values should print alike: 2.0 as 2, and floats without their last digits' noise."""
    if type(value) is float:
        value = float(f"{value:.9g}")
        return int(value) if value.is_integer() else value
    if type(value) in (list, tuple):
        return type(value)(map(_comparable, value))
    if type(value) is dict:
        return {key: _comparable(value[key]) for key in sorted(value, key=repr)}
    return value
