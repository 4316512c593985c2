"""Load a pytest file and its fixtures without a program, to find errors that no program can fix.

Every name that the tests import from the program is a stub, and test bodies are not run. Once the
tests have used a stub, it may be the cause of any failure, so nothing more is concluded.
"""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import pytest

from .reporter import Reporter
from .session import Session

_WRONG_VALUE_ERRORS = (TypeError, AttributeError, AssertionError, ValueError)


class _Stub:
    def __init__(self, name: str, note_use: Callable[[], None]) -> None:
        self.__name__, self._note_use = name, note_use

    def __getattr__(self, name: str) -> _Stub:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: object, **options: object) -> _Stub:
        self._note_use()
        return self

    def __bool__(self) -> bool:
        self._note_use()
        return False

    def __eq__(self, other: object) -> bool:
        self._note_use()
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __str__(self) -> str:
        self._note_use()
        return self.__name__

    def __iter__(self) -> Iterator[object]:
        self._note_use()
        return iter(())

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        self._note_use()
        return ()


class DryRun(Reporter):
    """Report `broken` for an error that does not depend on the program."""

    def __init__(self, session: Session, path: str) -> None:
        super().__init__(session, path)
        self._used = self._skipped_a_body = False

    def _imported(self, program: ModuleType) -> None:
        def any_name(name: str) -> _Stub:
            if name == "__all__":  # `import *`, which could bring any name at all
                self._note_use()
            if name.startswith("__"):
                raise AttributeError(name)
            return _Stub(name, self._note_use)

        vars(program)["__getattr__"] = any_name

    def _note_use(self) -> None:
        if not self._used:
            self._used = True
            self._session.report("used")

    def _is_unfixable(self, error: BaseException) -> bool:
        if not self._session.was_imported:
            return True
        if self._used or not isinstance(error, Exception):
            return False
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, LookupError):  # the program may be meant to register something
            return frames[-1].f_globals is vars(os)  # but cannot be meant to set a variable
        scopes = (scope for frame in frames for scope in (frame.f_locals, frame.f_globals))
        values = (value for scope in scopes for value in list(scope.values()))
        return not (isinstance(error, _WRONG_VALUE_ERRORS) and any(map(self._holds_stub, values)))

    def _holds_stub(self, value: object) -> bool:
        """Check whether a value is a stub, or a module through which one can be reached."""
        if type(value) is not ModuleType:
            return type(value) is _Stub
        package = self._session.job["module"].partition(".")[0]
        is_ours = value.__name__.partition(".")[0] == package
        return is_ours or _Stub in map(type, vars(value).values())

    def _not_loaded(self, error: BaseException, what: str) -> None:
        super()._not_loaded(error, what)
        if self._is_unfixable(error):
            self._session.report("broken", self._session.explain(error, f"Importing {what}"))

    def _not_matched(self, test: str, items: list[pytest.Item]) -> None:
        calls = (item.callspec.params for item in items if hasattr(item, "callspec"))
        ids_unknown = any(isinstance(v, _Stub) for params in calls for v in params.values())
        names = dict.fromkeys(item.nodeid.partition("::")[2] for item in items)
        function = test.partition("[")[0]
        is_parametrised = any(name.startswith(f"{function}[") for name in names)
        if not (is_parametrised and (self._used or ids_unknown)):
            self._session.report("unmatched", test, *names)

    def _failed(self, item: pytest.Item, error: BaseException, when: str) -> None:
        super()._failed(item, error, when)
        why = ""
        if isinstance(error, pytest.FixtureLookupError) and not self._used:
            why = f"{item.name} asks for the fixture `{error.argname}`, which is not found"
        elif isinstance(error, pytest.fail.Exception) and "async def" in str(error):
            why = f"{item.name} is async, and needs a plugin such as pytest-asyncio"
        elif when == "setup" and not self._skipped_a_body and self._is_unfixable(error):
            why = self._session.explain(error, f"A fixture of {item.name}")
        if why:
            self._session.report("broken", why)

    def _skip_body(self) -> None:
        self._skipped_a_body = True  # a later fixture may miss what this test would have done

    def pytest_itemcollected(self, item: Any) -> None:
        function = getattr(item, "function", None)
        self._session.report("function", getattr(function, "__qualname__", ""))
        if not inspect.iscoroutinefunction(function):  # only a call shows whether those can run
            item.runtest = self._skip_body
