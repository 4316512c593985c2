"""Run bare asserts and `>>>` examples, and evaluate the calls on which programs are compared."""

from __future__ import annotations

import os
import sys

from .checks import NAME, Checks, show
from .session import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RAISED, TOO_SLOW = "an exception", "no answer in time"
# A call's CPU time. After a few calls have used it up, the rest get a tenth of it.
_SECONDS, _SLOW_CALLS = 0.25, 2


def main() -> None:
    session = Session()
    job = session.job
    checks = Checks(job["module"], job["any"])
    try:
        names = _import_program(session)
    except BaseException as error:
        session.report_if_missing(error)
        session.fail(error, "Importing the program")
    else:
        names.update({NAME: checks, "__name__": "__main__", "__builtins__": __builtins__})
        if job["path"]:
            names["__file__"] = os.path.abspath(job["path"])
        run(session, checks, names)
        slow_calls = 0
        for call in job["calls"]:
            answer = _result(call, names, _SECONDS if slow_calls < _SLOW_CALLS else _SECONDS / 10)
            slow_calls += answer == TOO_SLOW
            session.report("value", answer)
    session.report("done")
    session.finish()


def _import_program(session: Session) -> dict[str, Any]:
    """Return the program's globals. An empty one is not imported, to see if the tests do that."""
    module = session.job["module"]
    if session.code:
        __import__(module)
        return dict(vars(sys.modules[module]))
    if package := module.rpartition(".")[0]:
        __import__(package)
    return {}


def run(session: Session, checks: Checks, names: dict[str, Any]) -> None:
    """Run the job's statements. Stop if one that is not a test fails."""
    if session.job["runners"]:
        from .main_stubs import stub_main

        stub_main(session.job["runners"], names)
    for source, label, is_test in session.job["statements"]:
        if is_test and session.can_stop_early():
            continue
        session.start(label)
        exits = checks.exits
        try:
            exec(compile(source, "<tests>", "exec", dont_inherit=True), names)
        except BaseException as error:
            tests_exited = checks.exits > exits and not session.frames(error)
            if not (isinstance(error, SystemExit) and tests_exited and not error.code):
                session.report_if_missing(error)
                session.fail(error, label)
                if is_test:
                    continue
                return
        session.report("pass" if is_test else "no test")


class _TooSlow(BaseException):
    pass


def _too_slow(*_: object) -> None:
    raise _TooSlow


def _result(call: str, names: dict[str, Any], seconds: float) -> str:
    import signal

    signal.signal(signal.SIGVTALRM, _too_slow)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            return show(_comparable(eval(call, names)), 2000)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        return TOO_SLOW
    except BaseException:
        return RAISED


def _comparable(value: Any) -> Any:
    """Normalize a value so that equal values print alike: round floats, and sort dicts."""
    if type(value) is float:
        value = float(f"{value:.9g}")
        return int(value) if value.is_integer() else value
    if type(value) in (list, tuple):
        return type(value)(map(_comparable, value))
    if type(value) is dict:
        return {key: _comparable(value[key]) for key in sorted(value, key=repr)}
    return value
