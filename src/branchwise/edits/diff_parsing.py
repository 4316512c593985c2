"""Parse a unified diff as models write it, or a patch that starts with `*** Begin Patch`.

Models miscount lines and leave headers out, which git and the libraries for diffs refuse. So a
hunk runs to its last change, whatever its counts say. They only help to tell it from text below.
"""

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from branchwise.edits.edit import FileDiff, Hunk, Rejected
from branchwise.engine.text import one_line

_NO_FILE = ("/dev/null", "dev/null", "a/dev/null", "b/dev/null")
_FILE_START = re.compile(r"diff -|Index: \S|\*\*\* (Update|Add|Delete) File:")
_HEADER = re.compile(
    r"(diff|index|Index:|={20,}|(?:dis)?similarity|rename from|rename to|copy from|copy to"
    r"|(?:old|new|new file|deleted file) mode|Binary files|GIT binary|---|\+\+\+"
    r"|\*\*\* (?:(?:Update|Add|Delete) File|Move to):)(?: +|$|(?<=:))(.*)"
)
_GIT_NAMES = re.compile(r'--git (?:(.+) (\1)|("?a/.+?) ("?b/.+))')
_TIME = re.compile(r"\t.*| +\d{4}-\d\d-\d\d[ T]\d\d:.*")
_EPOCH = re.compile(r"\s(1970-01-01|1969-12-31) \d\d:")  # `diff -N` gives a missing file this time
_HUNK_HEADER = re.compile(
    r"@@+(?: *-(\d{1,9})(?:,(\d{1,9}))?(?: \+\d+(?:,(\d{1,9}))?)?)?"
    r"(?:[^@]*@@+|[-+\d, .]*$)?(.*)"
)
_BEGIN, _END_OF_FILE = "*** Begin Patch", "*** End of File"
# What follows a diff: the end of its wrapping, a note of `diff -r`, or git's signature.
_CLOSING = re.compile(r"(`{3,}|~{3,}|EOF|\*\*\* End Patch|Only in .+: .+|-- ?\r?\n\d+\.\d.*)\s*\n")
_CHANGE = re.compile(r"\+|-(?! \S|--?\s*$)|Binary files ")  # but no item of a list, and no rule


def parse_diff(lines: Sequence[str], known: Collection[str], default: str | None) -> list[FileDiff]:
    """Return what a diff does to each file. `known` are the paths of the existing files.

    Hunks that come before any header go to `default`. Changed lines keep their carriage returns.
    """
    lines = [line if line.startswith(("+", "-")) else line.removesuffix("\r") for line in lines]
    starts = list(_file_starts(lines))
    sections = [lines[a:b] for a, b in zip(starts, [*starts[1:], len(lines)], strict=False)]
    diffs = [_file_diff(section, known) for section in sections]
    before = lines[: starts[0]] if starts else lines
    if starts and not any(line.startswith("@@") for line in before):
        return diffs
    if default is None:
        raise Rejected("The diff names no file. Begin it with `--- a/PATH` and `+++ b/PATH` lines.")
    return [FileDiff(default, default, hunks), *diffs] if (hunks := _hunks(before)) else diffs


def begins_diff(lines: Sequence[str], index: int) -> bool:
    """Check whether a diff's first header is at this line."""
    return lines[index].startswith((_BEGIN, "diff --git ")) or _has_names(lines, index)


def continues_diff(line: str) -> bool:
    return line.startswith((" ", "+", "-", "\\", "@@", "*** ")) or bool(_HEADER.fullmatch(line))


def _has_names(lines: Sequence[str], index: int) -> bool:
    """Tell the `---` and `+++` of a header from a removed `--` line and an added `++` line."""
    old, new, following = (
        line.removesuffix("\r") for line in [*lines[index : index + 3], "", ""][:3]
    )
    is_pair = old.startswith("--- ") and new.startswith("+++ ")
    is_one_path = old[4:] == new[4:] and bool(re.search(r"\w[./]\w", old))
    is_plain = is_one_path or old[4:].startswith(("a/", "/dev/")) or new[4:] in _NO_FILE
    return is_pair and (is_plain or following.startswith("@@"))


