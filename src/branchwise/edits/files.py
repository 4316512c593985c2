"""Apply edits to a project's files, or to a text. Nothing is written unless every edit applies."""

import codecs
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from branchwise.edits import languages, search_replace, whole_file
from branchwise.edits.document import Document, diff, without_surrogates
from branchwise.edits.edit import SMALL_FILE, USE_BLOCKS, Change, Edit, FileDiff, Rejected
from branchwise.edits.hunks import apply_hunks, require_whole_file
from branchwise.edits.placeholders import refuse_certain_placeholders
from branchwise.edits.whole_file import defined_names
from branchwise.engine.text import clip, one_line
from branchwise.models import fences

Objection = Callable[[str], str | None]  # returns why a path is protected, or None
_TO_LF, _TO_CRLF = r"perl -pi -e 's/\r\n?/\n/g' FILE", r"perl -pi -e 's/\r?\n/\r\n/' FILE"
_WITHOUT_BOM = r"perl -0777 -pi -e 's/^\xEF\xBB\xBF//' FILE"
_TO_UTF8 = "iconv -f ENCODING -t UTF-8 FILE"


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


def apply(root: Path, changes: Sequence[Change], objection: Objection) -> list[str]:
    """Apply all the changes to the files under `root`, or none. Say what each diff did."""
    files, done = _PendingFiles(root, objection), []
    for number, change in enumerate(changes, 1):
        if isinstance(change, FileDiff):
            done.append(_apply_diff(files, change))
            continue
        document = files.document(change.path)
        is_python = languages.of(change.path) is languages.PYTHON
        if change.is_whole_file and len(document.text) > SMALL_FILE and not is_python:
            raise Rejected(f"{change.path} is too large to be written whole. {USE_BLOCKS}")
        _apply_edit(document, change, number)
        files.put(change.path, document.content())
    files.save()
    return done


def applied_to(text: str, changes: Sequence[Change]) -> str:
    """Return `text` with the changes applied."""
    document = Document(without_surrogates(text).encode())
    for number, change in enumerate(changes, 1):
        if isinstance(change, Edit):
            _apply_edit(document, change, number)
        elif change.is_deletion or change.source is None:
            raise Rejected(f"The diff adds or deletes {change.path}. {USE_BLOCKS}")
        else:
            apply_hunks(document, change)
    return document.content().decode()


def substitute(root: Path, path: str, old: str, new: str, objection: Objection) -> str:
    """Replace the one occurrence of `old`. Say where, and all that is not just as it was given."""
    files = _PendingFiles(root, objection)
    document = files.document(path)
    if not old:
        if document.text:
            raise Rejected(f"{path} exists already. Quote the text that is to be replaced.")
        return write(root, path, new, objection)
    if files.content(path) is None:
        raise Rejected(f"{path} does not exist. To create it, leave the old text empty.")
    before = document.text
    try:
        search_replace.replace_text(document, old, _storable(new), languages.of(path))
    except Rejected as why:
        raise Rejected(f"The old text was not replaced in {path}. {why}") from None
    if document.text == before:
        raise Rejected(f"That would leave {path} as it is.")
    files.put(path, document.content())
    files.save()
    done = f"Changed {path} at line {_changed_lines(before, document.text)[0] + 1}."
    plain_old, plain_new = ("\n".join(fences.split(text)) for text in (old, new))
    if document.text != before.replace(plain_old, plain_new, 1):
        return f"{done} {_loose_match(before, document.text)}"
    return done if new.encode() in document.content() else done + _keeps(document.kept_in(new))


def write(root: Path, path: str, text: str, objection: Objection) -> str:
    """Give a file this text. Say "Wrote" only if it is stored exactly, and name what is lost."""
    files, language = _PendingFiles(root, objection), languages.of(path)
    document = files.document(path)
    old, before = list(document.lines), document.content()
    document.set_text(_storable(text))
    refuse_certain_placeholders(old, document.lines)
    files.put(path, document.content())
    files.save()
    done = f"Wrote {path}."
    if document.content() != text.encode():
        kept, is_same = document.kept_in(text), document.content() == before
        done = f"Nothing changed in {path}." if is_same else f"Stored {path}, but not as given."
        done += _keeps(kept) + _how_to_convert(kept, text)
    names = defined_names(document.lines, language)
    gone = [name for name in defined_names(old, language) if name not in names]
    return f"{done} It no longer has {one_line(', '.join(gone), 200)}." if gone else done


def require_editable(path: str, objection: Objection) -> None:
    if reason := objection(path):
        raise Rejected(f"It would change a file that must not change: {reason}.")


