"""Whether prompts and experiments stay as cheap at the end of a long `improve` run as early on.

python benchmarks/long_run.py [--experiments 300]

The built-in agent talks to a scripted server. A third of its edits gain, and a sixth fail.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import mean

from scripted import Server, calling, prompt_of, talking

FILES, BLOCK = 20, 50
METRIC = "cat part-* | awk '{ sum += $1 } END { print sum }'"
TURNS = itertools.count()


def script(body):
    if "You are reviewing a change" in prompt_of(body):
        return "It is right."
    turn = next(TURNS) // 2
    rng = Random(turn)
    value = rng.choice(["x", -turn, -turn, -turn, 100 + turn, 100 + turn])
    path = f"part-{rng.randrange(FILES)}"
    said = f"Set {path} to {value}, in the hope that the sum of all the parts will grow by that."
    return talking(calling("write", path=path, text=f"{value}\n"), said)(body)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=300)
    count, server = parser.parse_args().experiments, Server(script)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            Path(folder, f"part-{number}").write_text("100\n")
        config = "search_strategy: {type: adaptive, params: {code_debug_tries: 0}}"
        Path(folder, "branchwise.yaml").write_text(config)
        git = ["git", "-C", folder, "-c", "user.name=b", "-c", "user.email=b@localhost"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        command = [
            sys.executable,
            "-m",
            "branchwise",
            "improve",
            "--goal",
            "Raise it.",
            "--maximize",
        ]
        command += ["--metric", METRIC, "--check", "! grep x part-*", *server.flags]
        command += ["--budget-nodes", str(count), "--run-dir", ".branchwise/run"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        lines = Path(folder, ".branchwise/run/journal.jsonl").read_text().splitlines()
    records = list(map(json.loads, lines))
    ended = [record["t"] for record in records if record["kind"] == "finish"]
    sizes = {}
    for record in records:
        if record.get("what") == "edit" and "request" in record:
            sizes.setdefault(record["step"], len(record["request"]["prompt"]))
    for first in range(0, count, BLOCK):
        last = min(count, first + BLOCK)
        size = mean(size for step, size in sizes.items() if first < step <= last)
        each = (ended[last] - ended[first]) / (last - first)
        print(
            f"{first + 1} to {last}: prompts of {size:,.0f} characters, {each * 1000:.0f} ms each"
        )


if __name__ == "__main__":
    main()
