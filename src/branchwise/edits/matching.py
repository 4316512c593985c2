"""Find the one place in a file that a SEARCH quotes.

Spacing and comments may differ from the file, but code may not.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher, get_close_matches
from itertools import combinations, pairwise

from branchwise.edits.edit import Rejected
from branchwise.edits.indentation import width
from branchwise.edits.languages import Language

Pairs = dict[int, int]  # maps the index of a SEARCH line to that of the file's line
_MAX_QUOTED_LINES = 12


def find(lines: list[str], search: list[str], language: Language) -> Pairs | None:
    """Match exactly, or else ignoring spacing, or else comments too. Refuse several matches."""
    size = len(search)
    exact = [
        i for i, line in enumerate(lines) if line == search[0] and lines[i : i + size] == search
    ]
    if exact:
        require_unique(exact)
        return {offset: exact[0] + offset for offset in range(size)}

    def with_comment(line: str) -> list[str]:
        return language.tokens(line) + language.remark(line).split()

    for key in (str.strip, with_comment, language.tokens):
        matches = [
            pairs
            for pairs in _matches(lines, search, key)
            if language.free_indentation or _has_same_nesting(pairs, lines, search)
        ]
        if matches:
            require_unique([min(pairs.values()) for pairs in matches])
            pairs = _with_comments(matches[0], lines, search, language)
            return None if _quotes_other_comment(pairs, lines, search, language) else pairs
    return None


def require_unique(starts: Sequence[int]) -> None:
    if len(starts) > 1:
        numbers = ", ".join(str(start + 1) for start in starts[:10])
        more = " and more" if len(starts) > 10 else ""
        raise Rejected(
            f"It matches {len(starts)} places, at lines {numbers}{more}. Add lines around it."
        )


def no_match(lines: list[str], search: list[str]) -> Rejected:
    """Build the error for a SEARCH that matches nothing, quoting the most similar lines."""
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        places.setdefault(line.strip()[:200], []).append(index)
    wanted = [(offset, line.strip()[:200]) for offset, line in enumerate(search) if line.strip()]
    votes: Counter[int] = Counter()  # by where the SEARCH would start; rare lines count more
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
    first = max(0, start - 1, start + next(wrong, 0) - _MAX_QUOTED_LINES // 2)
    shown = lines[first : min(start + len(search) + 1, first + _MAX_QUOTED_LINES)]
    quoted = "\n".join(f"{number}: {line[:200]}" for number, line in enumerate(shown, first + 1))
    return Rejected(
        f"It matches nothing in the file. Copy the lines exactly. The nearest are:\n{quoted}"
    )


def _matches(lines: list[str], search: list[str], key: Callable[[str], object]) -> list[Pairs]:
    """Find every match, comparing lines by `key` and skipping those whose key is empty."""
    wanted = {i: value for i, line in enumerate(search) if (value := key(line))}
    given = {i: value for i, line in enumerate(lines) if (value := key(line))}
    quoted, keys, indexes = list(wanted.values()), list(given.values()), list(given)
    return [
        dict(zip(wanted, indexes[at : at + len(quoted)], strict=True))
        for at in range(len(keys))
        if quoted and keys[at] == quoted[0] and keys[at : at + len(quoted)] == quoted
    ]


def _has_same_nesting(pairs: Pairs, lines: list[str], search: list[str]) -> bool:
    """Check that the lines are nested as in the file. Continuation lines do not count."""
    above = dict(zip(list(pairs)[1:], pairs, strict=False))
    depths = {
        (width(search[quoted]), width(lines[actual]))
        for quoted, actual in pairs.items()
        if quoted not in above or not search[above[quoted]].rstrip().endswith(tuple(",([{\\"))
    }
    return all((a - c) * (b - d) > 0 for (a, b), (c, d) in combinations(depths, 2))


def _with_comments(pairs: Pairs, lines: list[str], search: list[str], language: Language) -> Pairs:
    """Extend a match to the blank lines and comments between and around its code."""

    def is_similar(quoted: int, actual: int) -> bool:
        if not 0 <= actual < len(lines) or language.tokens(lines[actual]):
            return False
        return SequenceMatcher(None, search[quoted].strip(), lines[actual].strip()).ratio() > 0.6

    result = dict(pairs)
    for (a, b), (c, d) in pairwise(pairs.items()):
        for quoted in range(a + 1, c):
            actual = next((i for i in range(b + 1, d) if is_similar(quoted, i)), None)
            if actual is not None:
                result[quoted] = b = actual
    for quoted, step in ((min(pairs), -1), (max(pairs), 1)):
        while 0 <= quoted + step < len(search) and is_similar(quoted + step, result[quoted] + step):
            result[quoted + step] = result[quoted] + step
            quoted += step
    return dict(sorted(result.items()))


def _quotes_other_comment(
    pairs: Pairs, lines: list[str], search: list[str], language: Language
) -> bool:
    """Check whether the SEARCH quotes a comment that belongs to another place in the file."""
    first, last = min(pairs.values()), max(pairs.values())
    here = {language.remark(line).strip() for line in lines[first : last + 1]}
    missing = {language.remark(line).strip() for line in search} - here - {""}
    return any(line.rstrip().endswith(tuple(missing)) for line in lines)
