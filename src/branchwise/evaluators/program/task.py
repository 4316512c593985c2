"""Read the task, tests, cases and starting program that the user gave to `solve`."""

import itertools
import logging
import os
from dataclasses import dataclass, field
from pathlib import Path

from branchwise.config import files
from branchwise.config.spec import ProgramTask
from branchwise.engine.errors import InputError
from branchwise.evaluators.program.discovery import (
    MAX_CODE,
    GivenFile,
    check_self_contained,
    gather,
)

log = logging.getLogger("branchwise")
MAX_TASK, MAX_CASE, MAX_ALL_CASES = 200_000, 8_000_000, 32_000_000


@dataclass(frozen=True)
class Task:
    """Hold what the user asked for. It is read once, and stored with the run."""

    task: str
    tests: str | None = None  # the text of all the test files
    cases: tuple[tuple[str, str, str], ...] = ()  # each with its name, input and output
    start: str | None = None
    module: str = "solution"
    project: str | None = None  # the folder in which `module` lives
    tests_path: str | None = None  # set if the only test file must run in place in the project
    examples: bool = True  # whether `>>>` lines in the task are tests
    # Stored `bench` runs identify their tasks by a digest of the `repr`, which must stay as it is.
    test_files: tuple[GivenFile, ...] = field(default=(), repr=False)  # empty for one whole file
    home: str | None = field(default=None, repr=False)  # where the paths of `test_files` start
    tolerance: float | None = field(default=None, repr=False)

    def given_files(self) -> list[GivenFile]:
        if self.test_files or self.tests is None:
            return [GivenFile(*stored) for stored in self.test_files]
        return [GivenFile(self.tests_path or "", self.tests)]


def module_file(project: str | None, module: str) -> Path | None:
    """Find the project's file that the program replaces, if it exists yet."""
    if project is None:
        return None
    for top, ending in itertools.product(("", "src"), (".py", "/__init__.py")):
        path = Path(project, top, module.replace(".", "/") + ending)
        if os.path.isfile(path):
            return path
    return None


def read(argument: str, settings: ProgramTask) -> Task:
    module = "solution" if settings.module is None else settings.module
    if not all(part.isidentifier() for part in module.split(".")):
        raise InputError(f"--module takes a name as it is imported, such as pkg.mod, not {module}.")
    if settings.tolerance is not None and not settings.cases:
        log.warning("--tolerance does nothing without --cases. In a test, use math.isclose.")
    project = os.getcwd() if settings.module else None
    task = files.given(argument, "the task", MAX_TASK)
    existing, start = module_file(project, module), None
    if settings.start:
        start = files.read(settings.start, "the --start file", MAX_CODE)
    elif existing and (code := files.read(existing, "the module", MAX_CODE)).strip():
        start = code
    given = gather(settings.tests, [path for path in (settings.start, existing) if path])
    for file in given:
        if settings.out and os.path.realpath(settings.out) == os.path.realpath(file.name):
            raise InputError(f"--out would overwrite the tests in {file.name}. Name another file.")
        if not project:
            check_self_contained(file)
    is_one = len(given) == 1 and not given[0].chosen and not given[0].folder
    in_place = is_one and project and not os.path.isabs(given[0].name)
    return Task(
        task=task,
        tests=given[0].source if is_one else "\n\n".join(map(_with_heading, given)) or None,
        cases=_cases(settings.cases) if settings.cases else (),
        start=start,
        module=module,
        project=project,
        tests_path=os.path.abspath(given[0].name) if in_place else None,
        examples=not settings.no_examples,
        test_files=() if is_one else tuple(given),
        home=os.getcwd() if given and not is_one else None,
        tolerance=settings.tolerance if settings.cases else None,
    )


def _with_heading(file: GivenFile) -> str:
    only = f" (only {', '.join(file.chosen)})" if file.chosen else ""
    return f"# {file.name}{only}\n{file.source.rstrip()}"


def _cases(folder: Path) -> tuple[tuple[str, str, str], ...]:
    """Read each NAME.in and NAME.out pair in a folder."""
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
