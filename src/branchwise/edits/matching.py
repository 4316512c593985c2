"""Finding the one place that a SEARCH quotes. Spacing and comments may differ, but no code."""

from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher, get_close_matches
from itertools import combinations, pairwise

from branchwise.edits.edit import Rejected
from branchwise.edits.indentation import width
from branchwise.edits.languages import Language

Pairs = dict[int, int]  # from the quoted lines' indexes to the file's
_MOST_QUOTED = 12


def place(lines: list[str], search: list[str], language: Language) -> Pairs | None:
    """The strictest way of comparing that finds anything decides."""
    size = len(search)
    exact = [
        i for i, line in enumerate(lines) if line == search[0] and lines[i : i + size] == search
    ]
    if exact:
        require_one(exact)
        return {offset: exact[0] + offset for offset in range(size)}

    def with_comment(line: str) -> list[str]:
        return language.tokens(line) + language.remark(line).split()

    for key in (str.strip, with_comment, language.tokens):
        found = [
            pairs
            for pairs in _places(lines, search, key)
            if language.free_indentation or _is_nested_alike(pairs, lines, search)
        ]
        if found:
            require_one([min(pairs.values()) for pairs in found])
            pairs = _with_comments(found[0], lines, search, language)
            return None if _points_elsewhere(pairs, lines, search, language) else pairs
    return None


def require_one(starts: Sequence[int]) -> None:
    if len(starts) > 1:
        numbers = ", ".join(str(start + 1) for start in starts[:10])
        more = " and more" if len(starts) > 10 else ""
        raise Rejected(
            f"It matches {len(starts)} places, at lines {numbers}{more}. Add lines around it."
        )


def no_match(lines: list[str], search: list[str]) -> Rejected:
    """Quotes the lines that are most like those wanted."""
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        places.setdefault(line.strip()[:200], []).append(index)
    wanted = [(offset, line.strip()[:200]) for offset, line in enumerate(search) if line.strip()]
    votes: Counter[int] = Counter()
    for rank, (offset, line) in enumerate(wanted):
        alike = [line] if line in places else []
        if not alike and rank < 4:
            alike = get_close_matches(line, places, 1, 0.5) or [p for p in places if line in p][:1]
        for index in (index for text in alike for index in places[text]):
            votes[index - offset] += 1000 // len(places[alike[0]])
    if not votes:
        return Rejected("It matches nothing in the file. Copy the lines exactly.")
    start = votes.most_common(1)[0][0]
    wrong = (o for o, text in wanted if start + o not in places.get(text, ()))
    first = max(0, start - 1, start + next(wrong, 0) - _MOST_QUOTED // 2)
    shown = lines[first : min(start + len(search) + 1, first + _MOST_QUOTED)]
    quoted = "\n".join(f"{number}: {line[:200]}" for number, line in enumerate(shown, first + 1))
    return Rejected(
        f"It matches nothing in the file. Copy the lines exactly. The nearest are:\n{quoted}"
    )


def _places(lines: list[str], search: list[str], key: Callable[[str], object]) -> list[Pairs]:
    """Lines with an empty key are passed over, on both sides."""
    wanted = {i: said for i, line in enumerate(search) if (said := key(line))}
    given = {i: said for i, line in enumerate(lines) if (said := key(line))}
    quoted, keys, indexes = list(wanted.values()), list(given.values()), list(given)
    return [
        dict(zip(wanted, indexes[at : at + len(quoted)], strict=True))
        for at in range(len(keys))
        if quoted and keys[at] == quoted[0] and keys[at : at + len(quoted)] == quoted
    ]


def _is_nested_alike(pairs: Pairs, lines: list[str], search: list[str]) -> bool:
    """Where indentation has meaning, a line at another depth is other code."""
    above = dict(zip(list(pairs)[1:], pairs, strict=False))
    depths = {
        (width(search[quoted]), width(lines[found]))
        for quoted, found in pairs.items()
        if quoted not in above or not search[above[quoted]].rstrip().endswith(tuple(",([{\\"))
    }
    return all((a - c) * (b - d) > 0 for (a, b), (c, d) in combinations(depths, 2))


def _with_comments(pairs: Pairs, lines: list[str], search: list[str], language: Language) -> Pairs:
    """Also pairs the blank lines and comments that lie between and around those of code."""

    def is_alike(quoted: int, found: int) -> bool:
        if not 0 <= found < len(lines) or language.tokens(lines[found]):
            return False
        return SequenceMatcher(None, search[quoted].strip(), lines[found].strip()).ratio() > 0.6

    result = dict(pairs)
    for (a, b), (c, d) in pairwise(pairs.items()):
        for quoted in range(a + 1, c):
            if (
                found := next((i for i in range(b + 1, d) if is_alike(quoted, i)), None)
            ) is not None:
                result[quoted] = b = found
    for quoted, way in ((min(pairs), -1), (max(pairs), 1)):
        while 0 <= quoted + way < len(search) and is_alike(quoted + way, result[quoted] + way):
            result[quoted + way] = result[quoted] + way
            quoted += way
    return dict(sorted(result.items()))


def _points_elsewhere(
    pairs: Pairs, lines: list[str], search: list[str], language: Language
) -> bool:
    """Whether a quoted comment is that of another place in the file."""
    first, last = min(pairs.values()), max(pairs.values())
    here = {language.remark(line).strip() for line in lines[first : last + 1]}
    strange = {language.remark(line).strip() for line in search} - here - {""}
    return any(line.rstrip().endswith(tuple(strange)) for line in lines)
