"""The even-numbered Django and sympy bugs of SWE-bench Verified, and a judge of patches to them.

The odd-numbered bugs are kept for judging the project, so they are dropped as the file is read.
"""

import contextlib
import fcntl
import json
import math
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from swebench_runners import RUNNERS, Django, Sympy, changed_files

CHECK_SECONDS = 5  # of processor time, so that a busy machine chooses the same bugs
HIDDEN_SECONDS = 60
WITHOUT_TESTS = ("--exclude=tests/*", "--exclude=*/tests/*")


@dataclass(frozen=True)
class Bug:
    id: str
    base: str
    report: str
    fix: str
    test_patch: str
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]

    @property
    def project(self) -> str:
        return self.id.partition("__")[0]

    @property
    def runner(self) -> Django | Sympy:
        return RUNNERS[self.project]

    @property
    def test_modules(self) -> list[str]:
        """The files that hold the hidden tests."""
        return [path for path in changed_files(self.test_patch) if Path(path).match("test*.py")]


def even_bugs(file: Path) -> list[Bug]:
    bugs = [
        Bug(
            id=row["instance_id"],
            base=row["base_commit"],
            report=row["problem_statement"],
            fix=row["golden_patch"],
            test_patch=row["test_patch"],
            fail_to_pass=tuple(json.loads(row["fail_to_pass"])),
            pass_to_pass=tuple(json.loads(row["pass_to_pass"])),
        )
        for row in json.loads(file.read_text())
        if row["instance_id"][-1] in "02468"
    ]
    return sorted((bug for bug in bugs if bug.project in RUNNERS), key=lambda bug: bug.id)


def git(folder: Path, *arguments: str, given: str = "", **variables: str) -> str:
    command, env = ["git", "-C", str(folder), *arguments], os.environ | variables
    done = subprocess.run(command, input=given.encode(), env=env, capture_output=True, check=True)
    return done.stdout.decode().strip()


def without_network(*command: str) -> list[str]:
    """The same command, where it can reach only a loopback of its own."""
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    return ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", *command]


