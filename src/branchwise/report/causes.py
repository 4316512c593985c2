"""Group failures by cause. Messages that differ only in a number, name or value count as one."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from branchwise.engine.masking import masked
from branchwise.engine.text import one_line, without_escapes

# Text in quotes or brackets, also where the line was cut short, and numbers.
_VALUE = re.compile(
    r"""(?<!\w)(?:'[^']*(?:'|…$)|"[^"]*(?:"|…$)|-?[\d…][\w.+…-]*(?<![.+-]))"""
    r"|[\[{].*(?:[\]}]|…$)|\d+"
)
_VALUES = re.compile(r"…(?:[ ,]*…)*,?(?=\))|…(?:[ ,]*…)+")
_MAX_VARIANTS = 4  # different words at one position; with more, the word counts as a value
_MAX_LINES = 12
_EXITED = re.compile(r"The ([\w ]+) exited with status")
# The lines with which common tools report an error, the most informative kind first.
_ERROR_LINES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^(?:E +)?([\w.]*(?:Error|Exception)(?::.*)?)$",
        r"^E +(\S.*)",
        r"(?i)^(.*\b(?:error(?:\[\w+\])?:|panic:|panicked at|--- fail:).*)",
    )
]


class Group(NamedTuple):
    name: str
    size: int
    kinds: list[int]  # the ids that `Causes.add` returned


class Causes:
    """Count failure messages, and group the similar ones."""

    def __init__(self) -> None:
        self._kinds: dict[str, int] = {}  # ids, by the cause with its values removed
        self._names: list[str] = []
        self._counts: Counter[int] = Counter()

    def add(self, cause: str) -> int:
        """Count a failure, and return the id of its kind. Later failures do not change that id."""
        shape = _VALUES.sub("…", _VALUE.sub("…", cause))
        kind = self._kinds.setdefault(shape, len(self._kinds))
        if kind == len(self._names):
            self._names.append(cause)
        elif self._names[kind] != cause:
            self._names[kind] = shape
        self._counts[kind] += 1
        return kind

    def groups(self) -> list[Group]:
        """Return the groups of similar failures, the largest first."""
        by_head: defaultdict[str, dict[int, list[str]]] = defaultdict(dict)
        for shape, kind in self._kinds.items():
            head, _, message = shape.partition(": ")
            by_head[head][kind] = message.split()
        pools = (pool for messages in by_head.values() for pool in self._pools(messages, 0))
        groups = (Group(self._name(pool), self._size(pool), pool) for pool in pools)
        return sorted(groups, key=lambda group: (-group.size, group.kinds[0]))

    def _size(self, kinds: list[int]) -> int:
        return sum(self._counts[kind] for kind in kinds)

    def _pools(self, messages: dict[int, list[str]], place: int) -> Iterator[list[int]]:
        """Split messages that share their first `place` words by their next word.

        A common word keeps its own group. If there are many words, the rare ones share a group.
        """
        by_word: defaultdict[str, list[int]] = defaultdict(list)
        for kind, words in messages.items():
            by_word[words[place] if place < len(words) else ""].append(kind)
        rare, total = [], self._size(list(messages))
        for word, kinds in by_word.items():
            if len(by_word) > _MAX_VARIANTS and self._size(kinds) * _MAX_VARIANTS <= total:
                rare += kinds
            elif len(kinds) == 1 or not word:
                yield kinds
            else:
                yield from self._pools({kind: messages[kind] for kind in kinds}, place + 1)
        if rare:
            yield rare

    def _name(self, kinds: list[int]) -> str:
        if len(kinds) == 1:
            return self._names[kinds[0]]
        names = [self._names[kind].split() for kind in kinds]
        start = _shared_start(names)
        end = _shared_start([words[len(start) :][::-1] for words in names])
        return " ".join([*start, "…", *reversed(end)])


def _shared_start(names: list[list[str]]) -> list[str]:
    places = zip(*names, strict=False)
    return [words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, places)]


def _error_in(output: str) -> re.Match[str] | None:
    """Find the most useful error line: a traceback's last, or else a compiler's first."""
    exceptions, *others = _ERROR_LINES
    last = list(exceptions.finditer(output))[-1:]
    return next(filter(None, [*last, *(pattern.search(output) for pattern in others)]), None)


def cause_in(error: str, output: str) -> str:
    """Return the line in which a failed command says why it failed, or "" if there is none."""
    exited = _EXITED.match(error)
    match = exited and _error_in(without_escapes(masked(output)))
    return f"{one_line(match[1], 120)}, in the {exited[1]}" if exited and match else ""


def explained(error: str, output: str) -> str:
    """Put the relevant lines of a command's output before an error that is only an exit status."""
    output = without_escapes(masked(output)).rstrip()
    if not (output and _EXITED.match(error)):
        return error
    match, lines = _error_in(output), output.split("\n")
    place = output.count("\n", 0, match.start()) if match else len(lines)
    starts_with_error = match and match.re is _ERROR_LINES[-1]
    start = place if starts_with_error else max(0, min(len(lines), place + 3) - _MAX_LINES)
    end = start + _MAX_LINES
    before, after = ["…"] if start else [], ["…"] if end < len(lines) else []
    return "\n".join([*before, *lines[start:end], *after, "", error])
