"""Group failures by cause.

A message that repeats is a cause of its own. The others count as one if they differ only in a
number, name or value.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from branchwise.engine.excerpts import first_error, without_passes
from branchwise.engine.masking import masked
from branchwise.engine.text import one_line, without_escapes

# Text in quotes or brackets, also where the line was cut short, and numbers.
_VALUE = re.compile(
    r"""(?<!\w)(?:'[^']*(?:'|…$)|"[^"]*(?:"|…$)|-?[\d…][\w.+…-]*(?<![.+-]))"""
    r"|[\[{].*(?:[\]}]|…$)|\d+"
)
_VALUES = re.compile(r"…(?:[ ,]*…)*,?(?=\))|…(?:[ ,]*…)+")
_MAX_VARIANTS = 4  # different words at one position; with more, the word counts as a value
_MAX_REPEATED = 20  # variants that repeat; with more, they are values that recur by chance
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


class _Shape(NamedTuple):
    """Hold the messages that are equal once their values are removed."""

    group: Group
    words: list[str]  # of the message without its values, after the exception's name


class Causes:
    """Count failure messages, and group the similar ones."""

    def __init__(self) -> None:
        self._kinds: dict[str, int] = {}  # ids, by message
        self._by_shape: defaultdict[str, dict[str, int]] = defaultdict(dict)  # the same ids
        self._counts: Counter[int] = Counter()

    def add(self, cause: str) -> int:
        """Count a failure, and return the id of its message. Later failures do not change it."""
        if cause not in self._kinds:
            shape = _VALUES.sub("…", _VALUE.sub("…", cause))
            self._by_shape[shape][cause] = self._kinds[cause] = len(self._kinds)
        self._counts[self._kinds[cause]] += 1
        return self._kinds[cause]

    def remove(self, kind: int) -> None:
        """Stop counting one failure, whose message has this id."""
        self._counts[kind] -= 1

    def groups(self) -> list[Group]:
        """Return the groups of similar failures, the largest first."""
        groups: list[Group] = []
        by_head: defaultdict[str, list[_Shape]] = defaultdict(list)
        for shape, kinds in self._by_shape.items():
            sizes = {text: size for text, kind in kinds.items() if (size := self._counts[kind])}
            # A message with an ellipsis has lost a value already, so its repeats are not exact.
            exact = [text for text in _repeated(sizes) if "…" not in text]
            groups += [Group(text, sizes.pop(text), [kinds[text]]) for text in exact]
            if sizes:
                name = shape if len(sizes) > 1 else next(iter(sizes))
                rest = Group(name, sum(sizes.values()), [kinds[text] for text in sizes])
                head, _, message = shape.partition(": ")
                by_head[head].append(_Shape(rest, message.split()))
        groups += [_merged(pool) for shapes in by_head.values() for pool in _pools(shapes, 0)]
        return sorted(_one_per_name(groups), key=lambda group: (-group.size, group.kinds[0]))


def _repeated(sizes: Mapping[str, int]) -> list[str]:
    """List the variants that occur more than once. If very many do, list only the common ones."""
    repeated = [variant for variant, size in sizes.items() if size > 1]
    if len(repeated) <= _MAX_REPEATED:
        return repeated
    total = sum(sizes.values())
    return [variant for variant in repeated if sizes[variant] * _MAX_REPEATED > total]


def _pools(shapes: list[_Shape], place: int) -> Iterator[list[Group]]:
    """Split messages that share their first `place` words by their next word.

    A word that repeats keeps its own pool. If there are many words, the others share a pool.
    """
    by_word: defaultdict[str, list[_Shape]] = defaultdict(list)
    sizes: Counter[str] = Counter()
    for shape in shapes:
        word = shape.words[place] if place < len(shape.words) else ""
        by_word[word].append(shape)
        sizes[word] += shape.group.size
    rare, kept = list[Group](), set(_repeated(sizes) if len(sizes) > _MAX_VARIANTS else sizes)
    for word, alike in by_word.items():
        if word not in kept:
            rare += (shape.group for shape in alike)
        elif len(alike) == 1 or not word:
            yield [shape.group for shape in alike]
        else:
            yield from _pools(alike, place + 1)
    if rare:
        yield rare


def _one_per_name(groups: list[Group]) -> Iterator[Group]:
    by_name: defaultdict[str, list[Group]] = defaultdict(list)
    for group in groups:
        by_name[group.name].append(group)
    return map(_merged, by_name.values())


def _merged(groups: list[Group]) -> Group:
    name = _shared_name({group.name for group in groups})
    kinds = [kind for group in groups for kind in group.kinds]
    return Group(name, sum(group.size for group in groups), kinds)


def _shared_name(names: set[str]) -> str:
    if len(names) == 1:
        return next(iter(names))
    split = [name.split() for name in names]
    start = _shared_start(split)
    end = _shared_start([words[len(start) :][::-1] for words in split])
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
    match = exited and _error_in(without_passes(without_escapes(masked(output))))
    return f"{one_line(match[1], 120)}, in the {exited[1]}" if exited and match else ""


def explained(error: str, output: str) -> str:
    """Put the relevant lines of a command's output before an error that is only an exit status."""
    output = without_passes(without_escapes(masked(output))).rstrip()
    if not (output and _EXITED.match(error)):
        return error
    match, lines = _error_in(output), output.split("\n")
    place = output.count("\n", 0, match.start() if match else first_error(output))
    if not match:
        start = max(0, min(place - 1, len(lines) - _MAX_LINES))
    elif match.re is _ERROR_LINES[-1]:  # A compiler explains after the line, and Python before.
        start = place
    else:
        start = max(0, min(len(lines), place + 3) - _MAX_LINES)
    end = start + _MAX_LINES
    before, after = ["…"] if start else [], ["…"] if end < len(lines) else []
    return "\n".join([*before, *lines[start:end], *after, "", error])
