"""A signal or a full disk at each step of `apply` and of `apply --commit`.

    python benchmarks/apply_faults.py [--runs N]

A step is a git command, or a system call that writes in the project. Without --runs, every fault
strikes at every step. The first runs take each step once, and later ones give it another fault.
The full disk is a real one: a small tmpfs in a user namespace, which a file fills at that step.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import psutil

FAULTS = ("SIGINT", "SIGKILL", "full disk", "SIGTERM", "SIGHUP", "SIGTERM to git too")
MODES = ((), ("--commit",))
LINES = "".join(f"line {number}\n" for number in range(3000))
# The gain needs every part of the change, so that none of them is dropped.
METRIC = """
test "$(grep -c ^first dirty staged hidden | grep -c :1)" = 3 -a -x tool -a -f new/deep/added &&
    cat value.txt || echo 10
"""
COMMITTED = {
    "value.txt": "10\n", "dirty": LINES, "staged": LINES, "hidden": LINES, "gone/file": "gone\n",
    "to-folder": "file\n", "to-file/inner": "inner\n", "tool": "tool\n", "mine": "mine\n",
    "measure.sh": METRIC,
}  # fmt: skip
CHANGE = """
echo 11 > value.txt; sed -i '1s/line/first/' dirty staged hidden; rm -r gone to-folder to-file
mkdir -p to-folder new/deep; echo a > to-folder/inner2; echo b > to-file; echo c > new/deep/added
chmod +x tool; ln -s tool link
echo Raised it, and added to-folder/inner2, to-file, new/deep/added and link.
"""
_WRITES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "shutil.copyfile")


def git(project, *arguments):
    command = ["git", "-c", "user.name=b", "-c", "user.email=b@localhost", *arguments]
    return subprocess.run(command, cwd=project, check=True, capture_output=True, text=True).stdout


def make(project):
    """Make a project with a winner, and with work of the user's in the files that it changes."""
    for name, text in COMMITTED.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
        git(project, *arguments)
    flags = ["--goal", "More.", "--metric", "sh measure.sh", "--maximize", "--edit", "value.txt"]
    flags += ["--edit", "*", "--agent-command", CHANGE, "--budget-nodes", "1"]
    command = [sys.executable, "-m", "branchwise", "improve", *flags]
    done = subprocess.run([*command, "--json"], cwd=project, check=True, capture_output=True)
    assert json.loads(done.stdout)["best"]["id"] == 1, "a part of the change was dropped"
    for name in ("dirty", "staged", "hidden", "mine", "untracked"):
        with (project / name).open("a") as file:
            file.write("The user's own line.\n")
    (project / "dirty").chmod(0o600)
    git(project, "add", "staged")
    git(project, "update-index", "--assume-unchanged", "hidden")


def state(project):
    """Return the files, the index and the last commit."""
    files = {}
    for path in project.rglob("*"):
        if not {".git", ".branchwise"} & set(path.parts):
            content = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()
            files[str(path.relative_to(project))] = path.lstat().st_mode, content
    return files, git(project, "ls-files", "-sv"), git(project, "log", "--format=%T")


def apply(project, mode, fault="", step=0):
    """Run the real command. Its temporary files are on the same disk at every other step."""
    temp = project.parent / "temp" if step % 2 else tempfile.gettempdir()
    command = [
        sys.executable,
        os.path.abspath(__file__),
        "--strike",
        fault,
        str(step),
        "apply",
        *mode,
    ]
    env = os.environ | {"TMPDIR": str(temp)}
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    (project.parent / "filler").unlink(missing_ok=True)
    return done