def _file_starts(lines: Sequence[str]) -> Iterator[int]:
    in_header = False  # of a file whose `---` line is still to come
    for index, line in enumerate(lines):
        if _FILE_START.match(line):
            yield index
            in_header = not line.startswith("***")
        elif _has_names(lines, index):
            if not in_header:
                yield index
            in_header = False
        elif not _HEADER.fullmatch(line):
            in_header = False


def _file_diff(lines: list[str], known: Collection[str]) -> FileDiff:
    headers: dict[str, str] = {}
    for line in lines:
        if "+++" in headers or not (header := _HEADER.fullmatch(line.rstrip())):
            break
        headers[header[1]] = header[2]
    body = lines[len(headers) :]
    for side, empty, meaning in (("---", " -0,0 ", "new"), ("+++", " +0,0 ", "deleted")):
        if _EPOCH.search(headers.get(side, "")) and body and empty in body[0]:
            headers[f"{meaning} file mode"] = ""
    mode = headers.get("new mode") or headers.get("new file mode", "")
    source, target = _paths(headers, known)
    if not (path := target or source):
        raise Rejected(f"`{one_line(lines[0])}` needs `--- a/PATH` and `+++ b/PATH` below it.")
    if target is None:
        return FileDiff(path, source, _hunks(body), is_deletion=True)
    if headers.keys() & {"copy from", "Binary files", "GIT binary"} or mode.startswith(
        ("12", "16")
    ):
        raise Rejected(f"The diff of {path} is of a copy, a link or a binary file. Use a command.")
    hunks = _hunks(body, new_file=None if source else path)
    if "*** Update File:" in headers:  # In that form, lines with no place go to the end.
        hunks = [h if h.old or h.headings else replace(h, is_at_end=True) for h in hunks]
    if not hunks and source == path and not mode:
        raise Rejected(
            f"The diff of {path} has no line that begins with + or - and changes something."
        )
    return FileDiff(path, source, hunks, is_executable=mode.endswith("755") if mode else None)


def _paths(headers: dict[str, str], known: Collection[str]) -> tuple[str | None, str | None]:
    """Return a file's path before and after. None means that there is no such file."""
    if "rename from" in headers and "rename to" in headers:
        return _name(headers["rename from"]), _name(headers["rename to"])
    if path := headers.get("*** Update File:"):
        return _name(path), _name(headers.get("*** Move to:", path))
    if headers.keys() & {"*** Add File:", "*** Delete File:"}:
        return _name(headers.get("*** Delete File:")), _name(headers.get("*** Add File:"))
    in_git = _GIT_NAMES.fullmatch(headers.get("diff", ""))
    old, new = map(_name, filter(None, in_git.groups()) if in_git else (None, None))
    given = _name(headers.get("---")), _name(headers.get("+++"))
    if not old or old != new:  # git repeats a name only if it gives no prefixes
        old, new = _without_prefixes(old or given[0], new or given[1], known)
    if "new file mode" in headers or ("---" in headers and not given[0]):
        return None, new
    if "deleted file mode" in headers or ("+++" in headers and not given[1]):
        return old, None
    is_backup = old not in known and (new in known or f"{old}".startswith(f"{new}."))  # a.c.orig
    return new if is_backup else old, new


def _name(text: str | None) -> str | None:
    """Read a path without its time, and without git's quotes and escapes."""
    name = _TIME.sub("", text or "").strip()
    if re.fullmatch(r'"([^"\\]|\\[0-3][0-7]{2}|\\["\\t])+"', name):
        unescaped = codecs.decode(name[1:-1].encode(), "unicode_escape")
        name = unescaped.encode("latin-1").decode(errors="replace")
    return name.removeprefix("./") if name and name not in _NO_FILE else None


