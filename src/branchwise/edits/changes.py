"""Each kind of change to one text: a block, a substitution, or the text anew."""

import re
from collections.abc import Sequence
from itertools import takewhile

from branchwise.edits import blocks, languages, matching, omissions
from branchwise.edits.document import Document, diff, without_surrogates
from branchwise.edits.edit import Edit, Rejected
from branchwise.edits.indentation import Indenter, step
from branchwise.edits.languages import Language
from branchwise.edits.python import merging
from branchwise.engine.text import one_line
from branchwise.models import fences


def applied_to(text: str, edits: Sequence[Edit]) -> str:
    """What edits make of a text that is in no file."""
    document = Document(without_surrogates(text).encode())
    for number, edit in enumerate(edits, 1):
        carry_out(document, edit, number)
    return document.content().decode()


def carry_out(document: Document, edit: Edit, number: int) -> None:
    try:
        if edit.search is None:
            _rewrite(document, edit.lines, languages.of(edit.path))
        else:
            blocks.carry_out(document, edit)
    except Rejected as why:
        if edit.search is None:
            raise Rejected(f"The new text of {edit.path} cannot be used. {why}") from None
        first = one_line(next(filter(str.strip, edit.search), ""))
        raise Rejected(
            f"Block {number}, for {edit.path}, whose SEARCH begins `{first}`, failed. {why}"
        ) from None


def substitute(document: Document, old: str, new: str, language: Language) -> None:
    old, new = ("\n".join(fences.split(text.removeprefix("\ufeff"))) for text in (old, new))
    text = document.text
    starts = [match.start() for match in re.finditer(f"(?={re.escape(old)})", text)]
    if len(starts) > 1:
        matching.require_one(
            [i for i, line in enumerate(document.lines) for _ in range(line.count(old))]
            if "\n" not in old and text.count(old) > 1
            else [text.count("\n", 0, start) for start in starts]
        )
    search = old.removesuffix("\n").split("\n")
    given = new.removesuffix("\n").split("\n") if new else []
    if starts:
        omissions.refuse_placeholders(search, given)
        document.replace(starts[0], starts[0] + len(old), new)
    elif old.strip() and (pairs := matching.place(document.lines, search, language)):
        blocks.replace(document, pairs, search, given, language)
    else:
        raise matching.no_match(document.lines, search)


def _rewrite(document: Document, given: list[str], language: Language) -> None:
    old, new = document.lines, _trimmed(given)
    if any(map(str.strip, old)):
        if language is languages.PYTHON and (merge := merging.compared(old, new)):
            if not merge.is_whole:
                for start, end, lines in merge.splices():
                    document.splice(start, end, lines)
                return
        else:
            omissions.refuse_losses(old, new, language)
        new = _with_the_unseen(_trimmed(old), new, language)
    document.splice(0, len(_trimmed(old)), new)


def _trimmed(lines: list[str]) -> list[str]:
    return lines[: max((i for i, line in enumerate(lines, 1) if line.strip()), default=0)]


def _with_the_unseen(old: list[str], new: list[str], language: Language) -> list[str]:
    """Puts back what models drop without meaning to: a header, tabs and form feeds."""

    def header(lines: list[str]) -> list[str]:
        return list(takewhile(lambda line: not language.tokens(line), lines))

    if any(map(str.strip, header(old))) and not any(map(str.strip, header(new))):
        new = header(old) + new[len(header(new)) :]
    if step(old) == "\t" and not any(line.startswith("\t") for line in new):
        tabbed = list(map(Indenter({}, new, old), new))
        new = new if tabbed == old else tabbed  # the spaces may be the whole point
    new, plain = list(new), [line.replace("\f", "") for line in old]
    for kind, a, b, c, d in reversed(diff(plain, new) if plain != old else []):
        if kind == "equal" or (kind == "delete" and not any(plain[a:b])):
            new[c:d] = old[a:b]
    return new
