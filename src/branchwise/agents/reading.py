"""Implement the built-in agent's tools that read files."""

import itertools
import os
from pathlib import Path
from typing import NamedTuple

from branchwise.agents.context.locations import is_definition, lines_of
from branchwise.agents.open_files import OpenFiles
from branchwise.agents.terminal import MAX_OUTPUT
from branchwise.edits import Rejected
from branchwise.edits.indentation import block_end
from branchwise.engine.masking import without_secrets
from branchwise.engine.text import clip, plural
from branchwise.repo.git.worktree import Line

_MAX_READ, _MAX_RANGE, _MAX_LINE = 12_000, 30_000, 400  # characters
_FEW_MATCHES = 10
_AROUND, _BODY = 2, 25  # lines shown beside a match, and after one that begins a definition


class ResultLimits(NamedTuple):
    """The most characters in a tool's result."""

    read: int
    range: int  # of lines that were asked for
    output: int

    @classmethod
    def within(cls, context_budget: int) -> "ResultLimits":
        """Limit each result to a third of `context_budget`, which is in characters."""
        most = context_budget // 3
        return cls(min(_MAX_READ, most), min(_MAX_RANGE, most), min(MAX_OUTPUT, most))


class Reader:
    def __init__(self, files: OpenFiles, limits: ResultLimits) -> None:
        self._files, self._limits = files, limits
        self._policy, self._root = files.policy, files.root

    async def read(self, path: str, start: int = 1, end: int = -1) -> str:
        file = self._root / (path := self._files.resolve(path))
        if file.is_dir():
            paths = (os.path.relpath(inner, self._root) for inner in sorted(file.iterdir()))
            seen = (p for p in paths if p != ".git" and not self._policy.is_hidden(p))
            return clip("\n".join(seen), self._limits.output) or "The folder is empty."
        if not file.is_file():
            raise Rejected(f"There is no file {path}.")
        if (lines := lines_of(file)) is None:
            raise Rejected(f"{path} is binary, or too large to read.")
        first, last = max(1, start), min(end, len(lines)) if end > 0 else len(lines)
        shown, remaining = list[str](), self._limits.range if end > 0 else self._limits.read
        for number in range(first, last + 1):
            line = f"{number}|{_shortened(lines[number - 1], 5 * _MAX_LINE)}"
            if (remaining := remaining - len(line) - 1) < 0:
                break
            shown.append(line)
        rest = [f"[Too long. Go on from line {first + len(shown)}.]"] if remaining < 0 else []
        if not shown:
            raise Rejected(f"{path} has {plural(len(lines), 'line')}, and none in that range.")
        title = f"{path}, lines {first}-{first + len(shown) - 1} of {len(lines)}"
        return await self._masked("\n".join([title, *shown, *rest]), [path])

    async def grep(self, pattern: str, path: str = ".") -> str:
        if not (self._root / (path := self._files.resolve(path or "."))).exists():
            raise Rejected(f"There is no file or folder {path}. Leave `path` out to search all.")
        try:
            found = await self._files.worktree.grep(pattern, path)
        except ValueError as error:
            raise Rejected(str(error)) from None
        found = [line for line in found if not self._policy.is_hidden(line.path)]
        # Editable files come first, since matches in tests alone can fill the output.
        found.sort(key=lambda line: not self._policy.is_editable(line.path))
        shown, remaining = list[str](), self._limits.output
        definitions = [line for line in found if is_definition(line.text)]
        few = next((each for each in (found, definitions) if len(each) <= _FEW_MATCHES), [])
        if sum(map(len, lines := _listed(self._root, found, in_context=few))) > remaining:
            lines = _listed(self._root, found, in_context=[])
        for line in lines:
            if (remaining := remaining - len(line) - 1) < 0:
                shown.append(f"[There are {len(found):,} matches in all.]")
                break
            shown.append(line)
        return await self._masked("\n".join(shown), [line.path for line in found]) or "No match."

    async def _masked(self, text: str, paths: list[str]) -> str:
        """Mask secrets in the text, unless all of it comes from committed files."""
        if (masked := without_secrets(text)) == text:
            return text
        files = await self._files.committed()
        return text if files.keys() >= set(paths) else masked


def _listed(root: Path, matches: list[Line], in_context: list[Line]) -> list[str]:
    """Format matches by file. A colon follows the number of a matching line; `--` is a gap."""
    listed = []
    for path, group in itertools.groupby(matches, key=lambda line: line.path):
        texts = {line.number: f":{line.text}" for line in group}
        chosen = [line for line in in_context if line.path == path]
        lines = lines_of(root / path) or [] if chosen and (root / path).is_file() else []
        for line in chosen if lines else ():
            end = block_end(lines, line.number - 1) if is_definition(line.text) else 0
            last = min(len(lines), max(line.number + _AROUND, min(end, line.number + _BODY)))
            around = range(max(1, line.number - _AROUND), last + 1)
            texts = ({last + 1: f" [It goes on to line {end}.]"} if end > last else {}) | texts
            texts = {n: f"|{lines[n - 1]}" for n in around} | texts
        listed.append(path)
        for number in sorted(texts):
            gap = ["--"] if lines and listed[-1] != path and number - 1 not in texts else []
            listed += [*gap, f"{number}{_shortened(texts[number], _MAX_LINE)}"]
    return listed


def _shortened(line: str, limit: int) -> str:
    line = line.removesuffix("\r")
    return line if len(line) <= limit else f"{line[:limit]} [...]"
