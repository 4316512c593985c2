"""Keep the values of secret variables out of what is shown and logged.

Use `without_secrets` on a command's output before it is stored or sent to a model. Use `masked` on
what a report displays, where a secret may also appear quoted or split by a diff.
"""

import functools
import json
import os
import re
from collections.abc import Iterable, Sequence

from branchwise.engine.diffs import binary_hunks

# No program contains this by chance, so `env/leaks.py` can refuse a change in which it appears.
MASK = "[masked secret]"
_SECRET = re.compile(r"(?i)_(key|token|secret)$|password$")
# Withholding a variable costs less than masking a word, so more names count for that.
_CREDENTIAL = re.compile(
    r"(?i)(^|_)(\w*(api|access|private)key|key|\w*token|pass|auth|cookie|dsn|pat|jwt|webhook)(_|$)"
    r"|secret|passw(or)?d|passphrase|credential|_pwd$"
)
_SETTING = re.compile(r"(?i)\d{0,5}|true|false|yes|no|on|off")
_INLINE_PASSWORD = re.compile(r"(?i)(password|pwd|token|secret|key|sig)=[^\s;&]|\bbearer \S")
TOKEN_FORMATS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\\[rn]|\s)+[\w+/]+"
    r"|\b(?:A[KS]IA[A-Z0-9]{16}"  # AWS
    r"|AIza[\w-]{35}|ya29\.[\w-]{20,}"  # Google
    r"|(?:gh[opsur]|github_pat|npm|hf|[sr]k_live)_(?=\w{0,80}[A-Z0-9])\w{24,}"
    r"|(?:sk|glpat|pypi|xox[abprs])-(?=[\w-]{0,80}\d)[\w-]{20,}"
    r"|AGE-SECRET-KEY-\w{20,}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})"
)
URL_PASSWORD = re.compile(r"://[^\s:/@]{0,100}:([^\s/@$<{*][^\s/@]{0,200})@")
_MIN_SECRET = 8  # characters


def secrets(also: Sequence[str] = ()) -> list[str]:
    """List the values of variables named like keys, and the tokens and URL passwords in any."""
    named = [value for name, value in os.environ.items() if _is_secret(name, value)]
    return _long_enough([*named, *also, *_within("\n".join([*os.environ.values(), *also]))])


@functools.lru_cache(maxsize=1024)
def _is_secret(name: str, value: str) -> bool:
    """Say whether a variable's name ends in a word for a credential, and it holds no path."""
    last_word = f"_{name.rpartition('_')[2]}"
    return bool(
        _SECRET.search(name) or (_CREDENTIAL.search(last_word) and not os.path.exists(value))
    )


@functools.lru_cache(maxsize=8)
def _within(values: str) -> tuple[str, ...]:
    return *URL_PASSWORD.findall(values), *TOKEN_FORMATS.findall(values)


@functools.lru_cache(maxsize=1024)
def is_credential(name: str, value: str) -> bool:
    """Say whether a variable holds a credential, by its name or by its value."""
    if _CREDENTIAL.search(name):
        return bool(_SECRET.search(name) and value) or not _SETTING.fullmatch(value)
    return any(form.search(value) for form in (URL_PASSWORD, _INLINE_PASSWORD, TOKEN_FORMATS))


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

    In code, mask only distinctive secrets, so that code without one stays exact. A binary hunk of
    a patch is masked whole if it encodes a secret.
    """
    spellings = _spellings(is_code)
    for lines, content in binary_hunks(text) if spellings else ():
        if any(secret.encode(errors="replace") in content for secret in spellings):
            text = text.replace(lines, f"{MASK}\n")
    return _replaced(text, spellings)
