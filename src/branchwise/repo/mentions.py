"""Find the files that a summary, or a piece of code, refers to."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from branchwise.engine.masking import without_secrets
from branchwise.repo.runners import is_code

_IMPORT = re.compile(r"(?m)^.*\b(?:import\w*|require\w*|include|use|using|mod|from|source)\b.*")


def mentioned(text: str, paths: Iterable[str], all_paths: Collection[str]) -> set[str]:
    """Find the paths that the text names in full, or by a file name unique in `all_paths`.

    A name with no extension, such as `Makefile` or `build`, is too often an ordinary word.
    """
    counts = Counter(map(posixpath.basename, all_paths))

    def is_in_text(name: str) -> bool:
        spellings = (each for each in (name, without_secrets(name)) if each in text)
        return any(re.search(rf"(?<![\w.-]){re.escape(s)}(?!\.?[\w-])", text) for s in spellings)

    def is_named(path: str) -> bool:
        name = posixpath.basename(path)
        return is_in_text(name if counts[name] <= 1 and "." in name else path)

    return set(filter(is_named, paths))


def imported(code: str, new_folders: Mapping[str, str]) -> set[str]:
    """Find the new files that the code imports.

    `new_folders` maps each new file to the outermost new folder that holds it, or to "".
    """
    words = set(re.findall(r"[\w-]+", "\n".join(_IMPORT.findall(code))))

    def is_imported(path: str) -> bool:
        existing = posixpath.dirname(new_folders[path].rstrip("/") or path)
        parts = posixpath.splitext(path.removeprefix(existing))[0].strip("/").split("/")
        is_package = len(parts) > 1 and parts[-1] in ("__init__", "index", "mod")
        return words.issuperset(parts[:-1] if is_package else parts)

    return {path for path in new_folders if is_code(path) and is_imported(path)}
