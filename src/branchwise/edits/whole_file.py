"""Apply an edit that gives a file's text, and not a SEARCH and REPLACE block.

Models often leave out what they did not change. Incomplete Python is merged into the file by its
definitions, and any other incomplete text is refused.

Outside Python, missing definitions are found by patterns and not by a parser, so a reply that
leaves out a few other lines is taken to mean that.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from branchwise.edits import languages
from branchwise.edits.document import Document, diff
from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.indentation import Indenter, indent_unit
from branchwise.edits.languages import Language
from branchwise.edits.placeholders import find_placeholders, refuse_placeholders
from branchwise.edits.python import merge
from branchwise.edits.python.outline import statements
from branchwise.engine.text import one_line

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


def rewrite(document: Document, lines: list[str], language: Language) -> None:
    old, new = _without_trailing_blanks(document.lines), _without_trailing_blanks(lines)
    if old:
        existing = statements(document.lines) if language is languages.PYTHON else None
        placeholders = find_placeholders(old, new) if existing else []
        if not existing or not (reply := merge.parse_reply(new, placeholders)):
            _refuse_incomplete(old, new, language)
        elif placeholders or reply[0].margin or merge.is_incomplete(existing, reply):
            for splice in merge.merge(existing, reply):
                document.splice(*splice)
            return
        new = _restore_layout(old, new, language)
    document.splice(0, len(old), new)


def defined_names(lines: Sequence[str], language: Language) -> Counter[str]:
    """Count the names that code in any language seems to define, or a document's headings."""
    pattern = _HEADING if language is languages.TEXT else _DEFINITION
    text = "\n".join(line[:300] for line in lines)
    return Counter("".join(groups) for groups in pattern.findall(text))


def _refuse_incomplete(old: Sequence[str], new: Sequence[str], language: Language) -> None:
    """Refuse a new text that lacks a definition, the imports, or half the lines of the old one."""
    refuse_placeholders(old, new)
    old_names, new_names = defined_names(old, language), defined_names(new, language)
    lost = list(old_names - new_names)
    if language is languages.TEXT and new_names.total() >= old_names.total():
        lost = []  # headings get reworded
    if not lost and not _PREAMBLE.search("\n".join(new)) and language is not languages.TEXT:
        lost = [f"its {word} lines" for word in _PREAMBLE.findall("\n".join(old))[:1]]
    before, after = ([line for line in lines if line.strip()] for lines in (old, new))
    has_definitions = bool(old_names) and language.free_spacing and len(before) < 100
    is_shrunk = len(after) * 2 <= len(before) and len(before) - len(after) > 2
    if not lost and is_shrunk and not has_definitions:
        lost = [f"{len(before) - len(after)} of its {len(before)} lines"]
    if before and not after:
        lost = ["everything"]
    if lost:
        raise Rejected(
            f"The new text leaves out {one_line(', '.join(lost), 200)}. Give the whole file. Or: "
            f"{USE_BLOCKS} To delete something, quote it in a block with an empty REPLACE."
        )


def _without_trailing_blanks(lines: list[str]) -> list[str]:
    return lines[: max((i for i, line in enumerate(lines, 1) if line.strip()), default=0)]


def _restore_layout(old: list[str], new: list[str], language: Language) -> list[str]:
    """Restore what models drop by accident: the opening comments, tabs and form feeds."""

    def header(lines: list[str]) -> list[str]:
        return list(takewhile(lambda line: not language.tokens(line), lines))

    if any(map(str.strip, header(old))) and not any(map(str.strip, header(new))):
        new = header(old) + new[len(header(new)) :]
    if indent_unit(old) == "\t" and not any(line.startswith("\t") for line in new):
        tabbed = list(map(Indenter({}, new, old), new))
        new = new if tabbed == old else tabbed  # the edit may be just tabs to spaces
    new, plain = list(new), [line.replace("\f", "") for line in old]
    for kind, a, b, c, d in reversed(diff(plain, new) if plain != old else []):
        if kind == "equal" or (kind == "delete" and not any(plain[a:b])):
            new[c:d] = old[a:b]
    return new
