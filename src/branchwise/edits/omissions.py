"""Telling what a reply has left out: by its placeholders, and by the names that are gone."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from branchwise.edits import languages
from branchwise.edits.document import diff
from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.languages import Language
from branchwise.engine.text import one_line

_DOTS = r"(?:\.{3,}|…)"
_LEADER = r"(?:#+|//+|/\*+|<!--|--|;+|%)"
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
_MORE = rf"(?: (?:of|the|your|is|are|remains?|stays?|{_REST}|{_PARTS}(?:e?s)?))* "
# These are placeholders wherever they stand.
_CERTAIN = re.compile(
    rf"(?i)^\W*?{_LEADER}\s*[(\[]?{_DOTS}(?:\W*$|.*(?:{_SAME}|{_REST}|{_PARTS}))"
    rf"|^\W+(?:the )?{_REST}{_MORE}(?:{_SAME}|{_PARTS}(?:e?s)?(?: here)?)\W*$"
    rf"|^\W+(?:unchanged|same as before|as before|no changes)\W*$"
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
    # After a keyword
    r"^[ \t]*(?:[\w()]+ +){0,4}?(?:function\*?|func|fn|def|fun|sub|class|struct|enum|union|trait"
    r"|interface|type|module|namespace|record|macro_rules!|#define) +(?:\([^)\n]*\) *)?([\w$.:]*\w)"
    r"(?![\w$]| +\**\w+ *[;=,])"
    # A variable at the margin
    r"|^(?:(?:export|pub) )?(?:const|let|var|val) (?:mut )?([\w$]+)"
    # A function or a method with no keyword, as in C
    rf"|^[ \t]*{_NOT_NAMES}(?:[\w:<>,*&\[\]]+[ \t*&]+){{0,8}}{_NOT_NAMES}([\w$:~#]+)"
    r" *\([^;{}()]*(?:\([^;{}()]*\)[^;{}()]*)*\)[\w \t:<>,\[\]|]*\s*\{"
    # An assignment, a key or a target at the margin
    r"|^(?:[\w*]+ +\**){0,4}([\w$.-]+)(?:\[\w*\])* *[:?+]?[:=]"
    # A member that is a function
    r"|^[ \t]+([\w$#]+) *[:=] *(?:async +)?(?:function\b|\([^()\n]*\) *=>)"
    # A call at the margin
    r"|^([\w$.]+)\("
    # A section of INI or TOML, or an outer key of JSON
    r"|^\[+([^\]\n]+)\]+ *$|^[ \t]{0,4}\"([^\"\n]+)\" *:",
    re.MULTILINE,
)
_PREAMBLE = re.compile(r"(?m)^(package|import|use|using|require|#include|FROM)\b")
_HEADING = re.compile(r"(?m)^(?:#+ +(.+)|(\w.*)\n[=~^-]{3,})$")


def placeholders(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """The indexes of the lines in `new` that only stand for some of `old`."""
    before, after = ([line.strip()[:300] for line in lines] for lines in (old, new))
    certain = {line for line in set(after) - set(before) if _CERTAIN.search(line)}
    possible = certain | set(filter(_POSSIBLE.search, after))
    found = []
    for kind, a, b, c, d in diff(before, after) if possible else ():
        if kind == "equal":
            continue
        gone = sum(map(_is_code, before[a:b]))
        given = sum(_is_code(line) for line in after[c:d] if line not in possible)
        for index, line in enumerate(after[c:d], c):
            is_loss = gone > given or (gone and re.fullmatch(_DOTS, line))
            if line in certain or (
                line in possible and is_loss and not _is_meant(line, before[a:b])
            ):
                found.append(index)
    return found


def _is_code(line: str) -> bool:
    return bool(line) and not re.match(r"#+ |//|/\*", line)


def _is_meant(line: str, replaced: Sequence[str]) -> bool:
    """Whether it is a type such as `tuple[int, ...]`, or rewords a line that had such words too."""
    if re.search(rf"\w\[.*\w\]*, {_DOTS}\]", line):
        return True
    return bool(get_close_matches(line, list(filter(_POSSIBLE.search, replaced)), 1, 0.8))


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
