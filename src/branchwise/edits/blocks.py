"""Carrying out one SEARCH and REPLACE, so that only what differs between its sides changes."""

import re
from difflib import SequenceMatcher

from branchwise.edits import languages, matching, omissions
from branchwise.edits.document import Document, diff
from branchwise.edits.edit import Edit, Rejected
from branchwise.edits.indentation import Indenter, margin, step
from branchwise.edits.languages import Language
from branchwise.edits.matching import Pairs


def carry_out(document: Document, edit: Edit) -> None:
    language = languages.of(edit.path)
    search, new = _sides(document.lines, edit, language)
    if new[-1:] == [edit.divider] and language.free_spacing:
        raise Rejected(f"It has a second {edit.divider} line. A block has one.")
    if not any(map(str.strip, search)):  # an empty SEARCH adds to the end
        if document.lines:
            omissions.refuse_placeholders([], new)
        document.splice(len(document.lines), len(document.lines), new)
    elif pairs := matching.place(document.lines, search, language):
        replace(document, pairs, search, new, language)
    else:
        _replace_part(document, search, new, language)


def _sides(lines: list[str], edit: Edit, language: Language) -> tuple[list[str], list[str]]:
    """A heading's underline may look like the divider. The longest SEARCH that is found wins."""
    body = [*(edit.search or ()), edit.divider, *edit.lines]
    cuts = [i for i, line in enumerate(body) if line.rstrip() == edit.divider]
    if len(cuts) == 1:
        return edit.search or [], edit.lines
    for cut in reversed(cuts):
        search, new = body[:cut], body[cut + 1 :]
        if not any(map(str.strip, search)):
            if "\n".join(body[cut : cut + 2]) not in "\n".join(lines):
                return search, new
        elif pairs := matching.place(lines, search, language):
            after = max(pairs.values()) + 1
            if cut == cuts[-1] or lines[after : after + 1] != [edit.divider]:
                return search, new
            break  # that one is an underline, and what follows it was misquoted
    raise matching.no_match(lines, body[: cuts[len(cuts) // 2]])


def _replace_part(
    document: Document, search: list[str], new: list[str], language: Language
) -> None:
    """A SEARCH may be part of a line, if it cannot be a misquotation of that line."""
    part = search[0].strip()
    before = r"(?<![\w.])" if re.match(r"\w", part) else ""
    after = r"(?!\w|\.\w)" if re.search(r"\w$", part) else ""
    pattern = re.compile(before + re.escape(part) + after)
    found = [(i, m) for i, line in enumerate(document.lines) for m in pattern.finditer(line)]
    if len(search) > 1 or not found:
        raise matching.no_match(document.lines, search)
    matching.require_one([index for index, _ in found])
    index, match = found[0]
    line = document.lines[index]
    head, tail = line[: match.start()], line[match.end() :]
    goes_on = not head.strip() and set(language.tokens(tail)) - set(":;,{")
    is_commented_out = head.strip() and not re.search(r"\w", head) and not language.tokens(line)
    is_prose = language is languages.TEXT
    if not is_prose and (goes_on or is_commented_out or (margin(search[0]) and head.strip())):
        raise matching.no_match(document.lines, search)
    omissions.refuse_placeholders(search, new)
    indent = Indenter({margin(search[0]): margin(line)}, new, document.lines)
    text = "\n".join(map(indent, new)).strip()
    document.splice(index, index + 1, f"{head}{text}{tail}".split("\n"))


def replace(
    document: Document, pairs: Pairs, search: list[str], new: list[str], language: Language
) -> None:
    lines = document.lines
    start, end = min(pairs.values()), max(pairs.values()) + 1
    omissions.refuse_placeholders(lines[start:end], search)
    omissions.refuse_placeholders(lines[start:end], new)
    indented = _in_the_files_style(pairs, lines, search, new)
    result: list[str] = []
    position = start  # the first of the file's lines that has not been dealt with
    for quoted, given, is_same in _aligned(search, new):
        if quoted is None or quoted not in pairs:
            if given is not None and not is_same:
                result.append(indented[given])
            continue
        found = pairs[quoted]
        if given is not None:
            result += lines[position:found]  # comments and blank lines that were not quoted
            if is_same:
                result.append(lines[found])
            else:
                result.append(_commented(indented[given], search[quoted], lines[found], language))
        elif any(map(str.strip, new)):
            result += filter(str.strip, lines[position:found])
        position = found + 1
    document.splice(start, end, result)


def _in_the_files_style(
    pairs: Pairs, lines: list[str], search: list[str], new: list[str]
) -> list[str]:
    quoted = [(search[a], lines[b]) for a, b in pairs.items() if search[a].strip()]
    known = {margin(theirs): margin(ours) for theirs, ours in reversed(quoted)}
    if all(theirs == ours for theirs, ours in known.items()):
        # The reply has the file's margins, unless it quoted none and the file's are tabs.
        if any(known) or step(lines) != "\t":
            return new
    elif margin(next(filter(str.strip, new), "")) == margin(quoted[0][1]) != margin(quoted[0][0]):
        return new  # only the SEARCH was indented wrongly
    return list(map(Indenter(known, search if step(search) else new, lines), new))


def _aligned(search: list[str], new: list[str]) -> list[tuple[int | None, int | None, bool]]:
    """In order: a quoted line, the line that takes its place, and whether they are the same."""
    rows: list[tuple[int | None, int | None, bool]] = []
    for kind, a, b, c, d in diff(search, new):
        if kind == "equal" or b - a == d - c:
            rows += [(a + i, c + i, kind == "equal") for i in range(b - a)]
            continue
        for quoted in range(a, b):
            likeness = {
                i: SequenceMatcher(None, search[quoted].strip(), new[i].strip()).ratio()
                for i in range(c, min(d, c + 10))
            }
            heir = max(likeness, key=likeness.__getitem__, default=None)
            if heir is None or likeness[heir] < 0.6:
                rows.append((quoted, None, False))
            else:
                rows += [*((None, i, False) for i in range(c, heir)), (quoted, heir, False)]
                c = heir + 1
        rows += [(None, i, False) for i in range(c, d)]
    return rows


def _commented(new: str, quoted: str, actual: str, language: Language) -> str:
    """A changed line keeps the file's comment, unless the reply changes that too."""
    given = language.remark(new)
    if given.strip() != language.remark(quoted).strip() or not language.tokens(new):
        return new
    if not language.tokens(actual) or quoted == actual or not language.remark(actual):
        return new
    return new.removesuffix(given) + language.remark(actual)