def strike(fault, step, *arguments):
    """Become the command, with a fault at that step. With no fault, it prints its steps."""
    from branchwise import cli
    from branchwise.process import pool

    steps, project, run = itertools.count(1), os.getcwd(), pool.run

    def at_step():
        if next(steps) != int(step):
            return
        if fault == "full disk":
            with contextlib.suppress(OSError), open("../filler", "wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(4096))
        elif fault == "SIGTERM to git too":
            threading.Timer(Random(step).uniform(0, 0.004), end_all).start()
        else:
            os.kill(os.getpid(), signal.Signals[fault])

    def end_all():
        for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
            with contextlib.suppress(psutil.Error):
                process.terminate()

    def audit(event, details):
        is_write = event in _WRITES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        if is_write and str(details[0]).startswith(project):
            at_step()

    async def counted(command):
        at_step()
        return await run(command)

    pool.run, sys.argv[1:] = counted, arguments
    sys.addaudithook(audit)
    try:
        cli.main()
    finally:
        if not fault:
            print(next(steps) - 1)


class Campaign:
    def __init__(self, folder, can_mount):
        self.folder, self.can_mount, self.template = folder, can_mount, folder / "template"
        make(folder / "first")
        (folder / "first").rename(self.template)
        self.before, self.after, self.steps = state(self.template), {}, {}
        for mode in MODES:
            with self.project() as project:
                self.steps[mode] = int(apply(project, mode).stdout.split()[-1])
                self.after[mode] = state(project)
            old, new = self.before[0], self.after[mode][0]
            assert new["dirty"][1] == old["dirty"][1].replace(b"line", b"first", 1)
            assert {"to-folder/inner2", "new/deep/added", "link"} <= new.keys() - old.keys()

    @contextlib.contextmanager
    def project(self):
        disk = Path(tempfile.mkdtemp(dir=self.folder))
        if self.can_mount:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", disk], check=True)
        (disk / "temp").mkdir()
        try:
            yield Path(shutil.copytree(self.template, disk / "project", symlinks=True))
        finally:
            if self.can_mount:
                subprocess.run(["umount", "--lazy", disk], check=True)

    def cases(self):
        faults = [fault for fault in FAULTS if self.can_mount or fault != "full disk"]
        steps = [(mode, step) for mode in MODES for step in range(1, self.steps[mode] + 1)]
        Random(0).shuffle(steps)
        for turn in range(len(faults)):
            for place, (mode, step) in enumerate(steps):
                yield mode, faults[(place + turn) % len(faults)], step

    def play(self, case):
        mode, fault, step = case
        try:
            with self.project() as project:
                outcome = self.check(apply(project, mode, fault, step), state(project), mode, fault)
                again = apply(project, mode)
                assert again.returncode == 0, f"the next apply failed: {again.stderr}"
                files, *rest = state(project)
                assert (_but_folders(files), rest) == (
                    _but_folders(self.after[mode][0]), list(self.after[mode][1:]),
                ), "the next apply did not finish the job"  # fmt: skip
        except AssertionError as failure:
            print(f"{' '.join(['apply', *mode])}, {fault} at step {step}: {failure}", flush=True)
            outcome = "failed"
        return Counter([fault, outcome])

    def check(self, done, now, mode, fault):
        before, after = self.before, self.after[mode]
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode or now == after, "it reported success"
        assert "Nothing was changed" not in done.stderr or now == before, done.stderr
        if now in (before, after):
            return "wholly before" if now == before else "wholly after"
        assert fault == "SIGKILL", f"it left part of the change: {done.stderr}"
        old, new, found = (_but_folders(each[0]) for each in (before, after, now))
        for path in {*old, *new, *found}:
            assert found.get(path) in (old.get(path), new.get(path)), f"{path} is damaged"
        assert now[1] in (before[1], after[1]), "the index holds part of the change"
        assert now[2] == before[2] or now[1] == after[1], "the commit's reversal is staged"
        return "finished by the next apply"


def _but_folders(files):
    return {path: file for path, file in files.items() if file[1] is not True}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--can-mount", action="store_true", help=argparse.SUPPRESS)
    arguments, unshare = parser.parse_args(), ["unshare", "-Urm"]
    if not arguments.can_mount:
        if shutil.which("unshare") and not subprocess.run([*unshare, "true"]).returncode:
            os.execvp("unshare", [*unshare, sys.executable, *sys.argv, "--can-mount"])
        print("There are no user namespaces here, so no disk is filled.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        campaign = Campaign(Path(folder).resolve(), arguments.can_mount)
        cases = list(itertools.islice(campaign.cases(), arguments.runs))
        total = sum(pool.map(campaign.play, cases), Counter())
    failed, steps = total.pop("failed", 0), " and ".join(map(str, campaign.steps.values()))
    print(f"apply and apply --commit take {steps} steps.")
    print("Faults:", ", ".join(f"{name} {total.pop(name, 0)}" for name in FAULTS))
    print("Checkouts:", ", ".join(f"{name} {count}" for name, count in total.items()))
    print(f"{len(cases) - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    strike(*sys.argv[2:]) if sys.argv[1:2] == ["--strike"] else main()
