"""Recognise credentials in the files that git does not have, so that a run can leave those out."""

import os
import re
from pathlib import Path

from pathspec import GitIgnoreSpec

from branchwise.engine.masking import TOKEN_FORMATS, URL_PASSWORD, is_distinctive, secrets
from branchwise.repo.runners import is_code, is_test

_MAX_READ = 2_000_000  # bytes at the start of a file
_MAX_SETTINGS = 64_000
_SETTINGS_MODULE = re.compile(r"(?i)setting|conf|local|secret|env")
_TABLE = re.compile(r"\.(csv|tsv|jsonl|log|html)$")
_FILE_NAMES = GitIgnoreSpec.from_lines(
    """
    *.p12 *.pfx *.jks *.keystore *.kdbx *.keytab *.ppk *.key id_rsa id_dsa id_ecdsa id_ed25519
    *.env .env.* .envrc *netrc *pgpass* *htpasswd .pypirc *kubeconfig *.tfstate *.tfstate.*
    credentials credentials.* secret.* secrets.* secrets/ client_secret* *service?account*.json
    token token.txt token.json *api?key.txt *apikey.txt password.txt passwords.*
    .aws/ .ssh/ .gnupg/ .docker/ .git-credentials
    !*.example !*.sample !*.template !*.md
    """.split()  # noqa: SIM905
)
# The value of a setting. One that begins with a symbol such as $ or < is a placeholder.
_VALUE = r"""["']?[ \t]*[:=>][ \t]*(?P<quote>["']?)(?P<value>[^\s"'$<{%*(\[][^\s"'<,;]{3,})"""
# The last three are the examples in the settings.xml that Maven comes with.
_NO_SECRETS = ("true", "false", "null", "none", "proxypass", "repopwd", "optional")
_PASSWORD = re.compile(rf"(?i)(?:password|passwd|passphrase|[_.]pass|[_.;]pwd|secret){_VALUE}")
_KEY = re.compile(
    rf"(?i)(?:token|auth|(?:api|access|account|client|private|secret)[_-]?key(?:-data)?){_VALUE}"
)


def are_in(top: Path, path: str, committed: bytes | None) -> bool:
    """Check whether a file holds credentials that its `committed` version, if any, does not."""
    if (file := top / path).is_symlink() or not file.is_file():
        return False
    is_settings = committed is None and not is_code(path) and not is_test(path)
    if is_settings and _FILE_NAMES.match_file(path.lower()):
        return True
    with file.open("rb") as opened:
        current = _find(path, opened.read(_MAX_READ), is_settings)
    return bool(current - _find(path, committed or b"", is_settings))


def is_named_as_such(place: Path) -> bool:
    """Check whether a file or folder that git does not have is named like one of credentials."""
    name = place.name.lower() + ("/" if place.is_dir() else "")
    return not is_code(name) and _FILE_NAMES.match_file(name)


def holds_any(file: Path) -> bool:
    """Check whether a file that git does not have holds credentials. A link is followed."""
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        content = opened.read(_MAX_SETTINGS + 1)
    # In a large file or in data, a word such as "password" is no setting.
    is_settings = len(content) <= _MAX_SETTINGS and not (
        (is_code(file.name) and not _SETTINGS_MODULE.search(file.name)) or _TABLE.search(file.name)
    )
    return bool(_find(file.name, content, is_settings))


def _find(path: str, content: bytes, is_settings: bool) -> set[str]:
    """Find credentials. In a new settings file any password counts; elsewhere, a random one."""
    text = content.replace(b"\0", b"").decode(errors="replace")  # so UTF-16 reads as ASCII
    found = {
        *TOKEN_FORMATS.findall(text),
        *(s for s in secrets() if is_distinctive(s) and s in text),
    }
    if is_test(path):  # passwords in tests are made up
        return found
    passwords = [*_values(_PASSWORD, path, text), *URL_PASSWORD.findall(text)]
    found.update(filter(_looks_random, [*passwords, *_values(_KEY, path, text)]))
    return found.union(passwords if is_settings else ())


def _values(setting: re.Pattern[str], path: str, text: str) -> list[str]:
    """Find the values of a setting. In source code only quoted text is a literal value."""
    needs_quotes = is_code(path) and not path.endswith(".sh")
    values = (m["value"] for m in setting.finditer(text) if m["quote"] or not needs_quotes)
    return [value for value in values if value.lower() not in _NO_SECRETS]


def _looks_random(value: str) -> bool:
    return is_distinctive(value) and any(map(str.isdigit, value))
