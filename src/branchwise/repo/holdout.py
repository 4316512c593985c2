"""Find the files that only --holdout names. An agent that read them could overfit to them."""

import fnmatch
import itertools
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from branchwise.repo.paths import within
from branchwise.repo.shell_words import words

_BARE_STAR = re.compile(r"(?<![\w./-])\*+(?![\w./-])")
_SEARCH_PATH = re.compile(r"\b\w*PATH=\S*")


def secrets(
    holdout: str,
    visible: Sequence[str],
    folder: str,
    existing: Collection[str],
    is_subject: Callable[[str, bool], bool],
) -> list[str]:
    """List the paths that the holdout names and the `visible` commands do not.

    `is_subject` exempts the code under test. It is given a committed file, and whether the holdout
    names that file itself or only its folder.
    """
    # A bare `*` may be a product in quoted code. As a glob it would leave nothing to hide.
    spelt = (_BARE_STAR.sub("", command) for command in visible)
    known = {path for command in spelt for path in _paths(command, folder, existing)}
    found = []
    for path in _paths(_SEARCH_PATH.sub("", holdout), folder, existing):
        if path in known or within(folder.rstrip("/"), path) or _is_no_file(path):
            continue
        if inside := [file for file in existing if within(file, path)]:
            found += [f for f in inside if f not in known and not is_subject(f, f == path)]
        elif "/bin/" not in path and not any(within(each, path) for each in known):
            found.append(path)  # it may be linked, or come from the setup
    return list(dict.fromkeys(found))


def _paths(command: str, folder: str, existing: Collection[str]) -> Iterator[str]:
    """Yield every path that a command's words may name, except the folders that it enters."""
    pairs = list(itertools.pairwise(["", *words(command)]))
    entered = [word for before, word in pairs if before in ("cd", "-C")]
    for (before, word), place in itertools.product(pairs, ["", *entered]):
        name = word.replace(".", "/") + ".py" if before == "-m" else word.partition("::")[0]
        path = posixpath.normpath(posixpath.join(folder, place, name))
        if word not in entered:
            yield from (path, *fnmatch.filter(existing if "*" in path else (), path))


def _is_no_file(path: str) -> bool:
    return path == "." or path.startswith("/") or within(path, "..") or within(path, ".git")
