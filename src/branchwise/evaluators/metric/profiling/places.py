"""Find the places that a profile cites, and the project's files that they are in."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

# As in a.py:7(f), a.go:7, a.js:7:1, `File "a.py", line 7` and line_profiler's two lines.
_CITATION = re.compile(
    r"(?:file://|(?<![\w./@+-]))(?P<path>[\w./@+-]{1,300}\.\w{1,5})"
    r'(?::|", line |\nFunction: \S+ at line )(?P<line>\d{1,7})\b(?:\((?P<name><?\w+>?)\))?'
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")


class Place(NamedTuple):
    path: str
    line: int
    name: str = ""  # of the function, if the profile says that it begins there


def cited(text: str) -> Iterator[Place]:
    for match in _CITATION.finditer(text):
        yield Place(match["path"], int(match["line"]), match["name"] or "")


class Paths:
    """Tell which committed file a profile means by a path."""

    def __init__(self, files: Collection[str], folder: str = "", root: str = "") -> None:
        """Commands run in `folder`, and find the repository's top at `root`."""
        self._files, self._folder, self._root = files, folder, root
        self._by_name = defaultdict[str, list[str]](list)
        for path in files:
            self._by_name[posixpath.basename(path)].append(path)

    def find(self, printed: str) -> str | None:
        return next(iter(self.candidates(printed)), None)

    def candidates(self, printed: str) -> list[str]:
        """List the files that it may mean. pstats, for one, prints no folders."""
        below_root = printed.removeprefix(f"{self._root}/") if self._root else printed
        if below_root != printed and below_root in self._files:
            return [below_root]
        if installed := _INSTALLED.match(printed):  # A build may install a copy of the project.
            tops = (self._folder, f"{self._folder}src/", "", "src/")
            exact = [top + printed[installed.end() :] for top in tops]
        else:
            exact = [posixpath.normpath(posixpath.join(top, printed)) for top in (self._folder, "")]
        found = [path for path in exact if path in self._files] + self._by_name.get(printed, [])
        return list(dict.fromkeys(found))
