"""An agent for `--agent-command` that makes the next of a bug's recorded attempts.

    replay_agent.py PROJECT ATTEMPTS_FILE COUNTER_FOLDER

It applies a patch and a test to the starting code, and says which command runs that test.
"""

import ast
import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from swebench_runners import RUNNERS, Django, Sympy, changed_files


def take_number(counter: Path) -> int:
    """The lowest number that no other run of this agent has taken."""
    numbers = itertools.count()
    while True:
        with contextlib.suppress(FileExistsError):
            (counter / str(number := next(numbers))).mkdir()
            return number


def git(*arguments: str, given: bytes = b"") -> bytes:
    command = ["git", *arguments]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def go_back_to(start: str) -> None:
    """Undo any earlier attempt that this one was meant to build on."""
    if earlier := git("diff", "--binary", start):
        git("apply", "--reverse", given=earlier)


def source(path: str) -> bytes:
    return Path(path).read_bytes() if os.path.exists(path) else b""


def tests_in(code: bytes) -> dict[tuple[str, ...], str]:
    """Each test's syntax, by its names. A class with no base is a mixin, and cannot be run."""
    tests = {}
    for top in ast.parse(code).body:
        is_class = isinstance(top, ast.ClassDef) and top.bases
        for node in top.body if is_class else [top]:
            is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            if is_function and node.name.startswith("test"):
                tests[(top.name, node.name) if is_class else (node.name,)] = ast.dump(node)
    return tests


def labels(runner: Django | Sympy, path: str, before: bytes, after: bytes) -> list[str]:
    """What selects the tests that a file has gained or changed, or else the whole file."""
    try:
        old, new = tests_in(before), tests_in(after)
    except SyntaxError:
        old = new = {}
    changed = [names for names in new if new[names] != old.get(names)]
    return list(dict.fromkeys(runner.label(path, *names) for names in changed or [()]))


def add_test(runner: Django | Sympy, diff: str) -> str:
    """Apply a test's diff, and return the command that runs it."""
    before = {path: source(path) for path in changed_files(diff) if path.endswith(".py")}
    git("apply", "--whitespace=nowarn", given=diff.encode())
    found = (labels(runner, path, code, source(path)) for path, code in before.items())
    return runner.command(itertools.chain.from_iterable(found))


def replay(project: str, attempts: list[dict[str, str]], number: int, start: str) -> None:
    """Make the attempt with this number on `start`, which is a commit or a tree."""
    if number >= len(attempts):
        print(f"There is no recorded attempt {number + 1}.")
        return
    go_back_to(start)
    git("apply", "--whitespace=nowarn", given=attempts[number]["patch"].encode())
    command = add_test(RUNNERS[project], attempts[number]["test"])
    Path(os.environ["BRANCHWISE_REPRO_FILE"]).write_text(f"{command}\n")
    files = changed_files(attempts[number]["patch"] + attempts[number]["test"])
    print(f"Recorded attempt {number + 1} changes {', '.join(files)}.")


def main() -> None:
    project, file, counter = sys.argv[1:]
    first = git("rev-list", "--max-parents=0", "HEAD").decode().strip()
    replay(project, json.loads(Path(file).read_text()), take_number(Path(counter)), first)


if __name__ == "__main__":
    main()
