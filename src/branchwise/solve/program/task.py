"""What the user asked for, read once and then stored with the run."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.settings import files
from branchwise.settings.schema import SolveSettings

MAX_TASK, MAX_CODE, MAX_CASE, MAX_ALL_CASES = 200_000, 2_000_000, 8_000_000, 32_000_000


@dataclass(frozen=True)
class Task:
    task: str
    tests: str | None = None
    cases: tuple[tuple[str, str, str], ...] = ()  # each with its name, input and output
    start: str | None = None
    module: str = "solution"
    project: str | None = None  # the folder in which `module` lives
    tests_path: str | None = None  # within the project, where the tests must run in place
    examples: bool = True  # whether `>>>` lines in the task are tests


def read(argument: str, settings: SolveSettings) -> Task:
    module, tests, start = settings.module, next(iter(settings.tests), None), settings.start
    if module is not None and not all(part.isidentifier() for part in module.split(".")):
        raise InputError(f"--module takes a name as it is imported, such as pkg.mod, not {module}.")
    task = files.given(argument, "the task", MAX_TASK)
    source = files.read(tests, "the test file", MAX_CODE) if tests else None
    if tests and source and not module:
        _check_self_contained(source, tests)
    return Task(
        task=task,
        tests=source,
        cases=_cases(settings.cases) if settings.cases else (),
        start=files.read(start, "the --start file", MAX_CODE) if start else None,
        module=module or "solution",
        project=os.getcwd() if module else None,
        tests_path=str(tests) if module and tests and tests.is_relative_to(os.getcwd()) else None,
    )


def _check_self_contained(source: str, path: Path) -> None:
    """Only the test file enters the sandbox. Every program would fail tests that need more."""
    needs, conftest = [], path.with_name("conftest.py")
    if conftest.is_file():
        shared = files.read(conftest, "the file", MAX_CODE)
        fixtures = set(re.findall(r"fixture.*\s+(?:async )?def (\w+)", shared))
        asked = re.findall(r"\w+", " ".join(re.findall(r"def test\w*\(([^)]*)", source)))
        if any(name in fixtures and f"def {name}(" not in source for name in asked):
            needs.append(conftest)
    for name in re.findall(r"""\bopen\(["']([^"'\n]{1,200})["'](?:, *["']rb?["'])?\)""", source):
        is_own = len(re.findall(re.escape(name), source)) > 1  # the tests may write it first
        needs += [Path(name)] if os.path.isfile(name) and not is_own else []
    if needs:
        raise InputError(
            f"The tests need {needs[0]}, and the sandbox hides your files. Add --module solution, "
            "which lets tests and programs read this folder."
        )


def _cases(folder: Path) -> tuple[tuple[str, str, str], ...]:
    fix = "--cases takes a folder of NAME.in and NAME.out pairs."
    try:
        found = {
            (path.stem, path.suffix.lower()): path
            for path in folder.iterdir()
            if path.suffix.lower() in (".in", ".out") and not path.name.startswith(".")
        }
    except OSError as error:
        raise InputError(f"Cannot read the cases in {folder}: {error.strerror}. {fix}") from None
    if not found:
        raise InputError(f"{folder} holds no case. {fix}")
    cases, size = [], 0
    for name in sorted({name for name, _ in found}):
        for has, lacks in ((".in", ".out"), (".out", ".in")):
            if (name, lacks) not in found:
                raise InputError(f"{found[name, has]} has no {name}{lacks} beside it. {fix}")
        given, wanted = (files.read(found[name, s], "the case", MAX_CASE) for s in (".in", ".out"))
        if (size := size + len(given) + len(wanted)) > MAX_ALL_CASES:
            raise InputError(f"The cases in {folder} are over {MAX_ALL_CASES:,} characters in all.")
        cases.append((name, given if given.endswith("\n") or not given else given + "\n", wanted))
    return tuple(cases)