class _PendingFiles:
    """Hold changes to the files under a root until `save` writes them all."""

    def __init__(self, root: Path, objection: Objection) -> None:
        self._root, self._objection = root, objection
        self._contents: dict[Path, bytes | None] = {}  # None: the file is to be deleted
        self._modes: dict[Path, int] = {}

    def content(self, name: str) -> bytes | None:
        if (file := self._editable(name)) in self._contents:
            return self._contents[file]
        return file.read_bytes() if file.exists() else None

    def document(self, name: str) -> Document:
        if b"\0" in (content := self.content(name) or b""):
            raise Rejected(f"{name} is not UTF-8 text, and cannot be edited.")
        return Document(content)

    def mode(self, name: str) -> int:
        file = self._editable(name)
        return self._modes.get(file) or (file.stat().st_mode & 0o777 if file.exists() else 0o644)

    def put(self, name: str, content: bytes | None, mode: int | None = None) -> None:
        file = self._editable(name)
        if any(file in other.parents or other in file.parents for other in self._contents):
            raise Rejected(f"{name} cannot be both a file and a folder.")
        self._contents[file] = content
        if mode is not None:
            self._modes[file] = mode

    def save(self) -> None:
        for file, content in self._contents.items():
            if content is None:
                file.unlink(missing_ok=True)
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            if file in self._modes:
                file.chmod(self._modes[file])

    def _editable(self, name: str) -> Path:
        file = located(self._root, name)
        require_editable(str(file.relative_to(self._root)), self._objection)
        return file


def _apply_diff(files: _PendingFiles, change: FileDiff) -> str:
    path, source = change.path, change.source or change.path
    content, mode = files.content(source), files.mode(source)
    starts_empty = source == path and [(h.index, h.old) for h in change.hunks] == [(0, [])]
    if content is None and change.source and not starts_empty:
        raise Rejected(f"There is no file {source}. A new file's diff begins `--- /dev/null`.")
    if change.is_deletion:
        require_whole_file(Document(content or b""), change)
        files.put(path, None)
        return f"Deleted {path}."
    if (content and not change.source) or (source != path and files.content(path) is not None):
        raise Rejected(f"{path} exists already. Change it, or delete it first.")
    stored, remarks, advice = content or b"", "", ""
    if change.hunks:
        stored, remarks, advice = _patched(files.document(source), change)
    if change.is_executable is not None:
        mode = mode | 0o111 if change.is_executable else mode & ~0o111
    if source != path:
        done = f"Renamed {source} to {path}."
    elif content is None:
        done = f"Created {path}, which did not exist." if change.source else f"Created {path}."
    elif (stored, mode) == (content, files.mode(source)):
        return f"Nothing changed in {path}.{remarks}{advice}"
    else:
        done = f"Changed {path}."
    files.put(source, None)
    files.put(path, stored, mode)
    return done + remarks


def _patched(document: Document, change: FileDiff) -> tuple[bytes, str, str]:
    """Return the content after a diff, what in it is not as given, and how to convert that."""
    lines = [without_surrogates(line) for hunk in change.hunks for line in hunk.lines]
    added = "".join(f"{line[1:]}\n" for line in lines if line.startswith("+"))
    before, is_exact = document.text, apply_hunks(document, change)
    if not before and len(change.hunks) == 1:  # It has no line endings of its own.
        document.set_text(added if document.has_final_newline else added[:-1])
        return document.content(), "", ""
    kept, endings = [], document.endings
    if added and endings not in ("", Document(added.encode()).endings):
        kept.append(f"{endings} line endings")
    removes_bom = any(line.startswith("-\ufeff") for line in lines) and added[:1] != "\ufeff"
    if removes_bom and document.content().startswith(codecs.BOM_UTF8):
        kept.append("BOM")
    loose = "" if is_exact else f" {_loose_match(before, document.text)}"
    return document.content(), _keeps(kept) + loose, _how_to_convert(kept, added)


def _storable(text: str) -> str:
    if "\0" in text or without_surrogates(text) != text:
        raise Rejected("The text has a NUL or half a surrogate pair. Write that as an escape.")
    return text


def _keeps(kept: Sequence[str]) -> str:
    return f" It keeps its {', and its '.join(kept)}." if kept else ""


def _how_to_convert(kept: Sequence[str], given: str) -> str:
    """Give the commands that rid a file of what it has `kept` of its own."""
    endings = _TO_CRLF if "\r\n" in given else _TO_LF
    commands = {"line endings": endings, "BOM": _WITHOUT_BOM, "bytes": _TO_UTF8}
    needed = [f"`{command}`" for word, command in commands.items() if word in " ".join(kept)]
    return f" To convert it, run {' and '.join(needed)}." if needed else ""


def _changed_lines(before: str, after: str) -> list[int]:
    """List the indexes of the lines of `after` that are new, or that follow a deletion."""
    old, new = before.split("\n"), after.split("\n")
    spans = (range(c, max(d, c + 1)) for kind, _, _, c, d in diff(old, new) if kind != "equal")
    return sorted({min(index, len(new) - 1) for span in spans for index in span})


def _loose_match(before: str, after: str) -> str:
    """Show what became of an edit whose old text differs from the file in spacing or comments."""
    lines = after.split("\n")
    shown = clip("\n".join(f"{i + 1}|{lines[i]}" for i in _changed_lines(before, after)), 1000)
    return f"The old text differed in spacing or comments, so yours was fitted in:\n{shown}"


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
