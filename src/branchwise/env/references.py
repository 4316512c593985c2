"""Find which of the user's ignored files the project's own files refer to."""

import os
import posixpath
import re
from collections.abc import Collection

from branchwise.repo import git, runners
from branchwise.repo.git.repository import Repository

# Prose, and the files that only list what git, editors and packaging should do with others.
_NO_CODE = re.compile(
    r"(?i)(^|/)(\.\w*ignore|\.git\w+(/.*)?|\.editorconfig|manifest\.in|change(s|log)|.*\.(md|rst))$"
)
_IMPORTED = re.compile(r".+\.(so|pyd|dylib|node|wasm)")
_QUOTES = "\"'`"


async def referred_to(
    repository: Repository, commit: str, paths: Collection[str], outside: str
) -> list[str]:
    """Select the paths that a committed file refers to, or that the `outside` text names."""
    if not paths:
        return []
    spellings = {path: _spellings(path) for path in paths}
    patterns = {text for each in spellings.values() for text in each}
    # git prints the longest match, so a quoted name that is only a key shows its colon.
    patterns |= {f"{text}:" for text in patterns if text[-1] in _QUOTES}
    asked = ("grep", "-FIoz", "--no-line-number", "--no-column", "-f", "-", commit, "--")
    found = await git.attempt(repository.top, *asked, stdin=os.fsencode("\n".join(patterns)))
    lines = (line.partition("\0") for line in set(os.fsdecode(found.stdout).split("\n")))
    matches = {text for file, _, text in lines if not _NO_CODE.search(file.partition(":")[2])}
    seen = "\n".join(text for text in matches if not text.endswith(":"))

    def is_named_outside(path: str) -> bool:
        name = re.escape(posixpath.basename(path))
        return bool(re.search(rf"(?<![\w.-]){name}(?![\w.-])", outside))

    return [p for p in paths if is_named_outside(p) or any(text in seen for text in spellings[p])]


def _spellings(path: str) -> set[str]:
    """List how code would refer to a path: by name, as a module, or by a glob or its folder."""
    folder, name = posixpath.split(path.replace("\n", ""))
    stem, extension = name.partition(".")[0], posixpath.splitext(name)[1]
    if not extension:
        as_module = {f".{name}", f"import {name}", f"from {name}"} if folder else set()
        return _as_path(name) | as_module
    by_folder = _as_path(posixpath.basename(folder)) if folder else set()
    if stem and (runners.is_code(name) or _IMPORTED.fullmatch(name)):
        return {stem, f"*{extension}"} if name.endswith(".sql") else {stem}
    return {name, f"*{extension}", *by_folder}


def _as_path(name: str) -> set[str]:
    return {f"{name}/", *(f"{start}{name}{end}" for start in f"{_QUOTES}/" for end in _QUOTES)}
