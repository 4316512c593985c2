"""Have whichever known runners a command starts report their tests, and gather those reports.

All is switched on through the command's variables, so it works behind any wrapper. The hooks and
the reports lie in the workspace's exchange folder, and never among the project's files.

The files in `hooks/` run on the user's interpreters, so they use only standard libraries. A runner
takes them out of its environment before it loads any test. So the tests see the user's own
variables, and a runner that a test starts is not reported.

Each run of a runner creates `reports/RUNNER.N`. Python and Node write a JSON array on each line:
`[status, id, detail]` for an outcome, and `["end"]` once the runner has come to its end. A file
`scripts/N` names a script that was ended before it had done its work.
"""

import contextlib
import glob
import json
import os
import posixpath
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from branchwise.engine.errors import Outage
from branchwise.engine.text import without_escapes
from branchwise.env.workspace import Workspace
from branchwise.evaluators.tests import formats, known_runners
from branchwise.evaluators.tests.formats import Report
from branchwise.evaluators.tests.globs import SEPARATOR, matches, pattern_of
from branchwise.evaluators.tests.junit import Test
from branchwise.evaluators.tests.known_runners import PYTHON, Interpreter, OwnFiles, Runner, Shim
from branchwise.evaluators.tests.matching import without_repeat
from branchwise.repo.disk import remove

_HOOKS = Path(__file__).with_name("hooks")
_PYTEST_XML = "pytest.xml"  # which a pytest writes if the hook does not reach it
# Quoted text is matched too, so that it is passed over.
_SETS_PATH = re.compile(r"""'[^']*'|"(\\.|[^"\\])*"|(?<![^\s;&|(])(?P<setting>PYTHONPATH=)(?=\S)""")


@dataclass(frozen=True)
class ExpectedFailures:
    """The tests after whose failure pytest and unittest go on, and may still exit with status 0.

    The hooks report such a failure like any other.
    """

    globs: Sequence[str] = ()
    ids: Sequence[str] = ()

    def __contains__(self, test: str) -> bool:
        test = without_repeat(test)
        return test in self.ids or any(matches(glob, test) for glob in self.globs)


@dataclass(frozen=True)
class Selection:
    """What pytest and unittest are to do with the tests. By default, they just run them all."""

    left_out: Sequence[str] = ()  # by the dotted names with which their tests' ids start
    is_traced: bool = False  # The functions that each one calls are recorded.
    expected: ExpectedFailures = field(default_factory=ExpectedFailures)


EVERY_TEST = Selection()


@dataclass
class Recorded:
    """What the runners of one command have reported."""

    tests: dict[str, Test] = field(default_factory=dict)
    runners: list[str] = field(default_factory=list)  # that started
    unfinished: list[str] = field(default_factory=list)  # those that did not come to their end
    output: str = ""  # of whole programs, which their runner did not print
    scripts: list[str] = field(default_factory=list)  # that were ended before their work was done
    folder: str = ""  # of the hooks
    selectable: set[str] = field(default_factory=set)  # the tests whose runner reads a `Selection`

    def cleaned(self, text: str) -> str:
        """Take the hooks' frames out of stack traces."""
        if not self.folder or self.folder not in text:
            return text
        folder = re.escape(self.folder)
        return re.sub(rf'(?m)^ *(at .*{folder}.*\n|File "{folder}.*\n(    .*\n)*)', "", text)

    def add(self, runner: str, report: Report, runs: Counter[str]) -> None:
        """Add one run of a runner. `runs` counts how often each test has been reported."""
        runs.update(report.tests.keys())
        for name, test in report.tests.items():
            numbered = name if runs[name] == 1 else f"{name} (run {runs[name]})"
            self.tests[numbered] = test
            if runner in known_runners.SELECTABLE:
                self.selectable.add(numbered)
        self.runners = sorted({*self.runners, runner})
        self.unfinished += [] if report.is_finished or runner in self.unfinished else [runner]
        self.output += report.output


