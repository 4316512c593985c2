"""Validate states and scores, and encode states as canonical JSON."""

import hashlib
import json
import math
import numbers
import re
from collections.abc import Callable
from json.encoder import encode_basestring_ascii
from json.scanner import make_scanner
from typing import TYPE_CHECKING, Any

from branchwise.engine.errors import InputError

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # which type checkers bring with them

    State = TypeVar("State", default=Any)
else:
    from typing import TypeVar

    State = TypeVar("State")
Reader = Callable[[str], Any]  # from a state's JSON text to what callbacks see

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode
_scan = make_scanner(json.JSONDecoder())  # type: ignore[arg-type]
_NUMERIC_KEY = re.compile(r'[{,]"-?\d[^"]*":')
_MAX_NESTING = 200


class StateError(InputError, TypeError):
    """Report a state that cannot be stored as JSON."""


def canonical(state: Any) -> str:
    """Encode a state so that equal states get the same JSON text.

    Tuples become lists, and keys become strings.
    """
    if type(state) is str:
        return encode_basestring_ascii(state)
    try:
        text = _encode(state)
        # Integer keys sort as numbers, and as text once decoded.
        if "{" in text and _NUMERIC_KEY.search(text):
            text = _encode(decode(text))
        if len(text) < 2 * _MAX_NESTING or text.count("[") + text.count("{") < _MAX_NESTING:
            return text
    except (TypeError, ValueError, RecursionError):
        pass
    _check(state, "state", 0)
    return _encode(decode(json.dumps(state)))


def decode(text: str) -> Any:
    """Parse JSON that branchwise itself wrote. This skips the checks of `json.loads`."""
    return _scan(text, 0)[0]


def as_text(value: Any) -> str:
    """Format a JSON value for reading: a string unchanged, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def _check(value: Any, place: str, depth: int) -> None:
    """Raise a `StateError` that names the first part of `value` that JSON cannot hold."""
    fix = "Build states from dicts, lists, text, finite numbers, booleans and None."
    if hasattr(value, "model_dump") or hasattr(value, "__dataclass_fields__"):
        fix = "Name the type of the whole state with state_type=."
    if depth > _MAX_NESTING:
        raise StateError(f"{place[:60]}… contains itself or nests over {_MAX_NESTING} deep. {fix}")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str | int | float | None):
                raise StateError(f"{place} has a key of type {type(key).__name__}. {fix}")
            _check(item, f"{place}[{key!r}]", depth + 1)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check(item, f"{place}[{index}]", depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise StateError(f"{place} is the float {value}, which JSON cannot hold. {fix}")
    elif not isinstance(value, str | int | float | None):
        raise StateError(f"{place} has type {type(value).__name__}, which JSON cannot hold. {fix}")


def as_score(value: object) -> float | None:
    """Convert a value to a finite float, or return None if it is not a valid score."""
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, numbers.Number):
            return None
        if isinstance(value, numbers.Complex) and not isinstance(value, numbers.Real):
            return None
        try:
            value = float(value)  # type: ignore[arg-type]
        except (OverflowError, ValueError):
            return None
    return value if math.isfinite(value) else None