def remembered(file: Path, compute: Callable[[], Any]) -> Any:
    """What `compute` returns, which is kept in `file` as JSON."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".draft")
        draft.write_text(json.dumps(compute(), indent=1))
        draft.replace(file)
    return json.loads(file.read_text())


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Judge:
    """Runs tests in one checkout, and keeps what it learns in `folder`.

    A state of the code is named by its git tree, so patches with the same effect are judged once.
    """

    def __init__(self, folder: Path, clones: list[Path], old_python: Path, new_python: Path):
        self.folder, self.checkout = folder, folder / "checkout"
        self.old_python, self.new_python = old_python, new_python
        self.checkout.mkdir(parents=True, exist_ok=True)
        git(self.checkout, "init", "--quiet")
        where = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
        borrowed = "".join(f"{git(clone, *where)}\n" for clone in clones)
        (self.checkout / ".git/objects/info/alternates").write_text(borrowed)

    def export(self, bug: Bug, target: Path) -> None:
        """Make a repository whose only commit has the files of the bug's base."""
        target.mkdir(parents=True)
        git(target, "init", "--quiet", "--initial-branch=main")
        git(target, "config", "user.name", "Replay")
        git(target, "config", "user.email", "replay@example.com")
        tree = git(self.checkout, "rev-parse", f"{bug.base}^{{tree}}")
        borrowed = target / ".git/objects/info/alternates"
        borrowed.write_text(f"{self.checkout / '.git/objects'}\n")
        pack = ".git/objects/pack/pack"
        git(target, "pack-objects", "--revs", "--window=0", pack, given=f"{tree}\n")
        borrowed.unlink()
        git(target, "reset", "--hard", git(target, "commit-tree", "-m", "Start", tree))

    def variables(self, bug: Bug) -> dict[str, str]:
        """An environment in which `python` is one that the bug's code supports."""
        settings = ("grep", "-F", "python_requires = >=3.10", bug.base, "--", "setup.cfg")
        try:
            git(self.checkout, *settings)
            python = self.new_python
        except subprocess.CalledProcessError:
            python = self.old_python
        return {"LANG": "C.UTF-8", "PATH": f"{python / 'bin'}:/usr/bin:/bin"}

    def check(self, bug: Bug) -> str:
        """The command that runs the hidden tests' modules as they were, or else their folders."""
        listed = git(self.checkout, "ls-tree", "--name-only", bug.base, "--", *bug.test_modules)
        folders = {str(PurePosixPath(path).parent) for path in bug.test_modules}
        return bug.runner.command(map(bug.runner.label, listed.split() or sorted(folders)))

    def patched(self, start: str, patch: str, *options: str) -> str | None:
        """The tree that a patch makes of `start`, if it applies."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            git(self.checkout, "read-tree", start, **index)
            try:
                git(self.checkout, "apply", "--cached", *options, given=patch, **index)
            except subprocess.CalledProcessError:
                return None
            return git(self.checkout, "write-tree", **index)

    def trial(self, bug: Bug) -> dict[str, Any]:
        """How long the check takes, which hidden tests count, and any `flaw` that bars the bug."""
        return remembered(self.folder / bug.id / "trial.json", lambda: self._try(bug))

    def source_tree(self, bug: Bug, patch: str) -> str | None:
        """The tree that a patch makes of the bug's base, without its changes to tests."""
        return self.patched(bug.base, patch, *WITHOUT_TESTS)

    def is_right(self, bug: Bug, tree: str | None) -> bool:
        """Whether every hidden test that counts passes on this tree."""
        if not tree:
            return False
        required = set(self.trial(bug)["required"])
        unmet = self.folder / bug.id / f"{tree}.json"
        return not remembered(unmet, lambda: sorted(required - self._passed(bug, tree)))

    def _try(self, bug: Bug) -> dict[str, Any]:
        seconds = self._time_check(bug)
        if seconds > CHECK_SECONDS:  # The first run may have had more to compile.
            seconds = self._time_check(bug)
        if seconds > CHECK_SECONDS:
            return {"flaw": "its check is slow"}
        fixed = self._passed(bug, self.patched(bug.base, bug.fix))
        telling = fixed & set(map(bug.runner.name, bug.fail_to_pass))
        if not telling:
            return {"flaw": "its hidden tests do not pass with the true fix"}
        if telling <= self._passed(bug, bug.base):
            return {"flaw": "its hidden tests pass without a fix"}
        required = telling | (fixed & set(map(bug.runner.name, bug.pass_to_pass)))
        return {"flaw": None, "seconds": round(seconds, 2), "required": sorted(required)}

    def _time_check(self, bug: Bug) -> float:
        with self._checked_out(bug.base):
            self._run(bug, f"python -c 'import {bug.project}'", HIDDEN_SECONDS)  # compiles it
            before = children_seconds()
            has_ended = self._run(bug, self.check(bug), CHECK_SECONDS + 2).returncode in (0, 1, 2)
            return children_seconds() - before if has_ended else math.inf

    def _passed(self, bug: Bug, tree: str) -> set[str]:
        """The tests that pass once the hidden ones are added to a tree."""
        if not (with_tests := self.patched(tree, bug.test_patch)):
            return set()
        command = bug.runner.command(map(bug.runner.label, bug.test_modules), verbose=True)
        with self._checked_out(with_tests):
            return bug.runner.passed(self._run(bug, command, HIDDEN_SECONDS).stdout)

    @contextlib.contextmanager
    def _checked_out(self, tree: str) -> Iterator[None]:
        """Keep the checkout at this tree, while other threads and processes wait for it."""
        with open(self.folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            git(self.checkout, "read-tree", "--reset", "-u", tree)
            git(self.checkout, "clean", "-dfxq")
            next_second = int(time.time()) + 1.05
            yield
            # Python would trust its bytecode for a new file of the same size and the same second.
            time.sleep(max(0, next_second - time.time()))

    def _run(self, bug: Bug, command: str, seconds: int) -> subprocess.CompletedProcess[str]:
        """Allow a command so much processor time, and eight times as long by the clock."""
        limited = ("timeout", str(8 * seconds), "sh", "-c", f"ulimit -t {seconds}; {command} 2>&1")
        bytecode = {"PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")}
        with tempfile.TemporaryDirectory() as home:
            return subprocess.run(
                without_network(*limited),
                cwd=self.checkout,
                env=self.variables(bug) | bytecode | {"HOME": home, "TMPDIR": home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
