"""Apply a search and replace: a block in a reply, or a call of an agent's `edit` tool.

Only the lines that differ between the two sides change. The file keeps its own indentation, and
the comments and blank lines that the search did not quote.
"""

import re
from bisect import bisect_left
from difflib import SequenceMatcher

from branchwise.edits import languages, matching
from branchwise.edits.document import Document, diff
from branchwise.edits.edit import Edit, Rejected
from branchwise.edits.indentation import Indenter, indent_unit, margin
from branchwise.edits.languages import Language
from branchwise.edits.matching import Pairs
from branchwise.edits.placeholders import refuse_certain_placeholders, refuse_placeholders
from branchwise.models import fences


def apply_block(document: Document, edit: Edit) -> None:
    language = languages.of(edit.path)
    search, new = _split_block(document.lines, edit, language)
    if new[-1:] == [edit.divider] and language.free_spacing:
        raise Rejected(f"It has a second {edit.divider} line. A block has one.")
    if not any(map(str.strip, search)):  # an empty SEARCH adds to the end
        if document.lines:
            refuse_placeholders([], new)
        document.splice(len(document.lines), len(document.lines), new)
    elif pairs := matching.find(document.lines, search, language):
        replace_lines(document, pairs, search, new, language)
    else:
        _replace_part(document, search, new, language)


def replace_text(document: Document, old: str, new: str, language: Language) -> None:
    """Replace the one occurrence of `old`, which may start and end anywhere in a line."""
    old, new = ("\n".join(fences.split(text.removeprefix("\ufeff"))) for text in (old, new))
    search = old.removesuffix("\n").split("\n")
    new_lines = new.removesuffix("\n").split("\n") if new else []
    text = document.text
    if starts := [match.start() for match in re.finditer(f"(?={re.escape(old)})", text)]:
        newlines = [match.start() for match in re.finditer("\n", text)]
        matching.require_unique([bisect_left(newlines, start) for start in starts])
        refuse_certain_placeholders(search, new_lines)
        document.replace(starts[0], starts[0] + len(old), new)
    elif old.strip() and (pairs := matching.find(document.lines, search, language)):
        replace_lines(document, pairs, search, new_lines, language)
    else:
        raise matching.no_match(document.lines, search)


