"""How often whole `improve` runs err, on real git and real commands with seeded noise.

    python benchmarks/verdicts.py [--runs 200] [--only gain|none] [--python PYTHON] [NOISE...]

Each run makes the eight experiments of `noises.py`. Under added noise, one may gain three standard
deviations. Under load, three gain, and the best is 1.75 times as fast. PYTHON is an interpreter
that has another version.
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

from noises import EXPERIMENTS, LOADS, NOISES, true_scores

DRAW = 'echo >> "$WORLD/{0}.count"; sed -n "$(wc -l < "$WORLD/{0}.count")p" "$WORLD/{0}"'
METRIC = """echo >> "$WORLD/readings.count"
exec awk 'FNR == 1 {{ file++ }} NR == 1 || file == 2 {{ score += $1 }} file == 3 {{ n++ }}
file == 4 && FNR == n {{ printf "%.6f\\n", score {0} $1; exit }}' \\
code data "$WORLD/readings.count" "$WORLD/readings"
"""
AGENT = """echo >> "$WORLD/edits"; n=$(wc -l < "$WORLD/edits"); echo "# $n" >> code
score=$(sed -n "${n}p" "$WORLD/scores"); if [ "$score" ]; then sed -i "1s/.*/$score/" code; fi"""


def run(noise, has_gain, seed, python=sys.executable):
    """Whether it ended as improved, whether its winner is the true best, and its readings."""
    rng, is_load = Random(f"{noise}/{has_gain}/{seed}"), noise in LOADS
    with tempfile.TemporaryDirectory() as folder:
        world, project = Path(folder), Path(folder, "project")
        for name, draws in zip(("readings", "worktrees"), NOISES[noise](rng), strict=True):
            (world / name).write_text("".join(f"{x:f}\n" for x in itertools.islice(draws, 3000)))
        scores = true_scores(noise, has_gain, rng)
        # An experiment that has no effect leaves the score as its parent has it.
        (world / "scores").write_text("".join(f"{'' if x == 100 else x}\n" for x in scores))
        project.mkdir()
        (project / "code").write_text("100\n")
        if is_load:  # which has no setup to write this
            (project / "data").write_text("0\n")
        (project / "measure.sh").write_text(METRIC.format("*" if is_load else "+"))
        git = ["git", "-C", project, "-c", "user.name=b", "-c", "user.email=b@localhost"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        command = [python, "-m", "branchwise", "improve", "--goal", "Improve the score."]
        setup = ["--setup", f"{DRAW.format('worktrees')} > data"]
        command += [
            "--metric",
            "sh measure.sh",
            *(["--minimize"] if is_load else ["--maximize", *setup]),
        ]
        command += ["--agent-command", AGENT, "--budget-nodes", str(EXPERIMENTS)]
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
        edits, readings = (len((world / name).read_text()) for name in ("edits", "readings.count"))
        best = (min if is_load else max)(scores[:edits])
        return done.returncode == 0, float(code.split()[0]) == best, readings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noises", nargs="*", metavar="NOISE", help=", ".join(NOISES))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", choices=["gain", "none"])
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    kinds = [given.only == "gain"] if given.only else [False, True]
    with ThreadPoolExecutor(given.jobs) as pool:
        for noise, gain in itertools.product(given.noises or NOISES, kinds):
            jobs = [pool.submit(run, noise, gain, s, given.python) for s in range(given.runs)]
            runs = [job.result() for job in jobs]
            count = sum(won and (is_best or not gain) for won, is_best, _ in runs)
            what = "improved with the true best" if gain else "improved without a gain"
            readings = sum(readings for _, _, readings in runs) / len(runs)
            print(f"{noise}: {count} of {len(runs)} {what}, in {readings:.0f} readings", flush=True)


if __name__ == "__main__":
    main()
