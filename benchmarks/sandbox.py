"""What a sandbox costs: for one command, for a workspace, and in the reading of a timing metric.

python benchmarks/sandbox.py [SANDBOX...]
"""

import asyncio
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from branchwise.config.spec import EnvConfig, ModelConfig, RepositoryTask
from branchwise.env.project import Project, Start
from branchwise.repo.git.repository import Repository

FILES, PACKAGES = 50_000, 2000
# It prints the seconds that the named work takes at best.
TIMED = """
import subprocess, sys, timeit
def compute(): sum(n * n for n in range(50_000))
def read_files():
    for n in range(300): open(f"folder{n // 100}/file{n}.txt").read()
def start_programs():
    for _ in range(5): subprocess.run("/bin/true")
print(min(timeit.repeat(globals()[sys.argv[1]], number=1, repeat=15)))
"""


def make_project(top):
    files = {f"folder{n // 100}/file{n}.txt": f"line {n}\n" * 20 for n in range(FILES)}
    files |= {f"node_modules/p{n // 10}/f{n}.js": "exports.a = 1\n" for n in range(PACKAGES)}
    for name, text in (files | {"timed.py": TIMED, ".gitignore": "node_modules/\n"}).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@localhost", "-c", "gc.auto=0"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
        subprocess.run([*git, *arguments], cwd=top, check=True, capture_output=True)


async def seconds_of(work):
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def measure(top, sandbox):
    repository = await Repository.find(top)
    start, python = Start(repository, await repository.head()), shlex.quote(sys.executable)
    commands, env = {"check": f"{python} -V"}, EnvConfig(sandbox=sandbox)
    project = await Project.open(start, commands, RepositoryTask(), env, ModelConfig())
    environment = project.environment()
    workspace, ready = environment.open(project.base, fresh=True), []
    for _ in range(8):
        await workspace.close()
        ready.append(await seconds_of(workspace.open()))
        await workspace.exec("echo x >> folder0/file0.txt; touch new node_modules/new")
    warm = statistics.median(ready[1:])
    print(
        f"{sandbox}: a workspace is ready in {warm:.2f} s once warm, and {ready[0]:.1f} s at first"
    )
    root = await workspace.root()

    async def bare(line):
        return subprocess.run(line, shell=True, cwd=root, check=True, capture_output=True).stdout

    pairs = [
        (await seconds_of(workspace.exec(":")), await seconds_of(bare(":"))) for _ in range(50)
    ]
    inside, outside = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{sandbox}: a command takes {inside:.1f} ms, against {outside:.1f} ms bare")
    for work in ("compute", "read_files", "start_programs"):
        line, ratios = f"{python} -S timed.py {work}", []
        for _ in range(30):  # in the order A B B A, which cancels a drift
            a, b = float(await bare(line)), float((await workspace.exec(line)).text)
            b, a = b + float((await workspace.exec(line)).text), a + float(await bare(line))
            ratios.append(b / a - 1)
        low, middle, high = statistics.quantiles(ratios)
        print(f"{sandbox}: {work} reads {middle:+.1%} inside (quartiles {low:+.1%}, {high:+.1%})")
    environment.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        make_project(Path(folder, "project"))
        for name in sys.argv[1:] or ["bubblewrap", "landlock"]:
            asyncio.run(measure(Path(folder, "project"), name))
