"""Digest a change, leaving out the layout and the comments that cannot affect what it does.

Whatever is not known to be insignificant counts. Two changes that do the same may therefore differ
here, but two that do different things may not be equal.
"""

import ast
import contextlib
import hashlib
import io
import re
import tokenize
import warnings
from functools import lru_cache
from pathlib import PurePosixPath

from branchwise.repo.git.repository import File, Repository

_MAX_FILES, _MAX_BYTES = 100, 500_000  # Beyond these, files are compared exactly.
UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError)
_PYTHON = (".py", ".pyi")
_SCRIPTS = (".sh", ".bash", ".rb")
_BRACES = (
    *(".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".cs", ".go", ".rs", ".swift"),
    *(".java", ".kt", ".scala", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts"),
)
# Source files in such a folder are the input or the expected output of a test.
_DATA_FOLDER = re.compile(r"(?i)(^|/)_*((test[-_]?)?data|fixtures?|snapshots?|golden|expected)_*/")
# Comments, or lines that look like them, are content in a file with a script's metadata, cgo, an
# example's output, JSX or Swift's long patterns.
_COMMENTS_ARE_CONTENT = re.compile(
    rb'(?m)^# /// |^\s*(import\s+)?"C"\s*$|//\s*(?i:(unordered )?output:)|</|/>|#/$'
)
_OTHER_LINE_END = re.compile(rb"\r(?!\n)|\xe2\x80[\xa8\xa9]|\xc2\x85")
# This matches the text, after its `#` or `//`, of a comment that a tool may read.
_DIRECTIVE = re.compile(
    r"^\S|^\s*([@+!<%$#]|-\*-|[a-z][\w.-]*:|[A-Z-]*(SAFETY|RUN|CHECK)[A-Z-]*:|Deprecated:)"
    r"|\*/|/\*|\\|\?\?/|coding[:=]|^\s*(globals?|exported) |[a-z]-(ignore|disable|enable|env)"
    r"|(?i:\bno(qa|sec|sonar|lint|semgrep|cov|inspection)|\b(pragma|shellcheck|istanbul|[cv]8)\b"
    r"|lint\b|clang-|falls?[ -]?thr|\b[lg]covr?_|DO NOT EDIT)"
)
# These match a line at whose end no string is open. The groups are atomic, and not possessive,
# since Python matches those wrongly before 3.11.5.
_CLOSED_IN_BRACES = re.compile(
    r"""(?!.*(\"\"\"|[Rr#@$]"|/[/*]?.*["`]))"""
    r"""(?>(?:'(?:[^'\\]|\\.)'|"(?:[^"`\\{]|\\.|\{\})*"|'(?![^']*["`])|[^"'`\\])*)"""
)
_CLOSED_IN_SCRIPT = re.compile(
    r"""(?!.*(<<|__END__|#.*["']))(?>(?:"[^"`\\(){}]*"|'[^'\\]*'|[^"'`\\%/?])*)"""
)


async def fingerprint(repository: Repository, base: str, commit: str) -> str:
    """Digest the change from `base` to a commit or a tree.

    Blank lines, trailing spaces and whole-line comments in code do not count. In Python, nothing
    counts that leaves the syntax tree equal. Comments that direct a tool always count.
    """
    changes = await repository.changes(base, commit)
    digest = hashlib.sha256()
    for path, (old, new) in sorted(changes.items()):
        before, after = old, new
        if new and len(changes) <= _MAX_FILES:
            before = old and await _normalized(repository, path, old)
            after = await _normalized(repository, path, new)
        if before != after:
            digest.update(ascii((path, after)).encode())
    return digest.hexdigest()


async def significant_lines(repository: Repository, path: str, file: File) -> list[str] | None:
    """List a file's lines, with code in a normal layout. Return None if it is binary or large."""
    if not file.is_regular or not is_small_text(content := await repository.content(file)):
        return None
    suffix, text = _code_suffix(path), content.decode(errors="surrogateescape")
    if suffix in _PYTHON:
        with contextlib.suppress(*UNREADABLE):
            return ast.unparse(parsed(content)).splitlines()
    elif suffix:
        return _without_layout(text, suffix in _SCRIPTS)
    return text.splitlines()


def _code_suffix(path: str) -> str:
    """Return the suffix of a source file in a known language, and "" for any other file."""
    suffix = PurePosixPath(path).suffix
    is_code = suffix in (*_PYTHON, *_SCRIPTS, *_BRACES) and not _DATA_FOLDER.search(path)
    return suffix if is_code else ""


def is_small_text(content: bytes) -> bool:
    return len(content) <= _MAX_BYTES and b"\0" not in content


def parsed(content: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(content)


async def _normalized(repository: Repository, path: str, file: File) -> File:
    """Name a source file by its significant content. Any other file keeps git's name for it."""
    if not ((suffix := _code_suffix(path)) and file.is_regular):
        return file
    if not is_small_text(content := await repository.content(file)):
        return file
    return File(file.mode, _source_digest(suffix, content) or file.blob)


@lru_cache(maxsize=64)
def _source_digest(suffix: str, content: bytes) -> str | None:
    """Digest what is significant in a source file. Return None if that cannot be told."""
    if suffix in _PYTHON:
        parts = _python_parts(content)
    elif _COMMENTS_ARE_CONTENT.search(content) or _OTHER_LINE_END.search(content):
        parts = None
    else:
        parts = _without_layout(content.decode(errors="surrogateescape"), suffix in _SCRIPTS)
    shebang = content.partition(b"\n")[0] if content.startswith(b"#!") else b""
    return None if parts is None else hashlib.sha256(ascii((shebang, parts)).encode()).hexdigest()


def _python_parts(content: bytes) -> list[str] | None:
    """List the syntax tree, and each directive comment with its place among the names."""
    if re.search(rb"(?m)^# /// ", content):
        return None
    try:
        parts, names = [ast.dump(parsed(content))], 0
        for token in tokenize.tokenize(io.BytesIO(content).readline):
            names += token.type == tokenize.NAME
            if token.type == tokenize.COMMENT and _DIRECTIVE.search(token.string[1:]):
                parts.append(f"{names} {token.line.rstrip()}")
    except UNREADABLE:
        return None
    return parts


def _without_layout(text: str, is_script: bool) -> list[str]:
    """Drop blank lines, comments and trailing spaces wherever no string can be open.

    Lines are kept exactly from the first one that may leave a string open to the last one that may
    close it. In a script, any line may close a here-document.
    """
    marker, closed = ("#", _CLOSED_IN_SCRIPT) if is_script else ("//", _CLOSED_IN_BRACES)
    lines = text.split("\n")
    closers = (n + 1 for n, line in enumerate(lines) if is_script or re.search(r'["`\\]', line))
    last_exact = max(closers, default=0)
    kept, may_be_open, follows_directive = [], False, False
    for number, line in enumerate(lines):
        code = line.strip(" \t\r")
        is_comment = code.startswith(marker)
        is_directive = marker in code and bool(_DIRECTIVE.search(code.partition(marker)[2]))
        if may_be_open and number <= last_exact:
            kept.append(line)
        elif follows_directive or is_directive or (code and not is_comment):
            is_plain = (is_comment and not re.search(r"\\|\*/", code)) or closed.fullmatch(line)
            may_be_open = not is_plain
            kept.append(line if may_be_open else line.rstrip(" \t"))
        elif is_script and "\r" in line:  # A shell reads a carriage return as a word.
            kept.append(line)
        follows_directive = is_directive and not is_script  # It may be about the next line.
    return kept
