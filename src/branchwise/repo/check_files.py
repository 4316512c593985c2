"""Find the files that define what a check or a metric runs: scripts, inputs and runner settings.

The commands are read, not run. Scripts, Makefile recipes and package.json scripts are followed.
"""

import contextlib
import itertools
import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from branchwise.repo import runners
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.shell_words import parts, words

_CHECK_NAME = re.compile(
    r"(?i)(^|[_.-])(run)?(tests?|spec|check|verify|expect(ed)?|golden)([_.-]|$)"
)
_INTERPRETER = re.compile(
    r"(ba|da|z)?sh|source|\.|python[\d.]*|node|tsx|deno|bun|ruby|perl|php|lua"
)
_READS_CODE = re.compile(r"doctest|mypy|ruff|flake8|pylint|py_compile|--check")
_COMPARES = re.compile(r"(^|[\s|;&(])(e?grep|diff|cmp|test|\[\[?)\s")
_SETTINGS = (".ini", ".toml", ".cfg")
_RUNS_DOCTESTS = (
    r"--doctest-(modules|glob|plus)|-m doctest|\b(testmod|testfile|Doc(Test|File)Suite)\("
)


@dataclass
class CheckFiles:
    """The files that define a run's checks and metrics, and so must not change."""

    files: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)  # of the commands, and of the scripts they run
    runs_doctests: bool = False

    @classmethod
    async def find(
        cls,
        repository: Repository,
        commit: str,
        checks: Sequence[str],
        metrics: Sequence[str] = (),
    ) -> "CheckFiles":
        """Follow the commands through the files of a commit.

        A script that a metric runs may be the very code to improve, so it is not included. Neither
        is a program that, beside a metric, a check itself names, as in `python main.py`.
        """
        files = await repository.files(commit)
        checked, check_words = await _follow(repository, files, checks)
        measured, metric_words = await _follow(repository, files, metrics)
        all_words = check_words | metric_words
        direct = {path for check in checks for path in _used_by(check, repository.folder, files)}
        subjects = measured | set(filter(_may_be_subject, direct) if metrics else ())
        defining = (checked - subjects) | {*runners.settings_files(all_words, files)}
        starters = await repository.files_matching(_RUNS_DOCTESTS, commit) if checks else []
        runs_doctests = any("doctest" in word for word in check_words) or any(
            path in checked or runners.is_test(path) for path in starters
        )
        return cls(defining, all_words, runs_doctests)


def _may_be_subject(path: str) -> bool:
    return runners.is_code(path) and not path.endswith(".sh") and not is_named_like_a_check(path)


async def _follow(
    repository: Repository, files: Mapping[str, File], commands: Sequence[str]
) -> tuple[set[str], set[str]]:
    """Return the files that the commands run or read, and every word of the scripts among them."""
    reached, seen_words = set[str](), set[str]()
    pending = [(command, repository.folder) for command in commands]
    while pending:
        script, folder = pending.pop()
        seen_words.update(word for line in script.split("\n") for word in words(line))
        settings = runners.settings_files(seen_words, files)
        for path in sorted({*_used_by(script, folder, files), *settings} - reached):
            reached.add(path)
            text = await repository.text(files[path]) if files[path].is_regular else ""
            where = posixpath.dirname(path) if path in settings else folder
            pending.append((_commands_in(path, text or "", seen_words), where))
    return reached, seen_words


def _commands_in(path: str, text: str, asked: Collection[str]) -> str:
    if posixpath.basename(path) == "package.json":
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            return "\n".join(_package_scripts(json.loads(text)["scripts"], asked))
    if re.search(r"[Mm]akefile$|\.mk$", path):
        return "\n".join(re.findall(r"(?m)^\t[@+-]*(.*)", text))
    return text if path.endswith((".sh", ".bash")) or re.match(r"#!.*\b(ba)?sh\b", text) else ""


def _package_scripts(scripts: Mapping[str, str], asked: Collection[str]) -> list[str]:
    """List the scripts that are asked for or named like tests, and all that these run in turn."""
    asked = {*asked} - {"start"}  # which runs the program itself
    names = [n for n in scripts if n in asked or _CHECK_NAME.search(n.replace(":", "-"))]
    for name in names:  # The list grows while it is read.
        called = (f"pre{name}", f"post{name}", *words(scripts[name]))
        names += [each for each in dict.fromkeys(called) if each in scripts and each not in names]
    return [scripts[name] for name in names]


def is_named_like_a_check(path: str) -> bool:
    return bool(_CHECK_NAME.search(posixpath.basename(path)))


def run_for_status(script: str) -> list[str]:
    """List the programs, scripts and modules of which only the exit status counts."""
    steps = (step for step in re.split(r"&&|\|\||;", script) if not _COMPARES.search(step))
    return [name for step in steps for part in parts(step) for name in _run_by(part)]


def _used_by(script: str, folder: str, files: Collection[str]) -> Iterator[str]:
    """Yield the files that decide a script's exit status.

    A file that is run for its exit status is one. A file whose output is compared with something
    is the code under test, and is not.
    """
    folders = ["", *(part[1] for part in parts(script) if part[0] == "cd" and part[1:])]
    for line in script.replace("\\\n", " ").split("\n"):
        names = [*filter(is_named_like_a_check, words(line)), *run_for_status(line)]
        names += [name for part in parts(line) for name in _inputs(part)]
        paths = (posixpath.join(folder, inner, name) for name in names for inner in folders)
        yield from (path for path in map(posixpath.normpath, paths) if path in files)


def _run_by(part: list[str]) -> list[str]:
    """Name a simple command's program, and its script or module if that is an interpreter."""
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
    """Name a simple command's standard input, its settings, and the file that it compares with."""
    inputs = []
    for flag, word in itertools.pairwise(part):
        is_settings = flag == "--config" or (flag == "-c" and word.endswith(_SETTINGS))
        if flag == "<" or is_settings or (part[0], flag) == ("make", "-f"):
            inputs.append(word)
    return inputs + (part[-1:] if part[0] in ("diff", "cmp") else [])
