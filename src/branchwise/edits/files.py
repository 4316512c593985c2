"""Apply edits to a project's files, or to a text. Nothing is written unless every edit applies."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from branchwise.edits import languages, search_replace, whole_file
from branchwise.edits.document import Document, without_surrogates
from branchwise.edits.edit import SMALL_FILE, USE_BLOCKS, Edit, Rejected
from branchwise.engine.text import one_line
from branchwise.models import fences

Objection = Callable[[str], str | None]  # returns why a path is protected, or None


def located(root: Path, name: str) -> Path:
    """Resolve a file's name. Refuse one outside `root`, under `.git`, or through a link."""
    path = PurePosixPath(name)
    is_off_limits = any(part == ".." or part.lower() == ".git" for part in path.parts)
    is_malformed = path.is_absolute() or not name.isprintable() or len(name.encode()) > 1000
    if (
        is_off_limits
        or is_malformed
        or Path(os.path.realpath(root / path)) != Path(os.path.realpath(root)) / path
    ):
        raise Rejected(f"{one_line(name)} is not a plain path inside the project.")
    is_long = any(len(part.encode()) > 255 for part in path.parts)
    if (
        is_long
        or ((root / path).exists() and not (root / path).is_file())
        or any((root / parent).is_file() for parent in path.parents)
    ):
        raise Rejected(f"{one_line(name)} cannot be a file.")
    return root / path


def apply(root: Path, edits: Sequence[Edit], objection: Objection) -> None:
    """Apply all the edits to the files under `root`, or none of them."""
    documents: dict[Path, Document] = {}
    for number, edit in enumerate(edits, 1):
        path = _editable_path(root, edit.path, objection)
        if any(path in other.parents or other in path.parents for other in documents):
            raise Rejected(f"{edit.path} cannot be both a file and a folder.")
        if path not in documents:
            documents[path] = _read(path)
        is_large = len(documents[path].text) > SMALL_FILE
        if edit.search is None and is_large and languages.of(edit.path) is not languages.PYTHON:
            raise Rejected(f"{edit.path} is too large to be written whole. {USE_BLOCKS}")
        _apply_edit(documents[path], edit, number)
    for path, document in documents.items():
        _save(path, document.content())


def applied_to(text: str, edits: Sequence[Edit]) -> str:
    """Return `text` with the edits applied."""
    document = Document(without_surrogates(text).encode())
    for number, edit in enumerate(edits, 1):
        _apply_edit(document, edit, number)
    return document.content().decode()


def substitute(root: Path, path: str, old: str, new: str, objection: Objection) -> int:
    """Replace the one occurrence of `old`, and return the number of the first changed line."""
    file = _editable_path(root, path, objection)
    document = _read(file)
    if not old:
        if document.text:
            raise Rejected(f"{path} exists already. Quote the text that is to be replaced.")
        _save(file, document.content() + without_surrogates(new).encode())
        return 1
    if not file.exists():
        raise Rejected(f"{path} does not exist. To create it, leave the old text empty.")
    before = document.text.split("\n")
    try:
        search_replace.replace_text(document, old, new, languages.of(path))
    except Rejected as why:
        raise Rejected(f"The old text was not replaced in {path}. {why}") from None
    if (after := document.text.split("\n")) == before:
        raise Rejected(f"That would leave {path} as it is.")
    _save(file, document.content())
    pairs = enumerate(zip(before, after, strict=False), 1)
    return next((number for number, (a, b) in pairs if a != b), min(len(before), len(after)))


def write(root: Path, path: str, text: str, objection: Objection) -> None:
    """Create a file with exactly this text, or rewrite one as a whole-file edit does."""
    file = _editable_path(root, path, objection)
    document = _read(file)
    if document.text.strip():
        _apply_edit(document, Edit(path, None, fences.split(text)), 1)
        _save(file, document.content())
    else:
        _save(file, without_surrogates(text).encode())


def _apply_edit(document: Document, edit: Edit, number: int) -> None:
    try:
        if edit.search is None:
            whole_file.rewrite(document, edit.lines, languages.of(edit.path))
        else:
            search_replace.apply_block(document, edit)
    except Rejected as why:
        if edit.search is None:
            raise Rejected(f"The new text of {edit.path} cannot be used. {why}") from None
        first = one_line(next(filter(str.strip, edit.search), ""))
        raise Rejected(
            f"Block {number}, for {edit.path}, whose SEARCH begins `{first}`, failed. {why}"
        ) from None


def _editable_path(root: Path, name: str, objection: Objection) -> Path:
    path = located(root, name)
    if reason := objection(str(path.relative_to(root))):
        raise Rejected(f"It would change a file that must not change: {reason}.")
    return path


def _read(path: Path) -> Document:
    content = path.read_bytes() if path.exists() else b""
    if b"\0" in content:
        raise Rejected(f"{path.name} is not UTF-8 text, and cannot be edited.")
    return Document(content)


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