def _without_prefixes(
    old: str | None, new: str | None, known: Collection[str]
) -> tuple[str | None, str | None]:
    """Remove `a/` and `b/`, or two other folders above one path, unless they are the project's."""
    (old_top, _, old_rest), (new_top, _, new_rest) = ((p or "").partition("/") for p in (old, new))
    if old_rest and new_rest and old_top != new_top:
        is_one_file = old_rest == new_rest and old not in known and new not in known
        if (old_top, new_top) == ("a", "b") or is_one_file:
            return old_rest, new_rest

    def has_folder(path: str) -> bool:
        return any(each.startswith(path[: path.rfind("/") + 1]) for each in known)

    def bare(path: str | None) -> str | None:
        if not path or not path.startswith(("a/", "b/")) or path in known:
            return path
        return path if has_folder(path) and not has_folder(path[2:]) else path[2:]

    return bare(old), bare(new)


def _hunks(lines: Sequence[str], new_file: str | None = None) -> list[Hunk]:
    starts = sorted({0, *(index for index, line in enumerate(lines) if line.startswith("@@"))})
    hunks, headings = list[Hunk](), list[str]()
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        body = [line for line in lines[start:end] if line.rstrip() != _BEGIN]
        header = _HUNK_HEADER.fullmatch(body.pop(0)) if body and body[0][:2] == "@@" else None
        number, count, new_count, heading = header.groups() if header else (None, None, None, "")
        headings += filter(None, [heading.strip()])
        counts = (int(count or 1), int(new_count or 1)) if number else None
        body = _without_text_below(body, counts, is_new=bool(new_file))
        if new_file:
            body = _all_added(body, counts, new_file)
        hunk = _hunk(body)
        if hunk.old != hunk.new or hunk.has_final_newline is not None:
            # The number is that of the first old line. With none, it is that of the line above.
            is_numbered = number is not None and (hunk.old or count == "0")
            index = max(0, int(number or 0) - bool(hunk.old)) if is_numbered else None
            hunks.append(replace(hunk, index=index, headings=headings))
            headings = []
    return hunks


def _without_text_below(body: list[str], counts: tuple[int, int] | None, is_new: bool) -> list[str]:
    """End a hunk at a closing line, or where its counts run out, unless a change follows."""
    last_change = max((i for i, line in enumerate(body) if _CHANGE.match(line)), default=-1)
    old = new = 0
    is_complete = False
    for index, line in enumerate(body):
        is_complete = (old, new) == counts or (is_complete and not body[index - 1])
        is_rule = line.rstrip() in ("--", "---")
        is_text = is_rule or not line.startswith((" ", "+", "-", "\\", _END_OF_FILE))
        is_closing = _CLOSING.match("\n".join([*body[index : index + 2], ""]))
        is_over = is_closing or (line and is_text and is_complete) or (is_rule and is_new)
        if is_over and index > last_change:
            body = body[:index]
            break
        old += not (is_new or line.startswith(("+", "\\")))
        new += not line.startswith(("-", "\\"))
    while body and not body[-1]:
        body = body[:-1]
    return body


def _all_added(body: list[str], counts: tuple[int, int] | None, path: str) -> list[str]:
    """Mark a new file's lines as added. Text with no + is its own only if the count says so."""
    body = [line for line in body if line != _END_OF_FILE]
    added = [line if line.startswith(("+", "\\ No")) else f"+{line}" for line in body]
    unmarked = [line for line, marked in zip(body, added, strict=True) if line and line != marked]
    is_counted = counts == (0, sum(line.startswith("+") for line in added))
    if unmarked and (not is_counted or any(_CLOSING.match(f"{line}\n") for line in unmarked)):
        raise Rejected(
            f"It is unclear whether `{one_line(unmarked[0])}` belongs to the new file {path}. "
            "Begin each of its lines with +, and leave out other text."
        )
    return added


def _hunk(body: Sequence[str]) -> Hunk:
    lines, has_final_newline = list[str](), None
    for line in body:
        if line.startswith("\\ No") and lines:
            has_final_newline = lines[-1].startswith("-") and has_final_newline is not False
        elif line.rstrip() != _END_OF_FILE:
            lines.append(line if line.startswith((" ", "+", "-")) else f" {line}")
    is_at_end = has_final_newline is not None or _END_OF_FILE in body
    return Hunk(lines, is_at_end=is_at_end, has_final_newline=has_final_newline)
