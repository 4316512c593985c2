"""Quote the functions that a profile names, from the files that an attempt may change."""

import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import NamedTuple

from branchwise.engine.masking import masked
from branchwise.engine.text import clip
from branchwise.evaluators.metric.profiling.places import Paths, Place, cited
from branchwise.repo import runners
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.policy import EditPolicy

_MAX_FUNCTIONS, _MAX_FUNCTION = 6, 3500
_MAX_SYMBOLS, _MAX_FILES, _MAX_LINE = 25, 30, 300  # that are looked at
_AROUND = 5  # lines on each side of a place that is in no function
_CONTROL = r"(?:if|else|for|while|do|switch|catch|try|return|match|with|case|new|await)\b"
# A definition has a keyword, or is a function's value, or has a signature as in C or a JS class.
_DEFINITION = re.compile(
    r"\s*(?:[\w()]+ )*(?:def|fn|func|function\*?|fun|sub) +(?:\([^)]*\) *)?(?P<a>[\w.]+)"
    r"|\s*(?:\w+ )*(?P<b>[\w.]+) *[:=] *(?:async )?(?:function\b|(?:\([^)]*\)|\w+) *=>)"
    rf"|\s*(?!{_CONTROL})(?:[\w:<>,*&\[\]]+ +)*[*&]*(?P<c>[\w:~]+) *\([^;]*\{{\s*$"
    rf"|(?!{_CONTROL})(?:[\w:<>,*&]+ +)*[*&]*(?P<d>[\w:~]+) *\([^;]*$"
)
_MAY_DEFINE = r"(def|fn|func?|function) +{0}|^([^[:space:]].*)?{0} *[(<[]|^[^=.]*{0} *\(.*\{{ *$"
_CLOSES = re.compile(r"\s*(\}|end\b)")
_CONTINUES = re.compile(r"\s*($|[{)\]#]|//|where\b|\w+:$)")  # though it is not indented


class Source(NamedTuple):
    path: str
    first: int  # of its lines, counted from 1
    last: int


class Sources:
    def __init__(
        self, repository: Repository, policy: EditPolicy, commit: str, files: Mapping[str, File]
    ) -> None:
        self._repository, self._policy, self._commit, self._files = (
            repository,
            policy,
            commit,
            files,
        )
        self._lines: dict[str, list[str]] = {}

    async def quoted(self, profile: str, symbols: Sequence[str]) -> list[str]:
        """Quote the first few functions, each under a line that says where it is."""
        chosen: list[Source] = []
        async for source in self._sources(profile, symbols):
            if not any(_overlap(source, other) for other in chosen):
                chosen.append(source)
            if len(chosen) == _MAX_FUNCTIONS:
                break
        return list(map(self._quote, chosen))

    async def _sources(self, profile: str, symbols: Sequence[str]) -> AsyncIterator[Source]:
        for symbol in symbols[:_MAX_SYMBOLS]:
            if source := await self._defining(symbol):
                yield source
        paths = Paths(self._files, self._policy.folder)
        for place in dict.fromkeys(cited(profile)):
            for path in list(filter(self._may_show, paths.candidates(place.path)))[:_MAX_FILES]:
                if source := _at(place._replace(path=path), await self._read(path)):
                    yield source
                    break

    async def _defining(self, symbol: str) -> Source | None:
        """Find the one definition of a symbol, such as `pkg.(*Table).Has` or `ns::parse(int)`."""
        bare = re.sub(
            r"(\.func\d+|\.(isra|part|constprop|cold)|\.\d+|::h[\da-f]{16})+$", "", symbol
        )
        words = re.findall(r"\w+", re.sub(r"<.*>|\[.*\]|(?<!\.)\(.*", "", bare))
        if not words:
            return None
        owner, name = ["", *words][-2:]
        found, pattern = [], _MAY_DEFINE.format(name)
        paths = await self._repository.files_matching(pattern, self._commit)
        for path in list(filter(self._may_show, paths))[:_MAX_FILES]:
            lines = await self._read(path)
            for index, line in enumerate(lines):
                is_it = name in line and _name_defined(line) == name
                if is_it and _belongs_to(owner, path, lines, index):
                    found.append(Source(path, index + 1, _end(lines, index)))
        return found[0] if len(found) == 1 else None

    def _may_show(self, path: str) -> bool:
        is_code = path in self._files and self._files[path].is_regular and runners.is_code(path)
        return is_code and self._policy.is_editable(path) and not self._policy.is_hidden(path)

    async def _read(self, path: str) -> list[str]:
        if path not in self._lines:
            text = await self._repository.text(self._files[path])
            self._lines[path] = text.split("\n") if text else []
        return self._lines[path]

    def _quote(self, source: Source) -> str:
        path, first, last = source
        code = as_shown("\n".join(self._lines[path][first - 1 : last]), self._policy, self._files)
        return f"Source of {path}, lines {first} to {last}:\n{clip(code, _MAX_FUNCTION)}"


def as_shown(code: str, policy: EditPolicy, files: Collection[str]) -> str:
    """Mask secrets in code, and any mention of the holdout or its files."""
    for name in (policy.holdout, *(path for path in policy.hidden if path in files)):
        code = code.replace(name, "[...]") if name else code
    return masked(code, is_code=True)


def _at(place: Place, lines: Sequence[str]) -> Source | None:
    """Find the function at a place. If the profile names it, this file must have it there."""
    path, number, name = place
    if name == "<module>" or not 0 < number <= len(lines):
        return None
    if name.isidentifier():  # It begins at its first decorator.
        below = range(number - 1, len(lines) if lines[number - 1].lstrip()[:1] == "@" else number)
        start = next((index for index in below if _name_defined(lines[index]) == name), None)
        return None if start is None else Source(path, number, _end(lines, start))
    for index in reversed(range(number)):
        if _name_defined(lines[index]) and (end := _end(lines, index)) >= number:
            return Source(path, index + 1, end)
    return Source(path, max(1, number - _AROUND), min(len(lines), number + _AROUND))


def _name_defined(line: str) -> str:
    match = _DEFINITION.match(line[:_MAX_LINE])
    return re.split(r"\W", match[match.lastgroup or 0])[-1] if match else ""


def _belongs_to(owner: str, path: str, lines: Sequence[str], index: int) -> bool:
    """Check that a definition is of this type or package, and so is not a library's namesake."""
    opens = re.compile(rf"\s*(?:pub )?(?:package|namespace|mod|class|struct|impl)\b.*\b{owner}\b")
    is_named = owner in re.findall(r"\w+", f"{path} {lines[index].partition('{')[0]}")
    return not owner or is_named or any(map(opens.match, lines[:index]))


def _end(lines: Sequence[str], start: int) -> int:
    """Return the number of a definition's last line, by its indentation."""
    last = start
    for index in range(start + 1, len(lines)):
        line = lines[index]
        if line.strip() and _indent(line) > _indent(lines[start]):
            last = index
        elif _CLOSES.match(line) and _indent(line) == _indent(lines[start]):
            return index + 1
        elif not _CONTINUES.match(line):
            break
    return last + 1


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _overlap(one: Source, other: Source) -> bool:
    return one.path == other.path and one.first <= other.last and other.first <= one.last
