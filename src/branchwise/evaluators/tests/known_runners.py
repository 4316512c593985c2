"""List the test runners that are scored with no flag: how each is made to report, and is read."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from branchwise.evaluators.tests import formats
from branchwise.evaluators.tests.formats import Report
from branchwise.repo.shell_words import parts

Read = Callable[[Path, Path], Report]  # is given a report, and the repository's top


@dataclass(frozen=True)
class Interpreter:
    """An interpreter that loads a hook when a variable tells it to."""

    files: tuple[str, ...]  # the endings by which a project shows that it may use this one
    variable: str
    separator: str  # of the variable's entries
    entry: str  # in which `{}` is the hooks' folder
    programs: tuple[str, ...]  # get a shim if the project sets the variable itself


PYTHON = Interpreter(
    (".py", "tox.ini", "pytest.ini", "pyproject.toml"), "PYTHONPATH", ":", "{}/python",
    ("python", "python3", "pytest", "coverage", "uv", "poetry"),
)  # fmt: skip
NODE = Interpreter(
    (".js", ".mjs", ".cjs", ".ts", ".mts", "package.json"), "NODE_OPTIONS", " ",
    '--require "{}/node_startup.cjs"', ("node",),
)  # fmt: skip


@dataclass(frozen=True)
class Shim:
    """A program that `hooks/shim.sh` stands in for on the PATH, to give it more options."""

    files: tuple[str, ...]


@dataclass(frozen=True)
class OwnFiles:
    """The JUnit files that a build tool writes in any case, in each module's folder."""

    files: tuple[str, ...]
    pattern: str


@dataclass(frozen=True)
class Runner:
    name: str  # of its reports
    words: tuple[str, ...]  # by which a check or its scripts start it
    source: Interpreter | Shim | OwnFiles
    read: Read


RUNNERS = (
    Runner("pytest", ("pytest", "py.test", "tox", "nox"), PYTHON, formats.events),
    Runner("unittest", ("unittest", "manage.py", "django-admin"), PYTHON, formats.events),
    Runner("node", ("--test",), NODE, formats.events),
    Runner("vitest", ("vitest",), NODE, formats.events),
    Runner("jest", ("jest",), NODE, formats.events),
    Runner("mocha", ("mocha",), NODE, formats.events),
    Runner("cargo", ("cargo",), Shim(("Cargo.toml",)), formats.libtest),
    Runner("go", ("go", "gotestsum"), Shim(("go.mod", "_test.go")), formats.go_json),
    Runner("ctest", ("ctest",), Shim(("CMakeLists.txt",)), formats.ctest_junit),
    Runner(
        "mvn", ("mvn", "mvnw"),
        OwnFiles(("pom.xml",), "target/*-reports/TEST-*.xml"),
        formats.junit_file,
    ),
    Runner(
        "gradle", ("gradle", "gradlew"),
        OwnFiles(("build.gradle", "build.gradle.kts"), "build/test-results/**/TEST-*.xml"),
        formats.junit_file,
    ),
)  # fmt: skip
SELECTABLE = {"pytest", "unittest"}  # Their hooks trace tests, leave some out, or expect failures.
JUNIT = "junit"  # stands for the runner of a report that --junit names
# In these reports, an entry for a set-up that failed looks like any test.
UNMARKED = {JUNIT, *(runner.name for runner in RUNNERS if isinstance(runner.source, OwnFiles))}
# Commands that do nothing after their tests. Build tools, tox and `npm test` may do more.
_ONLY_TESTS = re.compile(
    r"(npx |python[\d.]* -m )?"
    r"(pytest|unittest|jest|vitest|mocha|ctest|node --test|(go|cargo) test) "
)


def possible_in(paths: Iterable[str]) -> list[Runner]:
    """Select the runners that a project with these files may use."""
    listed = "\0".join([*paths, ""])
    return [r for r in RUNNERS if any(f"{ending}\0" in listed for ending in r.source.files)]


def is_one_runner(command: str) -> bool:
    """Say whether a command is known to be nothing but one runner."""
    match parts(command):
        case [[program, *arguments]]:
            return bool(_ONLY_TESTS.match(" ".join([posixpath.basename(program), *arguments, ""])))
    return False


def is_named_in(words: Iterable[str]) -> bool:
    """Say whether the words of a check and its scripts name one of the runners."""
    names = {word.rpartition("/")[2].partition("@")[0] for word in words}
    return any(names.intersection(runner.words) for runner in RUNNERS)
