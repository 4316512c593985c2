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
from branchwise.repo.policy import EditPolicy
from branchwise.repo.shell_words import parts, words

_JUDGES_NAME = re.compile(
    r"(?i)(^|[_.-])(run)?(tests?|spec|check|verify|expect(ed)?|golden)([_.-]|$)"
)
_INTERPRETER = re.compile(
    r"(ba|da|z)?sh|source|\.|python[\d.]*|node|tsx|deno|bun|ruby|perl|php|lua"
)
_READS_CODE = re.compile(r"doctest|mypy|ruff|flake8|pylint|py_compile|--check")
_COMPARES = re.compile(r"(^|[\s|;&(])(e?grep|diff|cmp|test|\[\[?)\s")
_SETTINGS = (".ini", ".toml", ".cfg")
_RUST_TEST = re.compile(
    r"(?ms)^#\[cfg\(test\)\]\s*(?:pub )?mod \w+ \{.*?(?=^\}|\Z)|^#\[test\].*?(?=^\}|\Z)"
    r"|//[/!] *assert\w*!.*?$"  # in an example of its documentation
)
_DOCTEST = re.compile(r"(?m)^[ \t]*>>> .*\n(?:(?![ \t]*(?:\"{3}|'{3}|```|>>>|$)).*\n)*")
_TEST_FUNCTION = re.compile(r"(?m)^([ \t]*)(?:async )?def test.*(?:\n+\1[ \t)].*)*")
_ASSERTS = re.compile(r"\bassert|\braises\(")
_RUNS_DOCTESTS = (
    r"--doctest-(modules|glob|plus)|-m doctest|\b(testmod|testfile|Doc(Test|File)Suite)\("
)


@dataclass
class Definition:
    """Of one check: the files that it runs to judge, and all the words of those."""

    files: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    has_doctests: bool = False

    @classmethod
    async def of(
        cls, check: str, repository: Repository, files: Mapping[str, File], commit: str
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
                scripts.append((_commands_in(path, text or "", found.words), where))
        starters = await repository.files_matching(_RUNS_DOCTESTS, commit)
        found.has_doctests = any("doctest" in word for word in found.words) or any(
            path in found.files or runners.is_test(path) for path in starters
        )
        return found


def _package_scripts(scripts: Mapping[str, str], asked: Collection[str]) -> list[str]:
    """Those that are asked for or named like tests, and all that they run in turn."""
    asked = {*asked} - {"start"}  # which runs the program itself
    names = [n for n in scripts if n in asked or _JUDGES_NAME.search(n.replace(":", "-"))]
    for name in names:  # which grows
        called = (f"pre{name}", f"post{name}", *words(scripts[name]))
        names += [each for each in dict.fromkeys(called) if each in scripts and each not in names]
    return [scripts[name] for name in names]


def _commands_in(path: str, text: str, asked: Collection[str]) -> str:
    if posixpath.basename(path) == "package.json":
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            return "\n".join(_package_scripts(json.loads(text)["scripts"], asked))
    if re.search(r"[Mm]akefile$|\.mk$", path):
        return "\n".join(re.findall(r"(?m)^\t[@+-]*(.*)", text))
    return text if path.endswith((".sh", ".bash")) or re.match(r"#!.*\b(ba)?sh\b", text) else ""


def is_named_like_a_judge(path: str) -> bool:
    return bool(_JUDGES_NAME.search(posixpath.basename(path)))


def run_for_status(script: str) -> list[str]:
    """The programs, scripts and modules of which only the exit status counts."""
    steps = (step for step in re.split(r"&&|\|\||;", script) if not _COMPARES.search(step))
    return [name for step in steps for part in parts(step) for name in _run_by(part)]


def _judges(script: str, folder: str, files: Collection[str]) -> Iterator[str]:
    """A file that is run for its exit status judges. One whose output is compared is judged."""
    folders = ["", *(part[1] for part in parts(script) if part[0] == "cd" and part[1:])]
    for line in script.replace("\\\n", " ").split("\n"):
        names = [*filter(is_named_like_a_judge, words(line)), *run_for_status(line)]
        names += [name for part in parts(line) for name in _inputs(part)]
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


def _inputs(part: list[str]) -> list[str]:
    """Its input, its settings, and what it compares with."""
    given = []
    for flag, word in itertools.pairwise(part):
        is_settings = flag == "--config" or (flag == "-c" and word.endswith(_SETTINGS))
        if flag == "<" or is_settings or (part[0], flag) == ("make", "-f"):
            given.append(word)
    return given + (part[-1:] if part[0] in ("diff", "cmp") else [])


@dataclass
class CheckRules(EditPolicy):
    definition: Definition = field(default_factory=Definition)

    def settle(self) -> None:
        """The definition has settled what the check's files are."""

    def candidates(self) -> Collection[str]:
        """A task may ask for a file that is not there yet."""
        plain = (glob for glob in self.edit if not re.search(r"[*?[!]|/$", glob))
        return [*self.existing, *(posixpath.normpath(self.folder + name) for name in plain)]

    def is_protected(self, path: str) -> bool:
        if self.is_named_by_edit(path):
            return self.is_withheld(path)
        # A new file can define the check too, by coming before the one that did.
        is_setting = runners.steers(self.definition.words, path, is_new=path not in self.existing)
        is_judge = is_setting or path in self.definition.files or self._stands_in(path)
        return is_judge or super().is_protected(path)

    def _stands_in(self, path: str) -> bool:
        """Whether it is a new file among the tests that they would load in place of the code."""
        if path in self.existing or not runners.is_test(path.removeprefix(self.folder)):
            return False
        name = posixpath.basename(path)
        if name == "__init__.py" or "/__mocks__/" in f"/{path}":
            return True
        if not name.endswith(".py") or runners.is_test(name):
            return False
        endings = (f"/{name}", f"/{name.removesuffix('.py')}/__init__.py")
        return any(f"/{old}".endswith(endings) for old in self.existing)

    def spoilt_test(self, path: str, old: str, new: str) -> str | None:
        """The first line of a test that stood beside the code in this file, and has changed."""
        changed = (
            test for test in self._tests_in(path, old) if f"{test.rstrip()}\n" not in f"{new}\n"
        )
        return next((test.strip().partition("\n")[0] for test in changed), None)

    def _tests_in(self, path: str, text: str) -> Iterator[str]:
        """Naming code in --edit does not hand over the examples in it."""
        is_python, is_handed_over = path.endswith(".py"), self.is_named_by_edit(path)
        if path.endswith(".rs") and not (is_handed_over and runners.is_test(path)):
            yield from _RUST_TEST.findall(text)
        if is_handed_over and (runners.is_test(path) or not is_python):
            return
        if self.definition.has_doctests and (is_python or path.endswith((".md", ".rst", ".txt"))):
            yield from _DOCTEST.findall(text)
        if is_python and not is_handed_over:
            functions = (match[0] for match in _TEST_FUNCTION.finditer(text))
            yield from filter(_ASSERTS.search, functions)
