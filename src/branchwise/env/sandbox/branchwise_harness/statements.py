"""Runs bare asserts and `>>>` examples, and calls whose results are to be compared."""

from __future__ import annotations

import os
import sys

from .checks import NAME, Checks, show
from .session import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main() -> None:
    session = Session()
    job = session.job
    checks = Checks(job["module"], job["any"])
    try:
        names = _program(session)
    except BaseException as error:
        session.missing(error)
        session.fail(error, "Importing the program")
    else:
        names.update({NAME: checks, "__name__": "__main__", "__builtins__": __builtins__})
        if job["path"]:
            names["__file__"] = os.path.abspath(job["path"])
        run(session, checks, names)
        for call in job["calls"]:
            session.report("value", _result(call, names))
    session.report("done")
    session.finish()


def _program(session: Session) -> dict[str, Any]:
    """Its names. An empty one has none, and is left for the tests to import, if they do."""
    module = session.job["module"]
    if session.code:
        __import__(module)
        return dict(vars(sys.modules[module]))
    if package := module.rpartition(".")[0]:
        __import__(package)
    return {}


def run(session: Session, checks: Checks, names: dict[str, Any]) -> None:
    """Runs the job's statements, until one fails that is no test."""
    if session.job["runners"]:
        from .runners import disarm

        disarm(session.job["runners"], names)
    for source, label, is_test in session.job["statements"]:
        if is_test and session.has_seen_enough():
            continue
        session.start(label)
        exits = checks.exits
        try:
            exec(compile(source, "<tests>", "exec", dont_inherit=True), names)
        except BaseException as error:
            is_own = checks.exits > exits and not session.frames(error)
            if not (isinstance(error, SystemExit) and is_own and not error.code):
                session.missing(error)
                session.fail(error, label)
                if is_test:
                    continue
                return
        session.report("pass" if is_test else "no test")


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
