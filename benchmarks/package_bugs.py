"""Seeded one-line bugs in a real package, mended by `solve --check` on the embedded model.

    package_bugs.py REPOSITORY "python -m pytest -q" FILE...

A bug is drawn from the files, and kept if the check fails with it. Each patch is printed beside its
bug, since one that differs from the original has to be read to be judged.
"""

import argparse
import difflib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from mutants import mutants, parses

from branchwise.code.program.problem import fingerprint


def is_caught(check: str, folder: Path) -> bool:
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    command = ["timeout", "30", "sh", "-c", check]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True).returncode == 1


def changes(old: str, new: str) -> str:
    lines = difflib.unified_diff(old.split("\n"), new.split("\n"), n=0)
    return "\n".join(f"    {line}" for line in list(lines)[2:] if line[0] in "+-")


def fix(folder: Path, check: str, seconds: float) -> str | None:
    """The patch, if the check then passes."""
    command = [sys.executable, "-m", "branchwise", "solve", "Make the failing tests pass."]
    command += ["--check", check, "--budget-time", str(seconds), "--json"]
    outcome = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
    return outcome["best"]["patch"] if outcome["status"] == "solved" else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("check")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--bugs", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    originals = {name: (given.repository / name).read_text() for name in given.files}
    by_kind: dict[str, list[tuple[str, str]]] = {}
    for name, original in originals.items():
        for kind, code in mutants(original):
            by_kind.setdefault(kind, []).append((name, code))
    rng, kinds, verdicts = Random(given.seed), sorted(by_kind), []
    while len(verdicts) < given.bugs:
        name, code = rng.choice(by_kind[kind := kinds[len(verdicts) % len(kinds)]])
        with tempfile.TemporaryDirectory() as top:
            folder = shutil.copytree(given.repository, Path(top, "package"))
            (folder / name).write_text(code)
            if not parses(code) or not is_caught(given.check, folder):
                continue
            started = time.monotonic()
            patch = fix(folder, given.check, given.seconds)
            if patch:
                subprocess.run(["git", "apply"], cwd=folder, input=patch, text=True, check=True)
            fixed = {each: (folder / each).read_text() for each in originals}
        is_same = all(fingerprint(fixed[each]) == fingerprint(originals[each]) for each in fixed)
        verdicts.append("restored" if is_same else "passes" if patch else "not mended")
        print(f"{kind} in {name}: {verdicts[-1]}, {time.monotonic() - started:.0f} s")
        print(changes(originals[name], code), flush=True)
        if verdicts[-1] == "passes":
            print(patch, flush=True)
    print({verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))})


if __name__ == "__main__":
    main()
