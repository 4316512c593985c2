"""Find the files that a summary, or a piece of code, refers to."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from branchwise.engine.masking import without_secrets
from branchwise.repo.runners import is_code

_IMPORT = re.compile(r"(?m)^.*\b(?:import\w*|require\w*|include|use|using|mod|from|source)\b.*")


def mentioned(text: str, paths: Iterable[str], everything: Collection[str]) -> set[str]:
    """Find those named by their path, or by a file name that no other of `everything` has.

    A name with no extension, such as `Makefile` or `build`, is too often meant otherwise.
    """
    counts = Counter(map(posixpath.basename, everything))

    def is_in_text(name: str) -> bool:
        spellings = (each for each in (name, without_secrets(name)) if each in text)
        return any(re.search(rf"(?<![\w.-]){re.escape(s)}(?!\.?[\w-])", text) for s in spellings)

    def is_named(path: str) -> bool:
        name = posixpath.basename(path)
        return is_in_text(name if counts[name] <= 1 and "." in name else path)

    return set(filter(is_named, paths))


def imported(code: str, new_folders: Mapping[str, str]) -> set[str]:
    """Find the modules that the code imports. Each path comes with its outermost new folder."""
    words = set(re.findall(r"[\w-]+", "\n".join(_IMPORT.findall(code))))

    def is_imported(path: str) -> bool:
        known = posixpath.dirname(new_folders[path].rstrip("/") or path)
        parts = posixpath.splitext(path.removeprefix(known))[0].strip("/").split("/")
        return words.issuperset(
            parts[:-1] if parts[1:] and parts[-1] in ("__init__", "index", "mod") else parts
        )

    return {path for path in new_folders if is_code(path) and is_imported(path)}
