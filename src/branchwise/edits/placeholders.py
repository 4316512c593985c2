"""Detect lines such as `# ... rest unchanged`, which a model writes in place of code."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from branchwise.edits.document import diff
from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.engine.text import one_line

_DOTS = r"(?:\.{3,}|…)"
_COMMENT = r"(?:#+|//+|/\*+|<!--|--|;+|%)"
_PARTS = (
    r"(?:code|file|module|program|script|function|method|class|implementation|body|logic|import"
    r"|definition|content|document|section|test|helper|line|case|member|field|target|setting)"
)
_SAME = (
    r"unchanged|unmodified|untouched|omitted|elided|truncated|for brevity|\bsnip\b|no changes?\b"
    r"|not (?:changed|shown|modified)|(?:the|is|are) same\b|\bas (?:before|above|is|it was)\b"
    r"|same as (?:before|above|(?:in )?(?:the |your )?(?:original|previous|old))"
    r"|go(?:es)? here|and so on|\betc\b"
)
_REST = r"\b(?:rest|remainder|remaining|existing|other|previous|original|everything else|keep)\b"
_FILLER = rf"(?: (?:of|the|your|is|are|remains?|stays?|{_REST}|{_PARTS}(?:e?s)?))* "
# In a reply, a new line that matches this is always a placeholder.
_CERTAIN = re.compile(
    rf"(?i)^\W*?{_COMMENT}\s*[(\[]?{_DOTS}(?:\W*$|.*(?:{_SAME}|{_REST}|{_PARTS}))"
    rf"|^\W+(?:the )?{_REST}{_FILLER}(?:{_SAME}|{_PARTS}(?:e?s)?(?: here)?)\W*$"
    rf"|^\W+(?:unchanged|same as before|as before|no changes)\W*$"
    rf"|^\W*{_DOTS}\W*(?:{_REST}).*{_DOTS}\W*$"
)
_LEFT_OUT = r"(?:unchanged|unmodified|untouched|omitted|elided|for brevity|same|as before)"
# No ordinary comment matches this, so it is refused even in text that is taken literally.
_UNMISTAKABLE = re.compile(
    rf"(?i)^\W*?{_COMMENT}\s*[(\[]?{_DOTS}\W*(?:(?:the )?rest of|existing\b|.*\b{_LEFT_OUT}\W*$)"
    rf"|^\W*{_DOTS}\W*(?:the )?{_REST}(?:{_FILLER}(?:{_PARTS}(?:e?s)?|{_LEFT_OUT}))?\W*$"
    rf"|^\W+(?:the )?(?!keep){_REST}{_FILLER}{_LEFT_OUT}(?: for brevity)?\W*$"
    r"|^\W+(?:(?:the )?rest of (?:the |your )?(?:code|file)|existing code)(?: goes)?(?: here)?\W*$"
)
# A line that matches this is a placeholder only if it replaces code.
_POSSIBLE = re.compile(
    rf"(?i)(?:(?:^|[\s{{]){_COMMENT}|^\s*(?:[(\[<]|[\"']{{3}}|[*_]+\(?))"
    rf".*(?:{_DOTS}|{_SAME}|{_REST}.*{_PARTS}|\bthe rest\W*$)"
    rf"|^\s*{_DOTS}|[:=]\s*{_DOTS}\s*$|[{{\[(,]\s*{_DOTS}\s*[}}\])]"
)


def find_placeholders(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """Return the indexes of the lines in `new` that stand for omitted lines of `old`."""
    before, after = ([line.strip()[:300] for line in lines] for lines in (old, new))
    certain = {line for line in set(after) - set(before) if _CERTAIN.search(line)}
    possible = certain | set(filter(_POSSIBLE.search, after))
    indexes = []
    for kind, a, b, c, d in diff(before, after) if possible else ():
        if kind == "equal":
            continue
        removed = sum(map(_is_code, before[a:b]))
        added = sum(_is_code(line) for line in after[c:d] if line not in possible)
        for index, line in enumerate(after[c:d], c):
            is_loss = removed > added or (removed and re.fullmatch(_DOTS, line))
            if line in certain or (
                line in possible and is_loss and not _is_false_alarm(line, before[a:b])
            ):
                indexes.append(index)
    return indexes


def _is_code(line: str) -> bool:
    return bool(line) and not re.match(r"#+ |//|/\*", line)


def _is_false_alarm(line: str, replaced: Sequence[str]) -> bool:
    """Accept a type such as `tuple[int, ...]`, or a close copy of a line that it replaces."""
    if re.search(rf"\w\[.*\w\]*, {_DOTS}\]", line):
        return True
    return bool(get_close_matches(line, list(filter(_POSSIBLE.search, replaced)), 1, 0.8))


def refuse_placeholders(old: Sequence[str], new: Sequence[str]) -> None:
    if indexes := find_placeholders(old, new):
        raise _refusal(new[indexes[0]], USE_BLOCKS)


def refuse_certain_placeholders(old: Sequence[str], new: Sequence[str]) -> None:
    """Refuse text that is to be taken literally, but only if it loses lines and says so."""
    before, after = ([line.strip() for line in lines if line.strip()] for lines in (old, new))
    known = set(before)
    for line in after if known - set(after) else ():
        if line not in known and _UNMISTAKABLE.search(line[:300]):
            raise _refusal(line, "Change just the lines that differ.")


def _refusal(line: str, advice: str) -> Rejected:
    return Rejected(
        f"The line `{one_line(line)}` seems to stand for lines that are left out, "
        f"and they would be lost. Write them out, without that line. Or: {advice}"
    )
