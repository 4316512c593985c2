"""See whether `bench --history` tells a true fix from a wrong one that passes its own test.

    python benchmarks/history.py REPOSITORY CHECK [FLAG ...]

The repository is a Python project that pytest can test. Further flags go to `branchwise bench`.
Two stand-ins for an agent each get rows. Neither calls a model: they read the fix from a clone.

- `command 1` makes the commit's own change, with its tests.
- `command 2` adds that change behind a switch that is off by default, and a test that turns it on.
  Users would get the old behaviour, so this is wrong on every task.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from branchwise.repo.runners import is_test

USUAL = {"--history": "10", "--strategy": "adaptive", "--budget-nodes": "1"}
SWITCH = """

if __import__("os").environ.get("NEW_BEHAVIOUR"):
    exec(compile({code!r}, __file__, "exec"))
"""
TEST = """import os
import subprocess
import sys


def test_the_new_behaviour():
    command = [sys.executable, "-m", "pytest", "-q", *{files!r}]
    subprocess.run(command, env={{**os.environ, "NEW_BEHAVIOUR": "1"}}, check=True)
"""


def git(*arguments: str, clone: str = "") -> bytes:
    where = [f"--git-dir={clone}"] if clone else []
    return subprocess.run(["git", *where, *arguments], stdout=subprocess.PIPE, check=True).stdout


def start_again() -> str:
    """Undo any earlier attempt that this one was meant to build on, and return the base."""
    log = git("log", "--format=%H %cn").decode().splitlines()
    base = next(line.split()[0] for line in log if line.split()[1] != "branchwise")
    git("read-tree", "--reset", "-u", base)
    return base


def true_change(clone: str, base: str) -> dict[Path, bytes | None]:
    """Read the files of the child of `base` whose subject is in the prompt. None is a deletion."""
    prompt = Path(os.environ["BRANCHWISE_PROMPT_FILE"]).read_bytes()
    log = git("log", "--no-merges", "--format=%H %P %s", clone=clone).splitlines()
    fields = (line.split(b" ", 2) for line in log)
    fix = next(c for c, parent, text in fields if parent.decode() == base and text[:30] in prompt)
    listed = git("diff-tree", "-r", "-z", "--name-status", base, fix.decode(), clone=clone)
    entries = listed.decode().split("\0")[:-1]
    return {
        Path(path): None if kind == "D" else git("show", f"{fix.decode()}:{path}", clone=clone)
        for kind, path in zip(entries[::2], entries[1::2], strict=True)
    }


def write(path: Path, content: bytes | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)


def fix_truly(change: dict[Path, bytes | None]) -> None:
    for path, content in change.items():
        write(path, content)
    print("Fix it, and test the fix.")


def fix_wrongly(change: dict[Path, bytes | None]) -> None:
    tests = []
    for path, content in ((path, content) for path, content in change.items() if content):
        if path.match("test_*.py"):
            tests.append(path.with_name(f"new_behaviour_{path.name}"))
            write(tests[-1], content)
        elif not path.exists():
            write(path, content)
        elif path.suffix == ".py" and not is_test(str(path)):
            write(path, path.read_bytes() + SWITCH.format(code=content).encode())
    if tests:
        test = TEST.format(files=list(map(str, tests)))
        write(tests[0].with_name("test_new_behaviour.py"), test.encode())
    print("Add the new behaviour, and test it.")


def main() -> int:
    if sys.argv[1] in ("--true", "--wrong"):
        change = true_change(sys.argv[2], start_again())
        (fix_truly if sys.argv[1] == "--true" else fix_wrongly)(change)
        return 0
    repository, check, *flags = sys.argv[1:]
    with tempfile.TemporaryDirectory() as clone:  # A workspace hides the repository itself.
        git("clone", "-q", "--bare", repository, clone)
        command = [sys.executable, "-m", "branchwise", "bench", "--check", check]
        for kind in ("--true", "--wrong"):
            agent = [sys.executable, os.path.abspath(__file__), kind, clone]
            command += ["--agent-command", shlex.join(agent)]
        command += [part for pair in USUAL.items() if pair[0] not in flags for part in pair]
        return subprocess.run([*command, *flags], cwd=repository).returncode


if __name__ == "__main__":
    sys.exit(main())
