"""Split a file into its top-level definitions, and list the names through which they interact.

Python is parsed. Other code is split at blank lines before unindented ones, and all its words count
as names. Any other file is one block. In doubt, a block gets more names and not fewer.

A Python name that is looked up in its own file is written `path:name`.
"""

import ast
import keyword
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from branchwise.repo import runners
from branchwise.repo.fingerprint import UNREADABLE, is_small_text, parsed

_OTHER_KEYWORDS = """auto bool catch char const do double enum export extern false float fn func
function impl include inline int let long mut new nil null private pub public self size_t sizeof
static string struct switch then this throw true typedef uint unsigned use usize var void"""
_KEYWORDS = {*keyword.kwlist, *_OTHER_KEYWORDS.split()}
_WORD = re.compile(r"\b[^\W\d]\w*")
_UNCALLED_WORD = re.compile(r"\b[^\W\d]\w*\b(?!\()")
_COMMENT = re.compile(r"(?m)//.*|/\*(?s:.*?)\*/|(?:^|\s)# .*")
_PROSE = re.compile(r"(?i)\.(md|rst|adoc)$|(^|/)readme[^/]*$")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Block:
    text: bytes  # with the comments and the blank lines before it
    title: str = ""  # the name of its function, class or variable
    defines: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()
    state: frozenset[str] = frozenset()  # variables, attributes and keys that others could share
    is_file_wide: bool = False  # it acts on code that need not name it, as a setting does

    @property
    def key(self) -> str | bytes:
        """Identify the block among those of another version of its file."""
        return self.title or self.text.strip()


def words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text)) - _KEYWORDS


def uncalled_words(text: str) -> frozenset[str]:
    return frozenset(_UNCALLED_WORD.findall(text)) - _KEYWORDS


def names_of_file(path: str) -> frozenset[str]:
    """List the words by which other files would refer to this one."""
    folder, stem = posixpath.split(posixpath.splitext(path)[0])
    return words(posixpath.basename(folder) if stem in ("__init__", "index", "mod") else stem)


def split(path: str, content: bytes, own_modules: Collection[str]) -> list[Block]:
    """Return blocks whose texts add up to the content. `own_modules` are the project's."""
    if not (runners.is_code(path) and is_small_text(content)):
        is_data = is_small_text(content) and not _PROSE.search(path)
        keys = words(content.decode(errors="replace") if is_data else "")
        return [Block(content, defines=names_of_file(path), state=keys)]
    if not path.endswith((".py", ".pyi")):
        blocks = list(map(_by_words, re.split(rb"(?<=\n)(?=\r?\n[^\s})\]])", content)))
    else:
        try:
            blocks = list(_Python(path, content, own_modules).blocks())
        except UNREADABLE:
            blocks = [_by_words(content)]
    everything = _union(block.uses for block in blocks)
    return [replace(each, uses=everything) if each.is_file_wide else each for each in blocks]


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset[str]().union(*sets)


def _by_words(text: bytes) -> Block:
    code = _COMMENT.sub("", text.decode(errors="replace"))
    heading = re.sub(r"\(.*?\)", "(", "\n".join(re.findall(r"(?m)^\S.*", code)))
    has_body = bool(re.search(r"(?m)^[ \t]+\S", code))
    named = re.search(r"(\w+) ?[({=]\s*(?!\w+\()", heading) if has_body else None
    return Block(
        text, named[1] if named else "", words(heading), words(code), uncalled_words(code),
        is_file_wide=bool(heading) and not has_body,
    )  # fmt: skip


class _Python:
    def __init__(self, path: str, content: bytes, own_modules: Collection[str]) -> None:
        self._path, self._own_modules = path, own_modules
        self._lines, self._module = content.splitlines(keepends=True), parsed(content)
        nodes = list(ast.walk(self._module))
        self._has_star = any(isinstance(n, ast.alias) and n.name == "*" for n in nodes)
        self._rebound = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}

    def blocks(self) -> Iterator[Block]:
        lines, body, start, statements = self._lines, self._module.body, 0, []
        for statement, following in zip(body, [*body[1:], None], strict=False):
            statements.append(statement)
            end = statement.end_lineno or statement.lineno
            if following and following.lineno == end:  # They share a line.
                continue
            while end < len(lines) and re.match(rb"[ \t]+#", lines[end]):
                end += 1
            yield self._block(b"".join(lines[start:end]), statements)
            start, statements = end, []
        if lines[start:]:
            yield Block(b"".join(lines[start:]))

    def _block(self, text: bytes, statements: list[ast.stmt]) -> Block:
        bound = [name for statement in statements for name in _bound_by(statement)]
        nodes = [node for statement in statements for node in ast.walk(statement)]
        bare = {*bound, *(node.id for node in nodes if isinstance(node, ast.Name))}
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        uses, state = {f"{self._path}:{name}" for name in bare}, set[str]()
        uses |= bare if self._has_star else set()
        for node in nodes:
            names = self._names_from_elsewhere(node)
            uses |= names
            state |= set() if node in called else names
        is_plain = all(map(_only_binds, statements))
        if not all(map(_is_constant, statements)):
            state.update(bound)
        state.update(self._rebound.intersection(bound))
        defines = {*bound, *(f"{self._path}:{name}" for name in bound)}
        title = bound[0] if bound and is_plain else ""
        return Block(
            text, title, frozenset(defines), frozenset(uses), frozenset(state), not is_plain
        )

    def _names_from_elsewhere(self, node: ast.AST) -> frozenset[str]:
        """List the names by which one node may refer to something in any file."""
        match node:
            case ast.Attribute(attr=name):
                return frozenset([name])
            case ast.Constant(value=str(text)) if len(text.split()) == 1:
                return words(text)
            case ast.Import() | ast.ImportFrom():
                module, is_relative = getattr(node, "module", "") or "", getattr(node, "level", 0)
                names = words(" ".join([module, *(alias.name for alias in node.names)]))
                if is_relative or not names.isdisjoint(self._own_modules):
                    return names
        return frozenset()


def _bound_by(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds in its module."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound_by(child)


def _only_binds(statement: ast.stmt) -> bool:
    """Say whether a statement matters only to the code that uses the names that it binds."""
    names = list(_bound_by(statement))
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return False
    kinds = (*_DEFINITIONS, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
    is_special = any(name == "*" or name.startswith("__") for name in names)
    return isinstance(statement, kinds) and bool(names) and not is_special


def _is_constant(statement: ast.stmt) -> bool:
    """Say whether a statement binds its names to definitions or to literals that cannot change."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return isinstance(statement.value, ast.Constant)
    return isinstance(statement, (*_DEFINITIONS, ast.Import, ast.ImportFrom))
