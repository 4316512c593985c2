"""How often whole `improve` runs err, on real git and real commands with seeded noise.

    python benchmarks/verdicts.py [--runs 200] [--python PYTHON] [NOISE...]

Each run makes eight experiments that add a comment. With a gain, one of them also adds three
standard deviations to the score. PYTHON is an interpreter that has another version.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

EXPERIMENTS = 8
DRAW = 'echo >> "$WORLD/{0}.count"; sed -n "$(wc -l < "$WORLD/{0}.count")p" "$WORLD/{0}"'
METRIC = f"""{{ head -1 code; cat data; {DRAW.format("readings")}; }} |
awk '{{ sum += $1 }} END {{ printf "%.6f\\n", sum }}'"""
AGENT = """echo >> "$WORLD/edits"; n=$(wc -l < "$WORLD/edits"); echo "# $n" >> code
if [ $n = {turn} ]; then sed -i 1s/100/{score}/ code; fi"""


def normal(rng, deviation=1.0):
    return (rng.gauss(0, deviation) for _ in itertools.count())


def drifting(rng):
    """A random walk that also climbs, so that later experiments look better, under white noise."""
    level = itertools.accumulate(0.02 + step for step in normal(rng, 0.1))
    return map(sum, zip(level, normal(rng), strict=True))


# What each reading draws, and what each worktree's setup draws.
NOISES = {
    "reading": lambda rng: (normal(rng), normal(rng, 0)),
    "worktree": lambda rng: (normal(rng, 0), normal(rng)),
    "both": lambda rng: (normal(rng, 0.8), normal(rng, 0.6)),
    "two-valued": lambda rng: (normal(rng, 0), (rng.choice([-1, 1]) for _ in itertools.count())),
    "drift": lambda rng: (drifting(rng), normal(rng, 0)),
}


def run(noise, gain, seed, python=sys.executable):
    """Whether it ended as improved, whether its winner has the gain, and how many setups it ran."""
    rng = Random(f"{noise}/{gain}/{seed}")
    with tempfile.TemporaryDirectory() as folder:
        world, project = Path(folder), Path(folder, "project")
        for name, draws in zip(("readings", "worktrees"), NOISES[noise](rng), strict=True):
            (world / name).write_text("".join(f"{x:f}\n" for x in itertools.islice(draws, 500)))
        project.mkdir()
        (project / "code").write_text("100\n")
        (project / "measure.sh").write_text(METRIC)
        git = ["git", "-C", project, "-c", "user.name=b", "-c", "user.email=b@localhost"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        agent = AGENT.format(turn=rng.randint(1, EXPERIMENTS), score=100 + gain)
        command = [python, "-m", "branchwise", "improve", "--goal", "Raise it.", "--maximize"]
        command += ["--metric", "sh measure.sh", "--setup", f"{DRAW.format('worktrees')} > data"]
        command += ["--agent-command", agent, "--budget-nodes", str(EXPERIMENTS)]
        env = os.environ | {
            "WORLD": folder,
            "BRANCHWISE_ALLOW_WRITE": folder,
            "XDG_CACHE_HOME": f"{folder}/cache",
        }
        command += ["--seed", str(seed), "--json"]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        code = subprocess.check_output(
            [*git, "show", f"{json.loads(done.stdout)['best']['commit']}:code"]
        )
        setups = len((world / "worktrees.count").read_text())
        return done.returncode == 0, not code.startswith(b"100"), setups


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noises", nargs="*", metavar="NOISE", help=", ".join(NOISES))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--python", default=sys.executable)
    given = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for noise, gain in itertools.product(given.noises or NOISES, (0, 3)):
            jobs = [pool.submit(run, noise, gain, s, given.python) for s in range(given.runs)]
            runs = [job.result() for job in jobs]
            improved = sum(won and (real or not gain) for won, real, _ in runs)
            setups = sum(setups for _, _, setups in runs) / len(runs)
            print(f"{noise}, a gain of {gain} σ: {improved} of {len(runs)} improved,", end=" ")
            print(f"with {setups:.1f} setups a run", flush=True)


if __name__ == "__main__":
    main()
