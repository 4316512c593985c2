"""The test files that `--tests` names: files, folders and FILE::TEST."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from branchwise.config import files
from branchwise.engine.errors import InputError

log = logging.getLogger("branchwise")
MAX_CODE = 2_000_000
_TEST_FILE = re.compile(r"test.*\.py|.*_tests?\.py")
_NOT_TESTS = ("conftest.py", "setup.py")
_NOT_SEARCHED = ("__pycache__", "build", "dist", "node_modules", "site-packages")


class GivenFile(NamedTuple):
    name: str  # its path, from the working folder if it lies in that
    source: str
    chosen: Sequence[str] = ()  # its tests that count; none means all
    folder: str = ""  # the folder of `--tests` that it was found in


def gather(paths: Sequence[Path], programs: Collection[Path]) -> list[GivenFile]:
    """Each file once. `programs` are no tests, even if they lie in a folder of tests."""
    found: dict[str, GivenFile] = {}
    size = 0
    for path in paths:
        for file in _named(path, programs):
            key = os.path.realpath(file.name)
            if earlier := found.get(key):
                chosen = [*earlier.chosen, *file.chosen] if earlier.chosen and file.chosen else []
                file = (earlier if earlier.folder else file)._replace(chosen=tuple(chosen))
            elif (size := size + len(file.source)) > MAX_CODE:
                raise InputError(f"The tests are over {MAX_CODE:,} characters in all. Name fewer.")
            found[key] = file
    return list(found.values())


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _named(given: Path, programs: Collection[Path]) -> list[GivenFile]:
    name, selects, test = str(given).partition("::")
    path = Path(name)
    if selects and (not test or os.path.isdir(path)):
        raise InputError(f"--tests {_short(given)} matches no test. Write it as FILE::TEST.")
    if not os.path.isdir(path):
        source = files.read(path, "the test file", MAX_CODE)
        # The harness compares the names of tests as paths.
        return [GivenFile(_short(path), source, (os.path.normpath(test),) if test else ())]
    if found := list(_in_folder(path, programs)):
        return found
    raise InputError(f"The folder {path} holds no test file. Name them test_*.py or *_test.py.")


def _in_folder(folder: Path, programs: Collection[Path]) -> Iterator[GivenFile]:
    for path in _python_files(folder):
        if path.name in _NOT_TESTS or path in programs:
            continue
        if not _TEST_FILE.fullmatch(path.name):
            content = path.read_bytes() if os.access(path, os.R_OK) else b""
            if not re.search(rb"(?m)^(\xef\xbb\xbf)?assert\b", content):
                if re.search(rb"(?m)^\s*(async )?def test", content):
                    log.warning(
                        "%s is not named like a test file, so it is not run. If it is one, "
                        "give it a --tests of its own.", _short(path),
                    )  # fmt: skip
                continue
        if (source := files.read(path, "the test file", MAX_CODE)).strip():
            yield GivenFile(_short(path), source, (), _short(folder))


def _python_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read the tests in {error.filename}: {error.strerror}.")

    seen = set()  # since links can lead in a circle
    for top, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(top)) in seen or "pyvenv.cfg" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in _NOT_SEARCHED)
        yield from (Path(top, n) for n in sorted(names) if n[0] != "." and n.endswith(".py"))


def check_self_contained(file: GivenFile) -> None:
    """Only the file or its folder enters the sandbox. Every program would fail if it needs more."""
    path, source = Path(file.name).absolute(), file.source
    enters = Path(file.folder).absolute() if file.folder else path
    needs = []
    asked = set(re.findall(r"\w+", " ".join(re.findall(r"def test\w*\(([^)]*)", source))))
    conftest = path.with_name("conftest.py")
    if not file.folder and conftest.is_file():
        shared = files.read(conftest, "the file", MAX_CODE)
        fixtures = set(re.findall(r"fixture.*\s+(?:async )?def (\w+)", shared))
        if any(f"def {name}(" not in source for name in asked & fixtures):
            needs.append(conftest)
    opened = re.findall(r"""\bopen\(["']([^"'\n]{1,200})["'](?:, *["']rb?["'])?\)""", source)
    for name in filter(os.path.isfile, dict.fromkeys(opened)):
        is_own = source.count(name) > opened.count(name)  # the tests may write it first
        if not is_own and not Path(name).absolute().is_relative_to(enters):
            needs.append(Path(name))
    if needs:
        raise InputError(
            f"The tests need {needs[0]}, and the sandbox hides your files. Add --module solution, "
            "which lets tests and programs read this folder."
        )