def _split_block(lines: list[str], edit: Edit, language: Language) -> tuple[list[str], list[str]]:
    """Split a block into SEARCH and REPLACE.

    A heading's underline can look like the divider. Then the longest SEARCH that matches wins.
    """
    body = [*(edit.search or ()), edit.divider, *edit.lines]
    dividers = [i for i, line in enumerate(body) if line.rstrip() == edit.divider]
    if len(dividers) == 1:
        return edit.search or [], edit.lines
    for divider in reversed(dividers):
        search, new = body[:divider], body[divider + 1 :]
        if not any(map(str.strip, search)):
            if "\n".join(body[divider : divider + 2]) not in "\n".join(lines):
                return search, new
        elif pairs := matching.find(lines, search, language):
            after = max(pairs.values()) + 1
            if divider == dividers[-1] or lines[after : after + 1] != [edit.divider]:
                return search, new
            break  # this divider is an underline, and the lines after it were misquoted
    raise matching.no_match(lines, body[: dividers[len(dividers) // 2]])


def _replace_part(
    document: Document, search: list[str], new: list[str], language: Language
) -> None:
    """Replace part of a line, unless the SEARCH could be a wrong copy of the whole line."""
    part = search[0].strip()
    before = r"(?<![\w.])" if re.match(r"\w", part) else ""
    after = r"(?!\w|\.\w)" if re.search(r"\w$", part) else ""
    pattern = re.compile(before + re.escape(part) + after)
    hits = [(i, m) for i, line in enumerate(document.lines) for m in pattern.finditer(line)]
    if len(search) > 1 or not hits:
        raise matching.no_match(document.lines, search)
    matching.require_unique([index for index, _ in hits])
    index, match = hits[0]
    line = document.lines[index]
    head, tail = line[: match.start()], line[match.end() :]
    is_cut_short = not head.strip() and set(language.tokens(tail)) - set(":;,{")
    is_commented_out = head.strip() and not re.search(r"\w", head) and not language.tokens(line)
    is_prose = language is languages.TEXT
    if not is_prose and (is_cut_short or is_commented_out or (margin(search[0]) and head.strip())):
        raise matching.no_match(document.lines, search)
    refuse_placeholders(search, new)
    indent = Indenter({margin(search[0]): margin(line)}, new, document.lines)
    text = "\n".join(map(indent, new)).strip()
    document.splice(index, index + 1, f"{head}{text}{tail}".split("\n"))


def replace_lines(
    document: Document, pairs: Pairs, search: list[str], new: list[str], language: Language
) -> None:
    lines = document.lines
    start, end = min(pairs.values()), max(pairs.values()) + 1
    refuse_placeholders(lines[start:end], search)
    refuse_placeholders(lines[start:end], new)
    indented = _reindent(pairs, lines, search, new)
    result: list[str] = []
    position = start  # the next line of the file to copy or replace
    for quoted, given, is_same in _align(search, new):
        if quoted is None or quoted not in pairs:
            if given is not None and not is_same:
                result.append(indented[given])
            continue
        index = pairs[quoted]
        if given is not None:
            result += lines[position:index]  # comments and blank lines that were not quoted
            if is_same:
                result.append(lines[index])
            else:
                line = _keep_comment(indented[given], search[quoted], lines[index], language)
                result.append(line)
        elif any(map(str.strip, new)):
            result += filter(str.strip, lines[position:index])
        position = index + 1
    document.splice(start, end, result)


def _reindent(pairs: Pairs, lines: list[str], search: list[str], new: list[str]) -> list[str]:
    """Indent the REPLACE lines as the file does."""
    quoted = [(search[a], lines[b]) for a, b in pairs.items() if search[a].strip()]
    known = {margin(in_reply): margin(in_file) for in_reply, in_file in reversed(quoted)}
    if all(in_reply == in_file for in_reply, in_file in known.items()):
        # The margins agree. But a SEARCH without any does not show that the reply uses tabs.
        if any(known) or indent_unit(lines) != "\t":
            return new
    elif margin(next(filter(str.strip, new), "")) == margin(quoted[0][1]) != margin(quoted[0][0]):
        return new  # only the SEARCH was indented wrongly
    return list(map(Indenter(known, search if indent_unit(search) else new, lines), new))


def _align(search: list[str], new: list[str]) -> list[tuple[int | None, int | None, bool]]:
    """Return rows of a SEARCH index, the REPLACE index in its place, and whether they match."""
    rows: list[tuple[int | None, int | None, bool]] = []
    for kind, a, b, c, d in diff(search, new):
        if kind == "equal" or b - a == d - c:
            rows += [(a + i, c + i, kind == "equal") for i in range(b - a)]
            continue
        for quoted in range(a, b):
            similarity = {
                i: SequenceMatcher(None, search[quoted].strip(), new[i].strip()).ratio()
                for i in range(c, min(d, c + 10))
            }
            best = max(similarity, key=similarity.__getitem__, default=None)
            if best is None or similarity[best] < 0.6:
                rows.append((quoted, None, False))
            else:
                rows += [*((None, i, False) for i in range(c, best)), (quoted, best, False)]
                c = best + 1
        rows += [(None, i, False) for i in range(c, d)]
    return rows


def _keep_comment(new: str, quoted: str, actual: str, language: Language) -> str:
    """Keep the file's comment on a changed line, unless the reply changes the comment too."""
    given = language.remark(new)
    if given.strip() != language.remark(quoted).strip() or not language.tokens(new):
        return new
    if not language.tokens(actual) or quoted == actual or not language.remark(actual):
        return new
    return new.removesuffix(given) + language.remark(actual)