class Recorder:
    """Prepare one command's run in a workspace, and read its reports afterwards."""

    def __init__(self, folder: Path, root: Path, seen: Path, files: Collection[str]) -> None:
        self.folder, self._root, self._seen, self._files = folder, root, seen, files
        self._runners = known_runners.possible_in(files)
        self._entries: dict[str, tuple[str, str]] = {}  # by variable: its separator, and ours

    @classmethod
    async def installed(
        cls, workspace: Workspace, command: str, selection: Selection = EVERY_TEST
    ) -> "Recorder":
        """Put the hooks in place, and delete the reports of earlier runs."""
        folder = await hooks_folder(workspace)
        files = await workspace.repository.files(workspace.head)
        recorder = cls(folder, await workspace.root(), await workspace.seen_root(), files)
        try:
            await recorder._install(workspace, command, selection)
        except OSError as error:
            raise Outage(f"Cannot write {error.filename}: {error.strerror}.") from None
        return recorder

    async def _install(self, workspace: Workspace, command: str, selection: Selection) -> None:
        folder, sources = self.folder, dict.fromkeys(runner.source for runner in self._runners)
        programs = [runner.name for runner in self._runners if isinstance(runner.source, Shim)]
        for each in (source for source in sources if isinstance(source, Interpreter)):
            self._entries[each.variable] = each.separator, each.entry.format(folder)
            setting = f"{each.variable}[\"']? *[:?]?="
            is_set = re.search(setting, command) or "turbo.json" in self._files
            if is_set or await workspace.repository.files_matching(setting, workspace.head):
                programs += each.programs
        if PYTHON in sources and "no:junitxml" not in command:
            options = f'"--junitxml={folder / _PYTEST_XML}" --continue-on-collection-errors'
            self._entries["PYTEST_ADDOPTS"] = " ", options
        path = (await workspace.variables()).get("PATH", os.defpath)
        if programs := [program for program in programs if shutil.which(program, path=path)]:
            self._entries["PATH"] = os.pathsep, str(folder / "bin")
        for stale in [folder, *(file for _, file in self._own_files())]:
            remove(stale)
        if self._entries:
            self._write_hooks(programs)
            patterns = list(map(pattern_of, selection.expected.globs))
            told = asdict(selection) | {"patterns": patterns, "separator": SEPARATOR}
            (folder / "selection.json").write_text(json.dumps(told), "utf-8")

    def _write_hooks(self, programs: Iterable[str]) -> None:
        folder, package = self.folder, self.folder / "python/branchwise_hooks"
        for each in (package, folder / "bin", folder / "reports", folder / "scripts"):
            each.mkdir(parents=True)
        for file in filter(Path.is_file, _HOOKS.iterdir()):
            shutil.copyfile(file, (package if file.suffix == ".py" else folder) / file.name)
        (package / "__init__.py").touch()
        (package / "sitecustomize.py").rename(package.parent / "sitecustomize.py")
        for program in programs:
            settings = f"bw_program={program} bw_folder={shlex.quote(str(folder))}"
            shim = folder / "bin" / program
            shim.write_bytes(os.fsencode(f'#!/bin/sh\n{settings}\n. "$bw_folder/shim.sh"\n'))
            shim.chmod(0o755)
        lines = ("\t".join([name, *entry]) + "\n" for name, entry in self._entries.items())
        (folder / "variables").write_bytes(os.fsencode("".join(lines)))
        (folder / "root").write_bytes(os.fsencode(self._seen))

    def variables(self, usual: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that switch the hooks on, given those that the command would get."""
        return {
            name: separator.join(filter(None, [entry, usual.get(name)]))
            for name, (separator, entry) in self._entries.items()
        }

    def command(self, line: str) -> str:
        """Keep the hook for Python in a command line that sets the path itself."""
        if PYTHON.variable not in self._entries:
            return line
        first = shlex.quote(self._entries[PYTHON.variable][1] + PYTHON.separator)
        return _SETS_PATH.sub(lambda found: found[0] + first * bool(found["setting"]), line)

    def _own_files(self) -> Iterator[tuple[Runner, Path]]:
        """Find the reports of build tools. Of an overlay, we see only what was written here."""
        for runner in self._runners:
            if not isinstance(source := runner.source, OwnFiles):
                continue
            modules = {posixpath.dirname(p) for p in self._files if p.endswith(source.files)}
            modules |= {f"/{p}".partition("/src/")[0][1:] for p in self._files if "/src/" in p}
            for module in sorted(m for m in modules if "/src/" not in f"/{m}/"):
                pattern = posixpath.join(glob.escape(module), source.pattern)
                for file in reports_at(self._root, pattern):
                    if str(file.relative_to(self._root)) not in self._files:
                        yield runner, file

    def read(self, output: str) -> Recorded:
        """Gather the reports. `output` is what the command printed."""
        recorded = Recorded(scripts=sorted(set(self._ended_scripts())), folder=str(self.folder))
        runs = Counter[str]()
        files = [
            (runner, file)
            for runner in self._runners
            for file in _numbered(reports_at(self.folder, f"reports/{runner.name}.*"))
        ]
        for runner, file in [*files, *self._own_files()]:
            recorded.add(runner.name, self._report(runner.read, file), runs)
        for file in reports_at(self.folder, _PYTEST_XML):
            recorded.add(known_runners.JUNIT, self._report(formats.junit_file, file), runs)
        if any(runner.name == "ctest" for runner in self._runners):
            printed = formats.ctest_output(without_escapes(output)).tests
            if tests := {name: test for name, test in printed.items() if name not in runs}:
                recorded.add("ctest", Report(tests), runs)
        return recorded

    def _report(self, read: known_runners.Read, file: Path) -> Report:
        try:
            return read(file, self._seen)
        except (ValueError, OSError):
            return Report(is_finished=False)

    def _ended_scripts(self) -> Iterator[str]:
        """Yield the scripts that were ended early, as paths in the repository or as "-"."""
        for file in reports_at(self.folder, "scripts/*"):
            with contextlib.suppress(OSError), file.open("rb") as marker:
                yield marker.read(4096).decode(errors="replace").removeprefix(f"{self._seen}/")


async def hooks_folder(workspace: Workspace) -> Path:
    return (await workspace.shared()).exchange.resolve() / "tests"


def reports_at(root: Path, *patterns: str) -> list[Path]:
    """List the plain files that match, except any beyond a link: they are used with our rights."""
    found = (glob.glob(pattern, root_dir=root, recursive=True) for pattern in patterns)
    paths = sorted({root / name for names in found for name in names})
    return [path for path in paths if path.is_file() and path.resolve() == path]


def _numbered(files: list[Path]) -> list[Path]:
    return sorted(files, key=lambda file: (len(file.name), file.name))
