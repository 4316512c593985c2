"""Keep the values of secret variables out of what is shown and logged."""

import functools
import json
import os
import re
from collections.abc import Iterable, Sequence

MASK = "[masked secret]"  # which no program holds by chance, so that it can be refused as code
_SECRET = re.compile(r"(?i)_(key|token|secret|password)$")
_LEAST_SECRET = 8  # characters


def secrets(also: Sequence[str] = ()) -> list[str]:
    """List the values of variables that are named like keys, the longest first."""
    return _long_enough([*(v for name, v in os.environ.items() if _SECRET.search(name)), *also])


def _long_enough(values: Iterable[str]) -> list[str]:
    """The longest comes first, since it may hold another."""
    return sorted({v for v in values if len(v) >= _LEAST_SECRET}, key=len, reverse=True)


def is_distinctive(secret: str) -> bool:
    """Say whether no code could hold this value by chance, as it can hold "postgres"."""
    is_mixed = any(map(str.isdigit, secret)) and any(map(str.isalpha, secret))
    return len(secret) >= (12 if is_mixed else 16)


def _replaced(text: str, values: Iterable[str]) -> str:
    """In one pass, so that a value which is part of the mask cannot spoil the mask."""
    # "postgresql" is another word than "postgres", and a mask in it would give the secret away.
    present = [
        re.escape(value) + ("(?![a-z])" if value.isalpha() and not is_distinctive(value) else "")
        for value in values
        if value in text
    ]
    return re.sub("|".join([re.escape(MASK), *present]), MASK, text) if present else text


def without_secrets(text: str, also: Sequence[str] = (), code: Iterable[str] = ()) -> str:
    """Mask the secrets in a text, except where it quotes one of these lines of `code`."""
    quoted = sorted((line for line in code if line in text), key=len, reverse=True)
    if not quoted:
        return _replaced(text, secrets(also))
    parts = re.split(f"({'|'.join(map(re.escape, quoted))})", text)
    parts[::2] = [without_secrets(part, also) for part in parts[::2]]
    return "".join(parts)


@functools.cache
def _spellings(only_distinctive: bool) -> list[str]:
    """Of the secrets that this process began with."""
    forms: set[str] = set()
    for secret in filter(is_distinctive, secrets()) if only_distinctive else secrets():
        quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
        forms |= {secret, *(text[1:-1] for text in quoted), *map(str.strip, secret.splitlines())}
    return _long_enough(forms)


def masked(text: str, is_code: bool = False) -> str:
    """Mask for a reader: also secrets as JSON or Python quote them, or as a diff splits them.

    Code stays exact, unless it holds a distinctive secret and so is not fit to be shared.
    """
    return _replaced(text, _spellings(is_code))
