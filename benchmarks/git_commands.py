"""Count the git commands that `improve` starts, beside another version.

git_commands.py --release PYTHON
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path


def commands(python: str, experiments: int) -> Counter:
    """Run a whole search whose every experiment gains, and count its commands by name."""
    with tempfile.TemporaryDirectory() as folder:
        top, log = Path(folder), Path(folder, "log")
        (project := top / "project").mkdir()
        (project / "value.txt").write_text("1\n")
        (project / "measure.sh").write_text("wc -l < value.txt\n")
        git = ["git", "-c", "user.name=b", "-c", "user.email=b@localhost"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            subprocess.run([*git, *arguments], cwd=project, check=True, capture_output=True)
        real = shlex.quote(shutil.which("git"))
        (top / "git").write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {real} "$@"\n')
        (top / "git").chmod(0o755)
        command = [python, "-m", "branchwise", "improve", "--goal", "More.", "--maximize"]
        command += ["--metric", "sh measure.sh", "--agent-command", "echo >> value.txt"]
        env = os.environ | {"PATH": f"{top}:{os.environ['PATH']}", "XDG_CACHE_HOME": folder}
        subprocess.run(
            [*command, "--budget-nodes", str(experiments)],
            cwd=project, env=env, check=True, capture_output=True,
        )  # fmt: skip
        lines = (line.split() for line in log.read_text().splitlines())
        return Counter(next(w for w in words if w[0] != "-" and "=" not in w) for words in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="PYTHON", help="one that has another version")
    release = parser.parse_args().release
    for name, python in (
        {"ours": sys.executable} | ({"release": release} if release else {})
    ).items():
        one, eleven = commands(python, 1), commands(python, 11)
        each = (eleven.total() - one.total()) / 10
        print(
            f"{name}: {one.total()} in a run of one experiment, and {each:.1f} for each further one"
        )
        print("  " + ", ".join(f"{command} {count}" for command, count in one.most_common()))


if __name__ == "__main__":
    main()
