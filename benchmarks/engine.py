"""CPU time for a node, beside peers on the same workload: five children a node, free callbacks.

    python benchmarks/engine.py [--release PYTHON] [--treequest PYTHON] [--flujo PYTHON] [--million]

Each peer needs an interpreter that has it; the top of each file in peers/ lists its needs.
"""

import argparse
import hashlib
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = Path(__file__).parent / "peers"


def score(node):
    digest = hashlib.blake2b(node.state.encode(), digest_size=4).digest()
    return int.from_bytes(digest) / 2**32 * 0.99


def measure(nodes, name, folder):
    import branchwise

    numbers, search = itertools.count(), branchwise.search
    policy, budget = getattr(branchwise, name)(), branchwise.Budget(nodes=nodes)

    def propose(node):
        return [str(next(numbers)) for _ in range(5)]

    cpu, wall = time.process_time(), time.perf_counter()
    result = search("root", propose, score, policy, budget, run_dir=folder or None)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert len(result.tree) == nodes + 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"us_per_node": cpu / nodes * 1e6, "seconds": wall, "peak_mib": peak}


def once(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


def cost(command):
    """In a fresh process. FOLDER stands for a new folder."""
    with tempfile.TemporaryDirectory() as folder:
        return once(*(folder if part == "FOLDER" else part for part in command))["us_per_node"]


def commands(arguments, nodes):
    """Each row's command, and how often to run it."""
    bare = [sys.executable, PEERS / "bare_loop.py", nodes]
    rows = {f"bare loop, {store}": ([*bare, store], 9) for store in ("memory", "journal")}
    for name, folder in (("AStar", ""), ("MCTS", ""), ("Adaptive", ""), ("AStar", "FOLDER")):
        row = f"{name}, {'journal' if folder else 'memory'}"
        rows[row] = [sys.executable, __file__, "--one", nodes, name, folder], 9
        if arguments.release:
            rows[f"  release, {row}"] = [arguments.release, *rows[row][0][1:]], 9
    if arguments.treequest and nodes <= 10_000:
        for name in ("bestfirst", "mcts"):
            peer = [arguments.treequest, PEERS / "treequest_nodes.py", nodes, name]
            rows[f"TreeQuest {name}"] = peer, 9 if nodes == 100 else 3
    if arguments.flujo:
        for store in {100: ["memory", "sqlite"], 10_000: ["memory"]}.get(nodes, []):
            rows[f"Flujo, {store}"] = [arguments.flujo, PEERS / "flujo_nodes.py", nodes, store], 1
    return rows


def medians(rows):
    """The rows take turns, since the machine's speed drifts."""
    costs = {name: [] for name in rows}
    for turn in range(9):
        for name, (command, times) in rows.items():
            if turn % (9 // times) == 0:
                costs[name].append(cost(command))
    return {name: statistics.median(each) for name, each in costs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="PYTHON", help="has an earlier branchwise")
    parser.add_argument("--treequest", metavar="PYTHON")
    parser.add_argument("--flujo", metavar="PYTHON")
    parser.add_argument("--million", action="store_true")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        return print(json.dumps(measure(int(arguments.one[0]), *arguments.one[1:])))
    ours = [sys.executable, __file__, "--one"]
    for nodes in (100, 10_000, 100_000):
        rows = medians(commands(arguments, nodes))
        print(f"\n{nodes:,} nodes: µs a node, times the bare loop, times cheaper than best-first")
        for name, spent in rows.items():
            store = "journal" if name.endswith(("journal", "sqlite")) else "memory"
            peer = rows.get("TreeQuest bestfirst")
            ratios = f"{spent / rows[f'bare loop, {store}']:8.1f}"
            ratios += f"{peer / spent:8.1f}" if peer else ""
            print(f"{name:28}{spent:10.1f}{ratios}", flush=True)
    if arguments.million:
        with tempfile.TemporaryDirectory() as folder:
            for what in ("run", "reopened"):
                facts = once(*ours, 1_000_000, "AStar", folder)
                print(
                    f"A million nodes, {what}: {facts['seconds']:.1f} s,"
                    f" {facts['peak_mib']:.0f} MiB"
                )


if __name__ == "__main__":
    main()
