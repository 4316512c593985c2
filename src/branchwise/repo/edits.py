"""A reply's edits: search-and-replace blocks and whole files. All of them apply, or none."""

import difflib
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from branchwise.engine.text import one_line
from branchwise.models import replies

SMALL_FILE = 8000  # characters up to which a file may be written whole
_SEARCH, _DIVIDER, _REPLACE = (
    re.compile(p) for p in (r"\s*<{5,9} ?SEARCH\s*", r"={5,9}\s*", r"\s*>{5,9} ?REPLACE\s*")
)
_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([^`]*)")
_NOT_A_FILE = ("bash", "sh", "shell", "console", "text", "output", "diff")
_NEAR = 0.9


class Rejected(Exception):
    """Says, for the model, why none of its reply was applied."""


@dataclass(frozen=True)
class Edit:
    path: str
    search: list[str] | None  # None: the whole file
    lines: list[str]


def _path_in(line: str, known: Collection[str]) -> str | None:
    """The file that a line before a block names, however it is dressed up."""
    bare = re.sub(r"(?i)^(file(name)?|path):", "", line.strip(" \t#*`:'\"")).strip(" \t#*`:'\"")
    if bare in known or re.fullmatch(r"[^\s`]*[^\s`.][./][^\s`]*\w", bare):
        return bare.removeprefix("./")
    mentioned = [word for word in re.findall(r"[\w./-]*\w", line) if word in known]
    return mentioned[0] if len(set(mentioned)) == 1 else None


def parse(reply: str, known: Collection[str], default: str | None) -> list[Edit]:
    """`default` is the file meant by a block that names none."""
    lines = reply.replace("\r\n", "\n").split("\n")
    has_blocks = any(map(_SEARCH.fullmatch, lines))
    edits: list[Edit] = []
    unnamed: list[list[str]] = []
    path, position = None, 0

    def until(ends: Callable[[str], object]) -> list[str] | None:
        nonlocal position
        start = position
        position = next((i for i in range(start, len(lines)) if ends(lines[i])), len(lines)) + 1
        return lines[start : position - 1] if position <= len(lines) else None

    while position < len(lines):
        line, position = lines[position], position + 1
        if _SEARCH.fullmatch(line):
            search, replacement = until(_DIVIDER.fullmatch), until(_REPLACE.fullmatch)
            target = path or (edits[-1].path if edits else default)
            if search is None or replacement is None:
                raise Rejected(f"Block {len(edits) + 1} lacks its ======= or >>>>>>> REPLACE line.")
            if target is None:
                raise Rejected(f"Block {len(edits) + 1} has no file's path on the line above it.")
            edits.append(Edit(target, search, replacement))
            path = None
        elif fence := _FENCE.fullmatch(line):
            ahead = lines[position : position + 2]
            if has_blocks and (path is None or any(map(_SEARCH.fullmatch, ahead))):
                continue  # only wraps blocks
            start, mark = position, fence[1]
            body = until(lambda text, mark=mark: text.rstrip() == mark)  # type: ignore[misc]
            body = lines[start:] if body is None else body
            if body and body[0].strip() in known:
                path, body = body[0].strip(), body[1:]
            is_code = fence[2].strip() not in _NOT_A_FILE
            if path is not None and (is_code or path.endswith(("sh", ".txt"))):
                edits.append(Edit(path, None, body))
            elif is_code:
                unnamed.append(body)
            path = None
        elif line.strip():
            path = _path_in(line, known)
    if not edits and unnamed and default:
        edits.append(Edit(default, None, max(unnamed, key=len)))
    return edits


def _located(root: Path, name: str) -> Path:
    path = PurePosixPath(name)
    hidden = any(part == ".." or part.lower() == ".git" for part in path.parts)
    is_odd = path.is_absolute() or hidden or not name.isprintable() or len(name.encode()) > 1000
    if is_odd or Path(os.path.realpath(root / path)) != root / path:
        raise Rejected(f"{one_line(name)} is not a plain path inside the project.")
    is_long = any(len(part.encode()) > 255 for part in path.parts)
    if is_long or (root / path).is_dir() or any((root / p).is_file() for p in path.parents):
        raise Rejected(f"{one_line(name)} cannot be a file.")
    return root / path


def _indent(lines: list[str]) -> str:
    first = next((line for line in lines if line.strip()), "")
    return first[: len(first) - len(first.lstrip())]


def _replaced(lines: list[str], search: list[str], new: list[str]) -> list[str]:
    """Exact matches come first, then those that differ in spacing, then near ones."""
    size, wanted = len(search), [line.strip() for line in search]
    stripped, starts = [line.strip() for line in lines], range(len(lines) - len(search) + 1)
    matcher = difflib.SequenceMatcher(None, "", "\n".join(wanted), autojunk=False)

    def is_near(start: int) -> bool:
        matcher.set_seq1("\n".join(stripped[start : start + size]))
        ratios = (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio)
        return all(ratio() >= _NEAR for ratio in ratios)

    def shares_lines(start: int) -> int:
        return sum(a == b for a, b in zip(stripped[start : start + size], wanted, strict=True))

    places = [i for i in starts if lines[i] == search[0] and lines[i : i + size] == search]
    places = places or [
        i for i in starts if stripped[i] == wanted[0] and stripped[i : i + size] == wanted
    ]
    if not places and size == 1 and "\n".join(lines).count(search[0]) == 1:  # part of a line
        return "\n".join(lines).replace(search[0], "\n".join(new)).split("\n")
    if not places and sum(map(len, wanted)) < 5000:
        places = [i for i in starts if shares_lines(i) >= size // 2 and is_near(i)]
    if not places:
        raise Rejected("matches nothing in the file")
    if len(places) > 1:
        raise Rejected(f"matches {len(places)} places; add lines around it")
    start = places[0]
    theirs, ours = _indent(search), _indent(lines[start : start + size])
    shifted = [
        ours + line.removeprefix(theirs) if line.strip() and line.startswith(theirs) else line
        for line in new
    ]
    return lines[:start] + shifted + lines[start + size :]


def _statements(source: str) -> list[tuple[str | None, int, int]]:
    """Each top-level statement of Python: the name that it defines, and its lines."""
    found = []
    for node in getattr(replies.parse(source), "body", ()):
        start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        found.append((getattr(node, "name", None), start - 1, node.end_lineno))
    return found


def _merged(old: str, new: str) -> list[str] | None:
    """Asked for a whole file, models often give only the functions that change. Put those in."""
    had, given = _statements(old), {name: (a, b) for name, a, b in _statements(new) if name}
    replaced = [(name, start, end) for name, start, end in had if name and name in given]
    if not replaced or all(name in given for name, _, _ in had if name and name[0] != "_"):
        return None
    lines, fresh, names = old.split("\n"), new.split("\n"), {name for name, _, _ in had if name}
    for name, start, end in reversed(replaced):
        lines[start:end] = fresh[slice(*given[name])]
    added = ("\n".join(fresh[a:b]) for name, a, b in _statements(new) if name not in names)
    first = replaced[0][1]
    lines[first:first] = [f"{text}\n\n" for text in added if f"{text}\n" not in old]
    return "\n".join(lines).split("\n")


def apply(root: Path, edits: list[Edit], objection: Callable[[str], str | None]) -> None:
    before: dict[Path, str] = {}
    after: dict[Path, list[str]] = {}
    for number, edit in enumerate(edits, 1):
        path = _located(root, edit.path)
        if reason := objection(str(path.relative_to(root))):
            raise Rejected(f"It would change a file that must not change: {reason}.")
        if any(path in other.parents or other in path.parents for other in after):
            raise Rejected(f"{edit.path} cannot be both a file and a folder.")
        if path not in before:
            content = path.read_bytes() if path.exists() else b""
            before[path] = content.decode(errors="surrogateescape")
            after[path] = before[path].removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
        if edit.search and any(map(str.strip, edit.search)):
            try:
                after[path] = _replaced(after[path], edit.search, edit.lines)
            except Rejected as why:
                first = one_line(next(filter(str.strip, edit.search)))
                raise Rejected(
                    f"Block {number}, for {edit.path}, whose SEARCH begins `{first}`, {why}."
                ) from None
        elif edit.search is not None:  # an empty SEARCH adds to the end
            after[path] = [*after[path][: -1 if not after[path][-1] else None], *edit.lines, ""]
        elif len(before[path]) > SMALL_FILE:
            raise Rejected(
                f"{edit.path} is too large to be written whole. Use SEARCH and REPLACE blocks."
            )
        else:
            new = "\n".join(edit.lines).rstrip("\n")
            merged = _merged("\n".join(after[path]), new) if path.suffix == ".py" else None
            after[path] = merged or [*new.split("\n"), ""]
    for path, lines in after.items():
        bom = "\ufeff" if before[path].startswith("\ufeff") else ""
        text = bom + ("\r\n" if "\r\n" in before[path] else "\n").join(lines)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="surrogateescape"))
