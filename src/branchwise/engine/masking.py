"""Keep the values of secret variables out of what is shown and logged.

Use `without_secrets` on a command's output before it is stored or sent to a model. Use `masked` on
what a report displays, where a secret may also appear quoted or split by a diff.
"""

import functools
import json
import os
import re
from collections.abc import Iterable, Sequence

# No program contains this by chance, so `env/leaks.py` can refuse a change in which it appears.
MASK = "[masked secret]"
_SECRET = re.compile(r"(?i)_(key|token|secret|password)$")
_MIN_SECRET = 8  # characters


def secrets(also: Sequence[str] = ()) -> list[str]:
    """List the values of variables that are named like keys, the longest first."""
    return _long_enough([*(v for name, v in os.environ.items() if _SECRET.search(name)), *also])


def _long_enough(values: Iterable[str]) -> list[str]:
    """Drop short values, and sort the longest first, since one may contain another."""
    return sorted({v for v in values if len(v) >= _MIN_SECRET}, key=len, reverse=True)


def is_distinctive(secret: str) -> bool:
    """Say whether no code could hold this value by chance, as it can hold "postgres"."""
    is_mixed = any(map(str.isdigit, secret)) and any(map(str.isalpha, secret))
    return len(secret) >= (12 if is_mixed else 16)


def _replaced(text: str, values: Iterable[str]) -> str:
    """Mask the values in one pass, so that one that occurs in `MASK` cannot corrupt it."""
    # "postgresql" is not the secret "postgres", and masking part of it would reveal the secret.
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
    """List the process's secrets in each form in which text may quote them."""
    forms: set[str] = set()
    for secret in filter(is_distinctive, secrets()) if only_distinctive else secrets():
        quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
        forms |= {secret, *(text[1:-1] for text in quoted), *map(str.strip, secret.splitlines())}
    return _long_enough(forms)


def masked(text: str, is_code: bool = False) -> str:
    """Mask secrets for display, also where JSON or Python quotes them or a diff splits them.

    In code, mask only distinctive secrets, so that code without one stays exact.
    """
    return _replaced(text, _spellings(is_code))
