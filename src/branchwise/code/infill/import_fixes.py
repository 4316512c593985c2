"""Add the standard library imports that Python code lacks, without a model."""

import ast
import importlib
import re
import sys

from branchwise.code.infill.source import Source
from branchwise.code.infill.step import Change
from branchwise.models.replies import parse

_UNDEFINED = re.compile(r"NameError: name '(\w+)' is not defined")
# Whose members are often used without the module's name. The first that has one gives it.
_HOMES = (
    "collections", "typing", "itertools", "functools", "math", "heapq", "bisect", "dataclasses",
    "copy", "fractions", "decimal", "pathlib", "enum",
)  # fmt: skip
_CONSTANTS = ("inf", "pi")


def fix(source: Source, failure: str) -> Change | None:
    names = dict.fromkeys(_UNDEFINED.findall(failure)) if source.is_python else {}
    if not names or (tree := parse("\n".join(source.lines))) is None:
        return None
    imports = [line for name in names if (line := _import_of(name, tree))]
    imports = [line for line in imports if line not in source.lines]
    if not imports:
        return None
    place = _place_for_imports(tree)
    is_first = not any(isinstance(node, ast.Import | ast.ImportFrom) for node in tree.body)
    gap = ["", ""] if is_first else []
    summary = f"Add to {source.path}: {'; '.join(imports)}"
    return Change(source.path, source.spliced(place, place, imports + gap), summary)


def _import_of(name: str, tree: ast.Module) -> str | None:
    """Find the import for a name, if the code uses the name as that import is used."""

    def is_it(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == name

    nodes = list(ast.walk(tree))
    has_members = any(isinstance(node, ast.Attribute) and is_it(node.value) for node in nodes)
    if has_members and name in sys.stdlib_module_names:
        return f"import {name}"
    is_called = any(isinstance(node, ast.Call) and is_it(node.func) for node in nodes)
    decorators = (d for node in nodes for d in getattr(node, "decorator_list", ()))
    is_plain = name[0].isupper() or name in _CONSTANTS
    if is_called or any(map(is_it, decorators)) or (is_plain and any(map(is_it, nodes))):
        for home in map(importlib.import_module, _HOMES):
            if name in getattr(home, "__all__", vars(home)) and not name.startswith("_"):
                return f"from {home.__name__} import {name}"
    return None


def _place_for_imports(tree: ast.Module) -> int:
    """Above the first statement that is neither the docstring nor from `__future__`."""
    for node in tree.body[ast.get_docstring(tree) is not None :]:
        if not (isinstance(node, ast.ImportFrom) and node.module == "__future__"):
            return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) - 1
    return 0
