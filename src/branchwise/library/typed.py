"""Encode and decode states of a user's type, such as a pydantic model or a dataclass."""

import dataclasses
from collections.abc import Callable
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line
from branchwise.engine.values import Reader, StateError, canonical, decode


def codec(start: Any, state_type: Any) -> tuple[Callable[[Any], str], Reader]:
    """Return the functions that write a state as JSON and read it back."""
    if state_type is None and _is_record(start):
        state_type = type(start)
    if state_type is None:
        return canonical, decode
    typed = _Typed(state_type)
    return typed.write, typed.read


def _is_record(value: Any) -> bool:
    is_instance = not isinstance(value, type)
    return is_instance and (dataclasses.is_dataclass(value) or hasattr(value, "model_dump"))


class _Typed:
    def __init__(self, kind: Any) -> None:
        import pydantic

        self._kind, self._name = kind, getattr(kind, "__name__", str(kind))
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            self._adapter.rebuild(force=True)
        except (pydantic.PydanticUserError, NameError, TypeError, SyntaxError) as error:
            raise InputError(
                f"{self._name} cannot be a state's type: {one_line(str(error), 200)} Give a "
                "pydantic model or a dataclass whose fields JSON can hold."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Typed, (self._kind,)

    def read(self, text: str) -> Any:
        return None if text == "null" else self._adapter.validate_json(text)

    def write(self, state: Any) -> str:
        """Encode a state. A dict with the type's fields, as a model proposes, is accepted too."""
        options: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": "error"}
        try:
            value = self._adapter.validate_python(state)
            plain = self._adapter.dump_python(value, mode="json", **options)
            text = canonical(_in_order(self._adapter.dump_python(value, **options), plain))
            stored = self.read(text)
        except StateError:
            raise
        except ValueError as error:
            raise StateError(
                f"The state {one_line(repr(state))} cannot be stored as a {self._name}: "
                f"{one_line(str(error), 300)} Fix it, or name another state_type."
            ) from None
        if _is_record(state) and type(stored) is not type(state):
            raise StateError(
                f"A {type(state).__name__} would come back as a {type(stored).__name__}. Name "
                "every type in state_type, as in A | B, and give each a field that tells it apart."
            )
        return text


def _in_order(value: Any, plain: Any) -> Any:
    """Sort the sets in `plain`, the JSON form of `value`, so that all processes agree."""
    if isinstance(value, set | frozenset) and isinstance(plain, list):
        return sorted(plain, key=canonical)
    if isinstance(value, dict) and isinstance(plain, dict):
        return dict(zip(plain, map(_in_order, value.values(), plain.values()), strict=False))
    if isinstance(value, list | tuple) and isinstance(plain, list):
        return list(map(_in_order, value, plain))
    return plain
