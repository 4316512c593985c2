"""How many experiments `improve` needs for one score, with its merges and without them.

python benchmarks/combining.py [--seeds 5] [--workers 8] [--strategy adaptive]

Whole runs on real git. A world has twelve files, each of which can gain something. Four of them
can do so in two rival ways, which conflict. The agent knows nothing of the run: it picks a change
that its files lack, and one time in three makes things worse. In a conflict it keeps the better.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import mean

FILES, RIVALS, TARGET, MOST = 12, 4, 0.85, 400
METRIC = "cat part-* | awk '{ sum += $1 } END { print sum }'"
WITHOUT_MERGES = """
from branchwise import cli
from branchwise.code.merges import Merges

async def none(self, can_pay):
    return None

Merges.next = none
cli.main()
"""


def gains(seed):
    """For each file, the ways in which it can gain."""
    rng = Random(seed)
    return [[rng.randint(5, 40) for _ in range(1 + (n < RIVALS))] for n in range(FILES)]


def agent(seed):
    prompt = Path(os.environ["BRANCHWISE_PROMPT_FILE"]).read_text()
    rival = prompt.partition("This is that change:")[2]  # A prompt may show other diffs too.
    conflicts = re.findall(r"\+\+\+ b/(part-\d+)\n@@.*\n-.*\n\+(\d+)", rival)
    for name, value in conflicts:
        Path(name).write_text(f"{max(int(value), int(Path(name).read_text()))}\n")
    if conflicts:
        return
    with Path(os.environ["TURNS"]).open("a") as turns:
        turns.write(".")
        turns.flush()
        rng = Random(f"{seed}/{turns.tell()}")
    time.sleep(rng.uniform(1, 3))  # agents take far longer than merges
    now = [int(Path(f"part-{n}").read_text()) for n in range(FILES)]
    ways = [(n, 100 + g) for n, each in enumerate(gains(seed)) for g in each if 100 + g > now[n]]
    number, value = rng.choice(ways)
    value = now[number] - rng.randint(1, 20) if rng.random() < 1 / 3 else value
    Path(f"part-{number}").write_text(f"{value}\n")


def run(seed, workers, strategy, merging):
    """The experiments that had ended when the target was reached, and the agent's runs."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        project.mkdir()
        for number in range(FILES):
            (project / f"part-{number}").write_text("100\n")
        git = ["git", "-C", project, "-c", "user.name=b", "-c", "user.email=b@localhost"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        target = 100 * FILES + TARGET * sum(map(max, gains(seed)))
        command = [sys.executable, *(["-m", "branchwise"] if merging else ["-c", WITHOUT_MERGES])]
        command += ["improve", "--goal", "Raise it.", "--maximize", "--metric", METRIC, "--json"]
        command += [
            "--agent-command",
            f"{sys.executable} -S {Path(__file__).resolve()} --agent {seed}",
        ]
        numbers = {"target": target, "workers": workers, "budget-nodes": MOST, "seed": seed}
        command += [f"--{name}={value}" for name, value in numbers.items()]
        command += ["--strategy", strategy]
        env = os.environ | {"TURNS": f"{folder}/turns", "XDG_CACHE_HOME": f"{folder}/cache"}
        env["BRANCHWISE_ALLOW_WRITE"] = folder
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        outcome = json.loads(done.stdout)
        return outcome["nodes"], outcome["usage"]["calls"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--strategy", default="adaptive")
    parser.add_argument("--agent", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.agent is not None:
        return agent(given.agent)
    rows = []
    for seed in range(given.first_seed, given.first_seed + given.seeds):
        world = seed, given.workers, given.strategy
        rows.append([*run(*world, True), *run(*world, False)])
        print(f"world {seed}:", *rows[-1], file=sys.stderr, flush=True)
    ours, our_calls, plain, plain_calls = map(mean, zip(*rows, strict=True))
    print(f"with merges: {ours:.1f} experiments, {our_calls:.1f} runs of the agent")
    print(f"without: {plain:.1f} experiments, {plain_calls:.1f} runs of the agent")
    print(f"that is {ours / plain:.2f} of the experiments")


if __name__ == "__main__":
    main()
