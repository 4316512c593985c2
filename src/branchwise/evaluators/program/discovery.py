"""Find the test files that `--tests` names as files, folders or FILE::TEST."""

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
    """Hold one test file. Runs store it as a list, so the order of the fields is fixed."""

    name: str  # its path, relative to the working folder if it is inside it
    source: str
    chosen: Sequence[str] = ()  # the tests selected with FILE::TEST; empty means all
    folder: str = ""  # the folder of `--tests` that it was found in


def gather(paths: Sequence[Path], programs: Collection[Path]) -> list[GivenFile]:
    """Read each test file once. Leave out `programs`, even if they are in a folder of tests."""
    test_files: dict[str, GivenFile] = {}
    size = 0
    for path in paths:
        for file in _expand(path, programs):
            key = os.path.realpath(file.name)
            if earlier := test_files.get(key):
                chosen = [*earlier.chosen, *file.chosen] if earlier.chosen and file.chosen else []
                file = (earlier if earlier.folder else file)._replace(chosen=tuple(chosen))
            elif (size := size + len(file.source)) > MAX_CODE:
                raise InputError(f"The tests are over {MAX_CODE:,} characters in all. Name fewer.")
            test_files[key] = file
    return list(test_files.values())


def _display_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _expand(given: Path, programs: Collection[Path]) -> list[GivenFile]:
    name, selects, test = str(given).partition("::")
    path = Path(name)
    if selects and (not test or os.path.isdir(path)):
        raise InputError(f"--tests {_display_path(given)} matches no test. Write it as FILE::TEST.")
    if not os.path.isdir(path):
        source = files.read(path, "the test file", MAX_CODE)
        # The harness compares the names of tests as paths.
        return [GivenFile(_display_path(path), source, (os.path.normpath(test),) if test else ())]
    if test_files := list(_in_folder(path, programs)):
        return test_files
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
                        "give it a --tests of its own.", _display_path(path),
                    )  # fmt: skip
                continue
        if (source := files.read(path, "the test file", MAX_CODE)).strip():
            yield GivenFile(_display_path(path), source, (), _display_path(folder))


def _python_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise InputError(f"Cannot read the tests in {error.filename}: {error.strerror}.")

    seen = set()  # symbolic links can form a cycle
    for top, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(top)) in seen or "pyvenv.cfg" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in _NOT_SEARCHED)
        yield from (Path(top, n) for n in sorted(names) if n[0] != "." and n.endswith(".py"))


def check_self_contained(file: GivenFile) -> None:
    """Refuse a test file that uses a conftest.py or a data file which the sandbox will hide."""
    path, source = Path(file.name).absolute(), file.source
    visible = Path(file.folder).absolute() if file.folder else path
    needs = []
    parameters = set(re.findall(r"\w+", " ".join(re.findall(r"def test\w*\(([^)]*)", source))))
    conftest = path.with_name("conftest.py")
    if not file.folder and conftest.is_file():
        shared = files.read(conftest, "the file", MAX_CODE)
        fixtures = set(re.findall(r"fixture.*\s+(?:async )?def (\w+)", shared))
        if any(f"def {name}(" not in source for name in parameters & fixtures):
            needs.append(conftest)
    opened = re.findall(r"""\bopen\(["']([^"'\n]{1,200})["'](?:, *["']rb?["'])?\)""", source)
    for name in filter(os.path.isfile, dict.fromkeys(opened)):
        is_own = source.count(name) > opened.count(name)  # the tests may write it first
        if not is_own and not Path(name).absolute().is_relative_to(visible):
            needs.append(Path(name))
    if needs:
        raise InputError(
            f"The tests need {needs[0]}, and the sandbox hides your files. Add --module solution, "
            "which lets tests and programs read this folder."
        )
