"""What defines a check, and so must not change: tests, scripts, and the runners' settings."""

import contextlib
import itertools
import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from branchwise.repo import runners
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.protection import Rules
from branchwise.repo.syntax import parts, words

_JUDGES_NAME = re.compile(
    r"(?i)(^|[_.-])(run)?(tests?|spec|check|verify|expect(ed)?|golden)([_.-]|$)"
)
_INTERPRETER = re.compile(
    r"(ba|da|z)?sh|source|\.|python[\d.]*|node|tsx|deno|bun|ruby|perl|php|lua"
)
_READS_CODE = re.compile(r"doctest|mypy|ruff|flake8|pylint|py_compile|--check")
_COMPARES = re.compile(r"(^|[\s|;&(])(e?grep|diff|cmp|test|\[\[?)\s")
_TESTS_BESIDE_CODE = {
    ".rs": re.compile(
        r"(?ms)^#\[cfg\(test\)\]\s*(?:pub )?mod \w+ \{.*?(?=^\}|\Z)|^#\[test\].*?(?=^\}|\Z)"
    ),
    ".py": re.compile(r"(?m)^[ \t]*>>> .*\n(?:(?![ \t]*(?:\"{3}|'{3}|>>>|$)).*\n)*"),
}


@dataclass
class Definition:
    """Of one check: the files that it runs to judge, and all the words of those."""

    files: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)

    @classmethod
    async def of(
        cls, check: str, repository: Repository, files: Mapping[str, File]
    ) -> "Definition":
        found, scripts = cls(), [(check, repository.folder)]
        while scripts:
            script, folder = scripts.pop()
            found.words.update(word for line in script.split("\n") for word in words(line))
            settings = runners.definitions(found.words, files)
            for path in sorted({*_judges(script, folder, files), *settings} - found.files):
                found.files.add(path)
                text = await repository.text(files[path]) if files[path].mode[:3] == "100" else ""
                where = posixpath.dirname(path) if path in settings else folder
                scripts.append((_commands_in(path, text or ""), where))
        return found


def _commands_in(path: str, text: str) -> str:
    if posixpath.basename(path) == "package.json":
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            scripts = json.loads(text)["scripts"].items()
            return "\n".join(
                line for name, line in scripts if _JUDGES_NAME.search(name.replace(":", "-"))
            )
    if re.search(r"[Mm]akefile$|\.mk$", path):
        return "\n".join(re.findall(r"(?m)^\t[@+-]*(.*)", text))
    return text if path.endswith((".sh", ".bash")) or re.match(r"#!.*\b(ba)?sh\b", text) else ""


def _judges(script: str, folder: str, files: Collection[str]) -> Iterator[str]:
    """A file that is run for its exit status judges. One whose output is compared is judged."""
    folders = ["", *(part[1] for part in parts(script) if part[0] == "cd" and part[1:])]
    for line in script.replace("\\\n", " ").split("\n"):
        names = [word for word in words(line) if _JUDGES_NAME.search(posixpath.basename(word))]
        for step in re.split(r"&&|\|\||;", line):
            for part in parts(step):
                names += _yardsticks(part) + ([] if _COMPARES.search(step) else _run_by(part))
        paths = (posixpath.join(folder, inner, name) for name in names for inner in folders)
        yield from (path for path in map(posixpath.normpath, paths) if path in files)


def _run_by(part: list[str]) -> list[str]:
    """The program, and the script or module that it is given if it is an interpreter."""
    starts = (i for i, word in enumerate(part) if _INTERPRETER.fullmatch(posixpath.basename(word)))
    rest = part[next(starts, len(part)) + 1 :]
    if any(map(_READS_CODE.fullmatch, rest[:2])):
        return []
    first = next((word for word in rest if not word.startswith("-")), "")
    if "-c" in rest[:2]:
        return [name for inner in parts(first) for name in _run_by(inner)]
    module = first.replace(".", "/") if "-m" in rest[:2] else None
    return [part[0], *([f"{module}.py", f"{module}/__main__.py"] if module else [first])]


def _yardsticks(part: list[str]) -> list[str]:
    """Its input, its settings, and what it compares with."""
    pairs = itertools.pairwise(part)
    given = [
        word for flag, word in pairs if flag in ("<", "--config") or part[0] + flag == "make-f"
    ]
    return given + (part[-1:] if part[0] in ("diff", "cmp") else [])


@dataclass
class CheckRules(Rules):
    definition: Definition = field(default_factory=Definition)

    def settle(self) -> None:
        """The definition has settled what the check's files are."""

    def candidates(self) -> Collection[str]:
        """A task may ask for a file that is not there yet."""
        plain = (glob for glob in self.edit if not re.search(r"[*?[!]|/$", glob))
        return [*self.existing, *(posixpath.normpath(self.folder + name) for name in plain)]

    def is_protected(self, path: str) -> bool:
        if self.hands_over(path):
            return self.is_withheld(path)
        # A new file can define the check too, by coming before the one that did.
        is_setting = runners.steers(self.definition.words, path, is_new=path not in self.existing)
        return is_setting or path in self.definition.files or super().is_protected(path)

    def spoilt_test(self, path: str, old: str, new: str) -> str | None:
        """The first line of a test that stood beside the code in this file, and has changed."""
        pattern = _TESTS_BESIDE_CODE.get(posixpath.splitext(path)[1])
        has_doctests = any("doctest" in word for word in self.definition.words)
        if pattern is None or (path.endswith(".py") and not has_doctests):
            return None
        changed = (test for test in pattern.findall(old) if f"{test.rstrip()}\n" not in f"{new}\n")
        return next((test.strip().partition("\n")[0] for test in changed), None)
