"""Telling what a reply has left out: by its placeholders, and by the names that are gone."""

import re
from collections import Counter
from collections.abc import Sequence

from branchwise.engine.text import one_line
from branchwise.repo.edits import languages
from branchwise.repo.edits.document import differences
from branchwise.repo.edits.edit import USE_BLOCKS, Rejected
from branchwise.repo.edits.languages import Language

_DOTS = r"(?:\.{3,}|…)"
_LEADER = r"(?:#+|//+|/\*+|<!--|--|;+|%)"
_PARTS = (
    r"(?:code|file|module|program|script|function|method|class|implementation|body|logic|import"
    r"|definition|content|document|section|test|helper|line|case|member|field|target|setting)"
)
_SAME = (
    r"unchanged|unmodified|untouched|omitted|elided|truncated|for brevity|\bsnip\b|no changes?\b"
    r"|not (?:changed|shown|modified)|(?:the|is|are) same\b|same as|as (?:before|above|is|it was)\b"
    r"|go(?:es)? here|and so on|\betc\b"
)
_REST = r"\b(?:rest|remainder|remaining|existing|other|previous|original|everything else|keep)\b"
# These are placeholders wherever they stand.
_CERTAIN = re.compile(
    rf"(?i)^\W*?{_LEADER}\s*[(\[]?{_DOTS}(?:\W*$|.*(?:{_SAME}|{_REST}|{_PARTS}))"
    rf"|^\W*(?:the )?{_REST}(?: of)?(?: the| your)?(?: {_PARTS}(?:e?s)?)?"
    rf"(?: (?:is|are|remains?|stays?))? (?:{_SAME})\W*$"
    rf"|^\W*{_DOTS}\W*(?:{_REST}).*{_DOTS}\W*$"
)
# These are, if lines have gone where they stand.
_POSSIBLE = re.compile(
    rf"(?i)(?:(?:^|[\s{{]){_LEADER}|^\s*(?:[(\[<]|[\"']{{3}}|[*_]+\(?))"
    rf".*(?:{_DOTS}|{_SAME}|{_REST}.*{_PARTS}|\bthe rest\W*$)"
    rf"|^\s*{_DOTS}|[:=]\s*{_DOTS}\s*$|[{{\[(,]\s*{_DOTS}\s*[}}\])]"
)
_NOT_NAMES = r"(?!(?:if|else|for|foreach|while|switch|catch|return|match|with|do|new|function)\b)"
_DEFINITION = re.compile(
    r"^[ \t]*(?:[\w()]+ +){0,4}?(?:function\*?|func|fn|def|fun|sub|class|struct|enum|union|trait"
    r"|interface|type|module|namespace|record|macro_rules!|#define) +(?:\([^)\n]*\) *)?([\w$.:]*\w)"
    r"(?![\w$]| +\**\w+ *[;=,])"
    r"|^(?:(?:export|pub) )?(?:const|let|var|val) (?:mut )?([\w$]+)"
    rf"|^[ \t]*{_NOT_NAMES}(?:[\w:<>,*&\[\]]+[ \t*&]+){{0,8}}{_NOT_NAMES}([\w$:~#]+)"
    r" *\([^;{}()]*(?:\([^;{}()]*\)[^;{}()]*)*\)[\w \t:<>,\[\]|]*\s*\{"
    r"|^(?:[\w*]+ +\**){0,4}([\w$.-]+)(?:\[\w*\])* *[:?+]?[:=]"
    r"|^\[+([^\]\n]+)\]+ *$|^[ \t]{0,4}\"([^\"\n]+)\" *:",
    re.MULTILINE,
)
_PREAMBLE = re.compile(r"(?m)^(package|import|use|using|require|#include|FROM)\b")
_HEADING = re.compile(r"(?m)^(?:#+ +(.+)|(\w.*)\n[=~^-]{3,})$")


def placeholders(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """The indexes of the lines in `new` that only stand for some of `old`."""
    before, after = [line.strip() for line in old], [line.strip() for line in new]
    if not any(_POSSIBLE.search(line[:300]) or _CERTAIN.search(line[:300]) for line in after):
        return []
    found = []
    for kind, a, b, c, d in differences(before, after):
        fresh = [i for i in range(c, d) if kind != "equal" and after[i]]
        possible = [i for i in fresh if _POSSIBLE.search(after[i][:300])]
        is_shorter = sum(map(_size, before[a:b])) > sum(
            _size(after[i]) for i in fresh if i not in possible
        )
        found += [
            i
            for i in fresh
            if (_CERTAIN.search(after[i][:300]) and after[i] not in before)
            or (is_shorter and i in possible and not _is_reworded(after[i], before[a:b]))
        ]
    return found


def _size(line: str) -> int:
    """1 for a line that is more than a comment."""
    return int(bool(line) and not re.match(r"#+ |//|/\*", line))


def _is_reworded(line: str, old: Sequence[str]) -> bool:
    """Whether the lines that it replaces had such words too, as `tuple[int, ...]` has."""
    signs = re.findall(rf"(?i){_DOTS}|{_SAME}", line)
    is_type = re.search(rf"\w[\[(].*\w, {_DOTS}[\])]", line)
    return bool(is_type) or any(sign in other for sign in signs for other in old)


def refuse_placeholders(old: Sequence[str], new: Sequence[str]) -> None:
    if found := placeholders(old, new):
        raise Rejected(
            f"The line `{one_line(new[found[0]])}` seems to stand for lines that are left out, "
            f"and they would be lost. Write them out, without that line. Or: {USE_BLOCKS}"
        )


def defined(lines: Sequence[str], language: Language) -> Counter[str]:
    """What the lines seem to define, in any language. For a document, its headings."""
    pattern = _HEADING if language is languages.TEXT else _DEFINITION
    text = "\n".join(line[:300] for line in lines)
    return Counter("".join(groups) for groups in pattern.findall(text))


def refuse_losses(old: Sequence[str], new: Sequence[str], language: Language) -> None:
    """For a whole file that cannot be merged."""
    refuse_placeholders(old, new)
    had, has = defined(old, language), defined(new, language)
    lost = list(had - has)
    if language is languages.TEXT and has.total() >= had.total():
        lost = []  # headings get reworded
    if not lost and not _PREAMBLE.search("\n".join(new)) and language is not languages.TEXT:
        lost = [f"its {word} lines" for word in _PREAMBLE.findall("\n".join(old))[:1]]
    before, after = ([line for line in lines if line.strip()] for lines in (old, new))
    is_outlined = bool(had) and language.free_spacing and len(before) < 100
    is_shrunk = len(after) * 2 <= len(before) and len(before) - len(after) > 2
    if not lost and is_shrunk and not is_outlined:
        lost = [f"{len(before) - len(after)} of its {len(before)} lines"]
    if before and not after:
        lost = ["everything"]
    if lost:
        raise Rejected(
            f"The new text leaves out {one_line(', '.join(lost), 200)}. Give the whole file. Or: "
            f"{USE_BLOCKS} To delete something, quote it in a block with an empty REPLACE."
        )
