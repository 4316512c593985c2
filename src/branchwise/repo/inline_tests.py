"""Find tests that stand in the same file as the code, and tell whether an edit changed one.

Such a file may be edited, but its tests may not. In Python, a test is a function that the runner
collected on the starting code, or that has the name and the shape of one. Other languages mark
their tests in the source.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

DEFINES_TEST = r"^[[:space:]]*(async )?def test"  # for `git grep -E`
_DOCUMENTS = (".py", ".md", ".rst", ".txt")
_DOCTEST = re.compile(r"(?m)^[ \t]*>>> .*\n(?:(?![ \t]*(?:\"{3}|'{3}|```|>>>|$)).*\n)*")
_FUNCTION = re.compile(
    r"(?m)^(?P<indent>[ \t]*)(?:@.*(?:\n(?P=indent)[ \t)\]].*)*\n(?P=indent))*"
    r"(?:async )?def (?P<name>test\w*).*(?:\n+(?P=indent)[ \t)].*)*"
)
_CLASS = re.compile(r"(?m)^([ \t]*)class (\w+)(.*)")
_NAMED_AS_TEST = re.compile(r"test($|[_A-Z\d])")
_ASSERTS = re.compile(r"\bassert|\braises\(")
_RETURNS = re.compile(r"(?m)^\s*(return|yield) +\S")
_NO_PARAMETERS = re.compile(r"def test\w*\(\s*(self|cls)?,?\s*\)")
_RUST_EXAMPLE = re.compile(r"//[/!] *assert\w*!.*")
# What opens a block of tests in braces, by the file's extension. A group of tests may gain more.
_BLOCK_STARTS = {
    ".rs": re.compile(
        r"(?m)^[ \t]*(?:#\[(?:\w+::)*(?:rs)?test\b"
        r"|(?P<group>#\[cfg\((?:all\()?test\b.*\s*(?:#\[.*\s*)*(?:pub\S* )?mod \w+\s*(?=\{)))"
    ),
    ".zig": re.compile(r'(?m)^[ \t]*test (?:"(?:\\.|[^"\\\n])*"|\w+)?\s*(?=\{)'),
} | dict.fromkeys(
    [".js", ".mjs", ".ts", ".jsx", ".tsx"],
    re.compile(r"(?m)^(?P<group>if \(import\.meta\.vitest\))"),
)
_BRACE = re.compile(
    r"""(?s)//[^\n]*|/\*.*?\*/|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|(?P<brace>[{}])"""
)


class Function(NamedTuple):
    """A Python function whose name starts with `test`."""

    owner: str  # the class that it is a method of, with that class's bases
    name: str
    text: str  # with its decorators


def may_hold_tests(path: str) -> bool:
    return path.endswith((*_DOCUMENTS, *_BLOCK_STARTS))


def functions_in(text: str) -> list[Function]:
    """Read by indentation, since the starting code may be unparsable: that can be its bug."""
    classes = list(_CLASS.finditer(text))
    functions = []
    for match in _FUNCTION.finditer(text):
        outer = (c for c in reversed(classes) if c.start() < match.start())
        owner = next((c[2] + c[3] for c in outer if len(c[1]) < len(match["indent"])), "")
        functions.append(Function(owner.strip(), match["name"], match[0].rstrip()))
    return functions


def ids_naming(functions: Iterable[Function], test_ids: Iterable[str]) -> list[str]:
    """Select the ids of a JUnit report that end in the name of one of these functions."""
    names = {function.name for function in functions}
    ids = (test_id.partition("[")[0] for test_id in test_ids)
    return sorted({test_id for test_id in ids if test_id.rpartition(" ")[2] in names})


def changed_test(
    path: str, old: str, new: str, collected: Collection[str] | None, runs_doctests: bool
) -> str | None:
    """Return the first line of a test that `old` has and `new` does not have unchanged.

    `collected` holds the ids that the runner reported, or is None if it gave no complete report.
    """
    tests = list(_blocks(path, old))
    if runs_doctests and path.endswith(_DOCUMENTS):
        tests += _DOCTEST.findall(old)
    changed = [test for test in tests if f"{test.rstrip()}\n" not in f"{new}\n"]
    if path.endswith(".py"):
        # Comparing every definition of a name also catches a second one that replaces the first.
        before, after = functions_in(old), functions_in(new)
        changed += [
            function.text[function.text.index(f"def {function.name}") :]
            for function in before
            if _is_test(path, function, collected)
            and _definitions(before, function) != _definitions(after, function)
        ]
    return next((test.strip().partition("\n")[0] for test in changed), None)


def _definitions(functions: list[Function], like: Function) -> list[str]:
    return [each.text for each in functions if (each.owner, each.name) == (like.owner, like.name)]


def _is_test(path: str, function: Function, collected: Collection[str] | None) -> bool:
    owner, _, bases = function.owner.partition("(")
    if re.search(r"TestCase\b", bases):
        return True
    ids = ids_naming([function], collected or ())
    if any(_is_of_module(test_id, path, owner.rstrip(": ")) for test_id in ids):
        return True
    # The rest were collected only because a test module imports them, or the runner did not say,
    # or something else may call them as tests. Then the function's own shape decides.
    is_named = bool(_NAMED_AS_TEST.match(function.name))
    checks_only = bool(_ASSERTS.search(function.text) and not _RETURNS.search(function.text))
    could_be_called = bool(ids or collected is None or _NO_PARAMETERS.search(function.text))
    return is_named and checks_only and could_be_called


def _is_of_module(test_id: str, path: str, owner: str) -> bool:
    """Compare an id such as `pkg.cart.Totals > test_sum` with a file and a class in it."""
    reported = test_id.rpartition(" > ")[0].rpartition(" > ")[2]
    defined = ".".join(filter(None, [*path.removesuffix(".py").split("/"), owner]))
    return f".{defined}".endswith(f".{reported}") or reported.endswith(f".{defined}")


def _blocks(path: str, text: str) -> Iterator[str]:
    """Yield the tests of a language with braces. A group of tests lacks its closing brace."""
    if path.endswith(".rs"):
        yield from _RUST_EXAMPLE.findall(text)
    pattern, end = _BLOCK_STARTS.get(PurePosixPath(path).suffix), 0
    while pattern and (start := pattern.search(text, end)):
        end = _block_end(text, start.end())
        is_group = start.groupdict().get("group") and text[:end].endswith("\n}")
        line_end = len(text) if (found := text.find("\n", end)) < 0 else found
        yield text[start.start() : end - 1 if is_group else line_end]


def _block_end(text: str, start: int) -> int:
    depth = 0
    for match in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(match["brace"], 0)
        if match["brace"] and depth <= 0:
            return match.end()
    return len(text)
