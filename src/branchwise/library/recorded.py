"""Cache an expensive function's result across resumes, with `@recorded`."""

import functools
import json
from collections.abc import Callable
from time import monotonic
from typing import Any, ParamSpec, TypeVar, cast

from branchwise.engine.errors import InputError
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.values import StateError, canonical
from branchwise.library.dispatch import is_async
from branchwise.library.evaluation import raise_if_halted

P = ParamSpec("P")
R = TypeVar("R")


def recorded(function: Callable[P, R]) -> Callable[P, R]:
    """Record a function's results inside a search's callbacks, and replay them on a resume.

    Outside a callback, the function just runs. It may be sync or async. Its arguments and its
    result must be JSON values.

    Only a hash of the arguments is stored, and an exception is not recorded. The result comes back
    as JSON holds it. The call has no price, and in another process it is not recorded.
    """
    if not callable(function):
        raise InputError("recorded takes a function. Write @recorded, without brackets.")

    @functools.wraps(function)
    def plain(*arguments: P.args, **keywords: P.kwargs) -> Any:
        if not isinstance(scope := CURRENT.get(), Scope):
            return function(*arguments, **keywords)
        with _Recording(scope, function, arguments, keywords) as call:
            return call.result() if call.text else call.keep(function(*arguments, **keywords))

    @functools.wraps(function)
    async def awaited(*arguments: P.args, **keywords: P.kwargs) -> Any:
        start = cast(Callable[[], Any], functools.partial(function, *arguments, **keywords))
        if not isinstance(scope := CURRENT.get(), Scope):
            return await start()
        with _Recording(scope, function, arguments, keywords) as call:
            return call.result() if call.text else call.keep(await start())

    return cast(Callable[P, R], awaited if is_async(function) else plain)


class _Recording:
    """Record or replay one call. Nested calls get their own scope, which a replay skips."""

    def __init__(
        self, scope: Scope, function: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        self._name = getattr(function, "__qualname__", type(function).__qualname__)
        given = {"arguments": arguments, "keywords": keywords}
        for each in (*arguments, *keywords.values()):
            self._check(each, "was given")
        self._key = scope.key(["recorded", getattr(function, "__module__", ""), self._name, given])
        self._outer, self._inner = scope, Scope(scope.state, scope.step, self._key)
        receipt, self._started = scope.state.recall(self._key), monotonic()
        self.text: str | None = receipt["result"] if receipt else None  # the result, as JSON

    def __enter__(self) -> "_Recording":
        self._token = CURRENT.set(self._inner)
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        CURRENT.reset(self._token)
        if self._inner.stop is not None:
            self._outer.halt(self._inner.stop)
        if error is not None:
            self._outer.give_back(self._key)

    def keep(self, value: Any) -> Any:
        raise_if_halted(self._inner)
        self._check(value, "returned")
        self.text = json.dumps(value)
        self._outer.receipt(self._key, "recorded", self.text, self._started)
        return self.result()

    def result(self) -> Any:
        """Decode the result from JSON, also the first time, so that a resume sees the same."""
        return json.loads(self.text or "")

    def _check(self, value: Any, verb: str) -> None:
        try:
            canonical(value)
        except StateError as error:
            cause = str(error).replace("state", "value", 1).partition(". ")[0]
            raise InputError(
                f"{self._name} is @recorded, and {verb} what JSON cannot hold: {cause}. "
                "Record a plain function of dicts, lists, text and numbers."
            ) from None
